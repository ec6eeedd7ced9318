package identity

import (
	"slices"

	"muster/internal/budget"
	"muster/internal/identity/jwtauth"
	"muster/internal/store"
)

// A workloadLogin records how a workload got its token from WorkloadMethod. It is not a part of
// the Token, because no field can be added to that while a secondary datacenter has an older server.
type workloadLogin struct {
	AccessorID string
	Builtin    bool // a built-in rule granted something, so the token has a Limit
	Attributes jwtauth.Attributes
}

var workloadLogins = store.NewTable("acl-workload-logins", func(l *workloadLogin) string { return l.AccessorID }).Since(store.Level2)

func init() {
	tokens.OnChangeSince(store.Level2, "31-workload-logins", func(tx *store.Tx, before, after *Token) {
		if after == nil {
			workloadLogins.Delete(tx, before.AccessorID)
		}
	})
	// A Limit depends on today's binding rules.
	methods.OnChangeSince(store.Level2, "20-rights", touchRights)
	bindings.OnChangeSince(store.Level2, "20-rights", touchRights)
}

// exempt returns the rights that operators' binding rules give to the workload that logged in for t.
// It reports false if no built-in rule granted t anything, so that there is nothing to limit.
func (t *Token) exempt(s *store.Snapshot, datacenter string) (_ Rights, limited bool) {
	m := methods.Get(s, t.AuthMethod)
	if m == nil {
		return Rights{}, true
	}
	var granted Token
	login := workloadLogins.Get(s, t.AccessorID)
	if login == nil {
		login, granted = t.unrecordedLogin(s, m)
	}
	if !login.Builtin {
		return Rights{}, false
	}
	for rule := range bindingsByMethod.Find(s, m.Name) {
		if rule.isBuiltin(m) || !rule.matches(m, login.Attributes) {
			continue
		}
		if more := granted; rule.grant(s, datacenter, &more, login.Attributes.Text) == nil {
			granted = more
		}
	}
	rights := granted.ownRights(s, datacenter)
	// The rules name their policies and roles, so a change to any of those may matter.
	rights.Index = max(s.IndexOf(store.Exactly(loginTopic)), s.IndexOf(policies.Topic()), s.IndexOf(roles.Topic()))
	return rights, true
}

// unrecordedLogin reconstructs the login of a token that was made below level 2. The built-in rules are
// taken to have given it the policy TaskPolicy and its service identities, and operators' rules the rest.
func (t *Token) unrecordedLogin(s *store.Snapshot, m *Method) (_ *workloadLogin, rest Token) {
	rest = Token{Grants: t.Grants, RoleIDs: slices.Clone(t.RoleIDs)}
	rest.PolicyIDs, rest.ServiceIdentities = slices.Clone(t.PolicyIDs), nil
	rest.NodeIdentities, rest.TemplatedPolicies = slices.Clone(t.NodeIdentities), slices.Clone(t.TemplatedPolicies)
	if builtin := consulPolicy(s, Link{Name: TaskPolicy}); builtin != nil {
		rest.PolicyIDs = slices.DeleteFunc(rest.PolicyIDs, func(id string) bool { return id == builtin.ID })
	}
	w := Scheduler.Workload(s, t.AllocID)
	if isTask := len(rest.PolicyIDs) < len(t.PolicyIDs); !isTask && len(t.ServiceIdentities) > 0 {
		w.Service = t.ServiceIdentities[0].ServiceName
	}
	return &workloadLogin{Builtin: m.Config.SchedulerKeys, Attributes: m.valuesOf(w).attributes()}, rest
}

// maxSelectors is how many compiled selectors are remembered.
const maxSelectors = 4096

type selectorKey struct {
	rule, text string
	method     uint64 // its ModifyIndex
}

var selectors = budget.New[selectorKey, func(jwtauth.Attributes) bool](maxSelectors)

// matches reports whether the rule applies to a login. One that names what the method no longer maps lets nobody in.
func (b *Binding) matches(m *Method, attributes jwtauth.Attributes) bool {
	key := selectorKey{b.ID, b.Selector, m.ModifyIndex}
	selector, known := selectors.Get(key)
	if !known {
		selector, _ = b.selector(m)
		selectors.Put(key, selector, 1)
	}
	return selector != nil && selector(attributes)
}
