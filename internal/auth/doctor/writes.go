package doctor

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/auth/identity"
)

// The permissions that change something, short of acl:write.
var (
	consulWrites = []acl.Permission{
		acl.AgentWrite, acl.EventWrite, acl.IntentionWrite, acl.KeyWrite, acl.KeyringWrite, acl.MeshWrite,
		acl.NodeWrite, acl.OperatorWrite, acl.QueryWrite, acl.ServiceWrite, acl.SessionWrite,
	}
	nomadWrites = slices.Concat([]acl.Permission{
		acl.NomadAgentWrite, acl.NomadNodeWrite, acl.NomadOperatorWrite, acl.NomadKeyringRotate, acl.NomadKeyringDelete,
		acl.SnapshotSave, // it holds the management token's secret
		acl.NodePoolWrite, acl.NodePoolDelete, acl.VariableWrite, acl.VariableDestroy,
		acl.DispatchJob, acl.ScaleJob, acl.AllocExec, acl.AllocNodeExec, acl.AllocLifecycle,
	}, slices.DeleteFunc(acl.NomadNamespace.Permissions(), func(p acl.Permission) bool { return p.Whole() != acl.SubmitJob }))
)

// A grant is the permissions that one rule gives or, if rule is nil, that the default policy gives.
type grant struct {
	rule        *acl.Rule
	permissions []string
}

// grants returns those of permissions that a holds on any name, by the first rule that gives each.
func grants(a *acl.Authorizer, permissions []acl.Permission) (all []grant) {
	for _, permission := range permissions {
		need := permission.Over(acl.Somewhere, "")
		if permission.Resource() == acl.NomadVariables {
			need.Name = "*"
		}
		decision := a.Decide(need)
		if whole := permission.Whole(); !decision.Allowed || whole != permission && a.Allows(whole.Over(acl.Somewhere, "")) {
			continue
		}
		i := slices.IndexFunc(all, func(g grant) bool { return g.rule == decision.Rule })
		if i < 0 {
			i = len(all)
			all = append(all, grant{rule: decision.Rule})
		}
		all[i].permissions = append(all[i].permissions, string(permission))
	}
	return all
}

func (o *Outcome) defaultToken(f Facts) {
	if token := f.effective(identity.DefaultSlot); o.checkable(DefaultToken, token) && token.Dead == "" {
		o.consulWrites(token, f.AllowByDefault)
	}
	if token := f.NomadAnonymous; o.checkable(DefaultToken, token) && token.Dead == "" {
		for _, g := range grants(token.Authorizer, nomadWrites) {
			o.find(DefaultToken, fmt.Sprintf("On the Nomad API, whoever sends no token has %s, by %s.", strings.Join(g.permissions, ", "), g.rule),
				"Make that rule grant reading at most, with `muster nomad acl policy apply anonymous FILE`, and give those who write tokens of their own.")
		}
	}
}

func (o *Outcome) consulWrites(token *identity.SlotStatus, allowByDefault bool) {
	who := "Whoever sends no token uses " + describe(token)
	orReplace := ""
	if token.Slot != "" {
		orReplace = ", or put a token that only reads in the slot: " + replaceAdvice(token)
	}
	const first = "Give those who write tokens of their own. Then "
	if manages := token.Authorizer.Decide(acl.ACLWrite.Need()); manages.Allowed {
		if manages.Rule != nil {
			who += ", which has acl:write by " + manages.Rule.String() + ","
		}
		o.find(DefaultToken, who+" and may do anything.", first+"take that right from the token"+orReplace+".")
		return
	}
	for _, g := range grants(token.Authorizer, consulWrites) {
		has := who + ", which has " + strings.Join(g.permissions, ", ")
		switch {
		case g.rule != nil:
			o.find(DefaultToken, fmt.Sprintf("%s by %s.", has, g.rule), first+"take that rule from the token"+orReplace+".")
		case allowByDefault:
			o.find(DefaultToken, has+` because acl.default_policy is "allow".`, first+`set acl.default_policy = "deny" on every agent, and restart it.`)
		default:
			o.find(DefaultToken, `No leader can be reached and acl.down_policy is "allow", so whoever sends no token may write.`,
				`Set acl.down_policy = "extend-cache", and restart the agent.`)
		}
	}
}
