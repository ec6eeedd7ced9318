package migrate

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/auth/login"
	"muster/internal/cli/remoteacl"
)

type (
	policy = remoteacl.Policy
	role   = remoteacl.Role
	token  = remoteacl.Token
)

// consulACL copies the Consul API's policies, roles, tokens, auth methods and binding rules, each kind before those that link to it.
type consulACL struct {
	*migration
	from, to aclStatus
	ownLogin bool // the target has the auth method, rules and policy that Muster makes for its jobs
	policies kind[policy]
	roles    kind[role]
	methods  kind[method]
}

func (c *consulACL) steps() []step {
	foreign := c.source.isForeign()
	c.policies = kind[policy]{
		name:  "policy",
		key:   func(p policy) string { return p.ID },
		label: func(p policy) string { return p.Name },
		list: func(s *side) ([]policy, error) {
			all, err := getEach(s, "/v1/acl/policies", func(p policy) string { return remoteacl.Path("policy", p.ID) })
			return slices.DeleteFunc(all, func(p policy) bool { return p.ID == identity.GlobalManagementID || p.ID == identity.GlobalReadOnlyID }), err
		},
		obstacle: func(p policy) string {
			return cmp.Or(parseObstacle(foreign, acl.Consul, p.Rules), c.policyScopeObstacle(p))
		},
		write: func(p policy, had *policy) error { return c.putByID("policy", p.ID, had != nil, p) },
		own:   func(p policy) bool { return c.ownLogin && p.Name == login.TaskPolicy },
	}
	c.roles = kind[role]{
		name:  "role",
		key:   func(r role) string { return r.ID },
		label: func(r role) string { return r.Name },
		list: func(s *side) ([]role, error) {
			all, err := get[[]role](s, "/v1/acl/roles")
			for _, r := range all {
				byID(r.Policies)
			}
			return all, err
		},
		obstacle: func(r role) string { return c.grantsObstacle(r.Grants) },
		write:    func(r role, had *role) error { return c.putByID("role", r.ID, had != nil, r) },
	}
	// A token is known by its secret, which is what its users hold.
	tokens := &kind[token]{
		name:     "token",
		list:     listTokens,
		key:      func(t token) string { return t.SecretID },
		label:    func(t token) string { return tokenLabel(t.AccessorID, t.Description) },
		obstacle: c.tokenObstacle,
		compare:  c.compareTokens,
		write:    c.writeToken,
		isDefault: func(_, had token) bool {
			return had.AccessorID == identity.AnonymousAccessor && len(had.Roles) == 0 && differing(had.Grants, remoteacl.Grants{}) == ""
		},
		own: func(t token) bool { return t.AccessorID == c.to.token.AccessorID || t.AuthMethod != "" },
	}
	return append([]step{c.findOwnLogin, c.policies.step(c.migration), c.roles.step(c.migration), tokens.step(c.migration)}, c.loginSteps()...)
}

// putByID replaces an ACL object, or creates it under the ID that it has in the source.
func (m *migration) putByID(kind, id string, exists bool, body any) error {
	if exists {
		return m.target.put(remoteacl.Path(kind, id), body)
	}
	return m.target.put("/v1/muster/import/"+kind+"/"+url.PathEscape(id), body)
}

// byID sorts links by ID and drops their names, which are compared with the objects that they link to.
func byID(links []identity.Link) {
	for i := range links {
		links[i].Name = ""
	}
	slices.SortFunc(links, func(a, b identity.Link) int { return strings.Compare(a.ID, b.ID) })
}

func idsOf(links []identity.Link) (ids []string) {
	for _, link := range links {
		ids = append(ids, link.ID)
	}
	return ids
}

func tokenLabel(accessor, name string) string { return strings.TrimSpace(accessor + " " + name) }

// parseObstacle returns the obstacle of rules that Muster would not parse. Consul and Nomad may each store the other's rules and
// ignore them, while in Muster those would take effect.
func parseObstacle(foreign bool, dialect acl.Dialect, rules string) string {
	if _, err := acl.Parse(acl.Source{Foreign: foreign}, dialect, rules); err != nil {
		return "its rules do not parse: " + errorObstacle(err)
	}
	return ""
}

// policyScopeObstacle returns the obstacle of a policy that would hold on one side and not on the other.
func (c *consulACL) policyScopeObstacle(p policy) string {
	if c.from.reader.Applies(p.Datacenters) == c.to.reader.Applies(p.Datacenters) {
		return ""
	}
	return c.scopeObstacle()
}

func (c *consulACL) scopeObstacle() string {
	if c.from.datacenter == c.to.datacenter {
		return fmt.Sprintf("it names the datacenter %s in another letter case, which only Muster would match: correct or remove the name in the source", c.from.datacenter)
	}
	return fmt.Sprintf("it holds in only one of the datacenters %s and %s: give the target the source's name", c.from.datacenter, c.to.datacenter)
}

// grantsObstacle returns the obstacle of a token or role whose grants would differ between the two sides.
func (c *consulACL) grantsObstacle(g remoteacl.Grants) string {
	if !slices.Equal(g.SourcesWhere(c.from.reader.Applies), g.SourcesWhere(c.to.reader.Applies)) {
		return c.scopeObstacle()
	}
	return c.policies.dependencyObstacle(idsOf(g.Policies)...)
}

func isManagement(t token) bool {
	return slices.Contains(idsOf(t.Policies), identity.GlobalManagementID)
}

func listTokens(s *side) ([]token, error) {
	all, err := getEach(s, "/v1/acl/tokens", func(t token) string {
		if t.AccessorID == "" || t.SecretID != "" && !t.Legacy {
			return ""
		}
		return remoteacl.Path("token", t.AccessorID)
	})
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(t token) bool { return remoteacl.Expired(t.ExpirationTime) })
	var each []*token
	for i := range all {
		t := &all[i]
		if t.SecretID == acl.Hidden {
			return nil, fmt.Errorf("the %s hides secrets from this token: it needs acl:write", s.name)
		}
		byID(t.Policies)
		byID(t.Roles)
		t.ExpirationTime = t.ExpirationTime.UTC()
		each = append(each, t)
	}
	return all, s.upgradeLegacyManagement(each)
}

// upgradeLegacyManagement links each legacy management token to global-management, as Consul does in its own time.
// Only the legacy API tells the type.
func (s *side) upgradeLegacyManagement(tokens []*token) error {
	type entry struct{ ID, Type string }
	var entries []entry
	if slices.ContainsFunc(tokens, func(t *token) bool { return t.Legacy }) {
		var err error
		if entries, err = get[[]entry](s, "/v1/acl/list"); err != nil {
			return err
		}
	}
	for _, t := range tokens {
		if t.Legacy && !isManagement(*t) && slices.Contains(entries, entry{t.SecretID, "management"}) {
			t.Policies = append(t.Policies, identity.Link{ID: identity.GlobalManagementID})
			t.Rules = ""
		}
		t.Legacy = false
	}
	return nil
}

func (c *consulACL) tokenObstacle(t token) string {
	switch {
	case t.AccessorID == "":
		return "it is a legacy token that the source has not given an accessor yet: run again"
	case t.AuthMethod != "":
		return "a login made it: its holder must log in again"
	}
	return cmp.Or(parseObstacle(true, acl.Legacy, t.Rules), c.grantsObstacle(t.Grants), c.roles.dependencyObstacle(idsOf(t.Roles)...))
}

func (c *consulACL) compareTokens(want, had token) string {
	if want.AccessorID != had.AccessorID && isManagement(want) && isManagement(had) { // both were configured with one secret
		c.note("the management token %s has the accessor %s in the target", want.AccessorID, had.AccessorID)
		had.AccessorID = want.AccessorID
		had.Description = want.Description
	}
	return differing(want, had)
}

func (c *consulACL) writeToken(t token, had *token) error {
	if had == nil {
		return c.target.put("/v1/muster/import/token", t)
	}
	if had.Rules != "" && t.Rules != had.Rules {
		if err := c.target.put("/v1/acl/update", struct{ ID, Name, Rules string }{t.SecretID, t.Description, t.Rules}); err != nil {
			return err
		}
	}
	t.AccessorID = had.AccessorID // which cannot change
	return c.target.put(remoteacl.Path("token", t.AccessorID), t)
}
