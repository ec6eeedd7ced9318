package migrate

import (
	"cmp"
	"slices"

	"muster/internal/acl"
	"muster/internal/cli/remoteacl"
)

type (
	nomadPolicy = remoteacl.NomadPolicy
	nomadRole   = remoteacl.NomadRole
	nomadToken  = remoteacl.NomadToken
)

// nomadACL copies the Nomad API's policies, roles, tokens and auth methods. Policies are linked by name
// there, so a policy that only the target has counts as a mismatch too.
type nomadACL struct {
	*migration
	caller   *nomadToken // the migration's token in the target
	policies kind[nomadPolicy]
	roles    kind[nomadRole]
	listed   map[*side][]nomadPolicy
}

func (n *nomadACL) steps() []step {
	foreign := n.source.isForeign()
	n.listed = map[*side][]nomadPolicy{}
	n.policies = kind[nomadPolicy]{
		name: "policy",
		key:  func(p nomadPolicy) string { return p.Name },
		list: func(s *side) (_ []nomadPolicy, err error) {
			n.listed[s], err = getEach(s, "/v1/acl/policies", func(p nomadPolicy) string { return remoteacl.Path("policy", p.Name) })
			return n.listed[s], err
		},
		obstacle: func(p nomadPolicy) string { return parseObstacle(foreign, acl.Nomad, p.Rules) },
		write:    func(p nomadPolicy, _ *nomadPolicy) error { return n.target.put(remoteacl.Path("policy", p.Name), p) },
	}
	n.roles = kind[nomadRole]{
		name:     "role",
		key:      func(r nomadRole) string { return r.ID },
		label:    func(r nomadRole) string { return r.Name },
		list:     n.listRoles,
		obstacle: func(r nomadRole) string { return n.policies.dependencyObstacle(r.PolicyNames()...) },
		write:    func(r nomadRole, had *nomadRole) error { return n.putByID("role", r.ID, had != nil, r) },
	}
	tokens := &kind[nomadToken]{
		name:  "token",
		list:  listNomadTokens,
		key:   func(t nomadToken) string { return t.SecretID },
		label: func(t nomadToken) string { return tokenLabel(t.AccessorID, t.Name) },
		obstacle: func(t nomadToken) string {
			if t.AuthMethod != "" { // only Muster says so. Its grants of the Consul API would be lost, and one may be a deny.
				return "a login made it: log in again"
			}
			return cmp.Or(n.policies.dependencyObstacle(t.Policies...), n.roles.dependencyObstacle(idsOf(t.Roles)...))
		},
		compare: func(want, had nomadToken) string {
			if want.AccessorID != had.AccessorID && want.IsManagement() && had.IsManagement() { // both were bootstrapped with one secret
				n.note("the management token %s has the accessor %s in the target", want.AccessorID, had.AccessorID)
				had.AccessorID = want.AccessorID
				had.Name = want.Name
				had.Global = want.Global
			}
			return differing(want, had)
		},
		write: func(t nomadToken, had *nomadToken) error {
			if had == nil {
				return n.target.put("/v1/muster/import/token", t)
			}
			t.AccessorID = had.AccessorID // which cannot change
			return n.target.put(remoteacl.Path("token", t.AccessorID), t)
		},
		own: func(t nomadToken) bool { return t.AccessorID == n.caller.AccessorID || t.AuthMethod != "" },
	}
	return append([]step{n.policies.step(n.migration), n.roles.step(n.migration), tokens.step(n.migration)}, n.loginSteps()...)
}

// listRoles drops the links to deleted policies, which grant nothing and with which no role can be written.
func (n *nomadACL) listRoles(s *side) ([]nomadRole, error) {
	all, err := get[[]nomadRole](s, "/v1/acl/roles")
	for i, r := range all {
		all[i].Policies = slices.DeleteFunc(r.Policies, func(link remoteacl.NomadPolicyLink) bool {
			return !slices.ContainsFunc(n.listed[s], func(p nomadPolicy) bool { return p.Name == link.Name })
		})
		slices.SortFunc(all[i].Policies, func(a, b remoteacl.NomadPolicyLink) int { return cmp.Compare(a.Name, b.Name) })
	}
	return all, err
}

func listNomadTokens(s *side) ([]nomadToken, error) {
	all, err := getEach(s, "/v1/acl/tokens", func(t nomadToken) string {
		if remoteacl.Expired(t.ExpirationTime) {
			return ""
		}
		return remoteacl.Path("token", t.AccessorID)
	})
	for i, t := range all {
		slices.Sort(t.Policies)
		byID(t.Roles)
		all[i].Policies = slices.Compact(t.Policies)
		all[i].ExpirationTime = t.ExpirationTime.UTC()
	}
	return slices.DeleteFunc(all, func(t nomadToken) bool { return remoteacl.Expired(t.ExpirationTime) }), err
}

// jobObstacle returns the obstacle of a job whose tasks would not have the policies that they have in the source.
func (n *nomadACL) jobObstacle(namespace, id string) string {
	var names []string
	for _, p := range slices.Concat(n.listed[n.source], n.listed[n.target]) {
		if p.JobACL.Namespace == namespace && cmp.Or(p.JobACL.JobID, id) == id {
			names = append(names, p.Name)
		}
	}
	return n.policies.dependencyObstacle(names...)
}
