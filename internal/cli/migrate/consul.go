package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/cli/command"
)

// A standing is what a Consul API makes of the migration's token.
type standing struct {
	datacenter    string
	acls          bool
	defaultPolicy string // empty if the agent does not tell
	token         token
}

func planConsul(m *migration) ([]step, error) {
	version, err := get[struct{ MusterVersion string }](m.target, "/v1/agent/version")
	if err != nil && !notFound(err) {
		return nil, err
	} else if version.MusterVersion == "" {
		return nil, errForeignTarget
	}
	everywhere := func(p acl.Permission) acl.Need { return p.Over(acl.Tree, "") }
	from, err := m.source.admit(acl.ACLWrite.Need(), everywhere(acl.KeyRead), everywhere(acl.NodeRead), everywhere(acl.ServiceRead),
		everywhere(acl.IntentionRead), everywhere(acl.SessionRead), everywhere(acl.EventRead), acl.MeshRead.Need())
	if err != nil {
		return nil, err
	}
	to, err := m.target.admit(acl.ACLWrite.Need(), everywhere(acl.KeyWrite), everywhere(acl.NodeWrite), everywhere(acl.ServiceWrite),
		everywhere(acl.IntentionWrite), everywhere(acl.QueryWrite), acl.MeshWrite.Need())
	switch {
	case err != nil:
		return nil, err
	case from.acls && !to.acls:
		return nil, errOpenTarget
	case from.acls && from.defaultPolicy != "allow" && to.defaultPolicy == "allow":
		return nil, errors.New("the target allows by default, and the source does not, or does not say so without agent:read: " +
			"every token would gain rights. Set acl.default_policy = \"deny\" in the target")
	case from.defaultPolicy == "allow" && to.defaultPolicy == "deny":
		m.note("the source allows by default and the target denies: what no rule or intention covers will be refused")
	}
	if from.datacenter != to.datacenter {
		m.note("the source's datacenter is %s and the target's %s: DNS names and ?dc= must change with it", from.datacenter, to.datacenter)
	}
	var steps []step
	if from.acls {
		steps = (&consulACL{migration: m, from: from, to: to}).steps()
	}
	return slices.Concat(steps, []step{m.keys, intentions(m).step(m), entries(m).step(m), queries(m).step(m)}, catalogSteps(m), []step{
		leftBehind(m, "event", "/v1/event/list", "events live only in the agents' gossip", func(e api.UserEvent) string { return e.Name }),
		m.authority, m.autopilot,
	}), nil
}

// admit refuses a token that lacks any of needs. An old Consul shortens lists without a sign, so it judges the token's rules.
func (s *side) admit(needs ...acl.Need) (at standing, _ error) {
	nearestFirst, err := get[[]string](s, "/v1/catalog/datacenters")
	if err != nil {
		return at, fmt.Errorf("find the datacenter: %w", err)
	}
	at.datacenter = cmp.Or(nearestFirst...)
	if at.token, err = get[token](s, "/v1/acl/token/self"); command.Status(err) == http.StatusUnauthorized && strings.Contains(err.Error(), "ACL support disabled") {
		at.defaultPolicy = "allow"
		return at, nil
	} else if err != nil {
		return at, s.unidentified(err)
	}
	at.acls, at.defaultPolicy = true, s.defaultPolicy()
	rules, err := s.rulesOf(at.token, at.datacenter)
	if command.Status(err) == http.StatusForbidden {
		return at, fmt.Errorf("the %s's token lacks acl:write, without which secrets are hidden: use a management token", s.name)
	} else if err != nil {
		return at, fmt.Errorf("judge the rules of the %s's token: %w", s.name, err)
	}
	rights := acl.Compile(at.defaultPolicy == "allow", rules...)
	var lacks string
	for _, need := range needs {
		if !rights.Allows(need) {
			why := rights.Explain(need)
			lacks += fmt.Sprintf("\nlacks %s\n  because: %s\n  to allow: %s", need.Permission, why.Because, why.Fix)
			if where := why.Fix.Where(); where != "" {
				lacks += "\n  add to: " + where
			}
		}
	}
	if lacks != "" {
		return at, fmt.Errorf("the %s's token does not reach everything, so data would be missed. Use a management token, or mend this one:%s", s.name, lacks)
	}
	return at, nil
}

// defaultPolicy is in a header since Consul 1.9, and before that takes agent:read.
func (s *side) defaultPolicy() (policy string) {
	_ = s.exchange(http.MethodGet, "/v1/status/leader", nil, func(r *http.Response) error {
		policy = r.Header.Get("X-Consul-Default-ACL-Policy")
		return nil
	})
	if policy != "" {
		return policy
	}
	self, _ := get[struct {
		DebugConfig struct{ ACLDefaultPolicy string }
	}](s, "/v1/agent/self")
	return self.DebugConfig.ACLDefaultPolicy
}

func (s *side) rulesOf(t token, datacenter string) (rules []*acl.Policy, _ error) {
	if err := s.promoteManagers([]*token{&t}); err != nil {
		return nil, err
	}
	var sources []identity.RuleSource
	if t.Rules != "" {
		sources = append(sources, identity.RuleSource{Source: acl.Source{Kind: "legacy token", Name: t.Description}, Dialect: acl.Legacy, Rules: t.Rules})
	}
	foreign := s.isForeign()
	held := []grants{t.grants}
	for _, id := range idsOf(t.Roles) {
		r, err := get[role](s, aclPath("role", id))
		if held = append(held, r.grants); err != nil {
			return nil, err
		}
	}
	for _, g := range held {
		sources = append(sources, g.Sources(datacenter)...)
		for _, id := range idsOf(g.Policies) {
			p, err := get[policy](s, aclPath("policy", id))
			if err != nil {
				return nil, err
			} else if holdsIn(datacenter, p.Datacenters) {
				source := acl.Source{Kind: acl.PolicyKind, Name: p.Name, Builtin: identity.IsBuiltin(p.ID), Foreign: foreign}
				sources = append(sources, identity.RuleSource{Source: source, Dialect: acl.Consul, Rules: p.Rules})
			}
		}
	}
	for _, source := range sources {
		parsed, err := acl.Parse(source.Source, source.Dialect, source.Rules)
		if rules = append(rules, parsed); err != nil {
			return nil, fmt.Errorf("%s %q: %w", source.Kind, source.Name, err)
		}
	}
	return rules, nil
}

// authority reports the mesh's CA, unless the target has been given the same root.
func (m *migration) authority() error {
	if m.writing {
		return nil
	}
	var active [2]string
	for i, s := range []*side{m.source, m.target} {
		list, err := get[api.CARootList](s, "/v1/connect/ca/roots")
		if err != nil && command.Status(err) == 0 { // with the mesh off, there is an error status or no root
			return fmt.Errorf("read the CA's roots: %w", err)
		}
		for _, root := range list.Roots {
			if root.Active {
				active[i] = strings.TrimSpace(root.RootCertPEM)
			}
		}
	}
	if active[0] != "" && active[0] != active[1] {
		m.find("CA", "the mesh's root", notCarried, "its key is not read; the target signs with its own, so old and new proxies do not trust each other")
	}
	return nil
}
