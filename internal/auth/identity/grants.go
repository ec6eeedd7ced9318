package identity

import (
	"cmp"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// Grants are what a token or a role holds.
type Grants struct {
	PolicyIDs []string `json:",omitempty"`
	Identities
}

// Identities are the grants whose rules come from a template.
type Identities struct {
	ServiceIdentities []ServiceIdentity `json:",omitempty"`
	NodeIdentities    []NodeIdentity    `json:",omitempty"`
	TemplatedPolicies []TemplatedPolicy `json:",omitempty"`
}

// A ServiceIdentity grants builtin/service.
type ServiceIdentity struct {
	ServiceName string
	Datacenters []string `json:",omitempty"`
}

// A NodeIdentity grants builtin/node.
type NodeIdentity struct{ NodeName, Datacenter string }

// A TemplatedPolicy grants any template.
type TemplatedPolicy struct {
	TemplateName      string
	TemplateVariables Variables `json:",omitzero"`
	Datacenters       []string  `json:",omitempty"`
}

// Variables fill in a template.
type Variables struct{ Name string }

const templatedKind = "templated policy"

// A templateUse is a service identity, a node identity or a templated policy, as the template that it grants.
type templateUse struct {
	kind string // as an explanation calls it
	TemplatedPolicy
}

func (ids Identities) templateUses() []templateUse {
	var uses []templateUse
	for _, id := range ids.ServiceIdentities {
		uses = append(uses, templateUse{serviceKind, TemplatedPolicy{serviceTemplate, Variables{id.ServiceName}, id.Datacenters}})
	}
	for _, id := range ids.NodeIdentities {
		uses = append(uses, templateUse{"node identity", TemplatedPolicy{nodeTemplate, Variables{id.NodeName}, []string{id.Datacenter}}})
	}
	for _, policy := range ids.TemplatedPolicies {
		uses = append(uses, templateUse{templatedKind, policy})
	}
	return uses
}

// Sources returns the rules of the identities that are valid in datacenter.
func (ids Identities) Sources(datacenter string) []RuleSource {
	return ids.SourcesWhere(func(only []string) bool { return ValidIn(datacenter, only...) })
}

// SourcesWhere returns the rules of the identities whose list of datacenters applies.
func (ids Identities) SourcesWhere(applies func(datacenters []string) bool) (sources []RuleSource) {
	for _, u := range ids.templateUses() {
		if applies(u.Datacenters) {
			sources = append(sources, u.source())
		}
	}
	return sources
}

// Check refuses an identity whose template is unknown, or whose name or datacenters are not valid.
func (ids Identities) Check() error {
	for _, u := range ids.templateUses() {
		if err := u.check(); err != nil {
			return err
		}
	}
	return nil
}

// Names returns the name in each of the identities, of whatever kind.
func (ids Identities) Names() (names []string) {
	for _, u := range ids.templateUses() {
		names = append(names, u.TemplateVariables.Name)
	}
	return names
}

// ServiceNames returns the names of the service identities, including those that are written as templated policies.
func (ids Identities) ServiceNames() (names []string) {
	for _, u := range ids.templateUses() {
		if u.TemplateName == serviceTemplate {
			names = append(names, u.TemplateVariables.Name)
		}
	}
	return names
}

// A Link names a policy or a role. If a request gives both the ID and the Name, the ID counts.
type Link struct{ ID, Name string }

// linkedGrants are Grants as clients send and see them.
type linkedGrants struct {
	Policies []Link `json:",omitempty"`
	Identities
}

func (g Grants) linked(s *store.Snapshot) linkedGrants {
	linked := linkedGrants{Identities: g.Identities}
	for _, id := range g.PolicyIDs {
		if p := Policies.Get(s, id); p != nil {
			linked.Policies = append(linked.Policies, Link{id, p.Name})
		}
	}
	return linked
}

// resolve checks the grants and looks up their policies. roles is how many roles the same object links, which count towards the limit.
func (g linkedGrants) resolve(r *route.Request, roles int) (Grants, error) {
	uses := g.templateUses()
	if n := len(g.Policies) + len(uses) + roles; n > aclapi.MaxLinks {
		return Grants{}, wire.BadRequest("Too many policies, roles and identities: %d, limit %d", n, aclapi.MaxLinks)
	}
	if err := g.Check(); err != nil {
		return Grants{}, err
	}
	if slices.ContainsFunc(uses, func(u templateUse) bool { return u.TemplateName == workloadTemplate }) {
		r.Warn(workloadTemplate + " has no effect: Muster lacks that feature")
	}
	ids, err := linkIDs("policy", g.Policies, func(link Link) string { return cmp.Or(ConsulPolicy(r.State, link), &Policy{}).ID })
	return Grants{ids, g.Identities}, err
}

// linkIDs returns the distinct IDs that find gives for links.
func linkIDs(kind string, links []Link, find func(Link) string) ([]string, error) {
	var ids []string
	for _, link := range links {
		switch id := find(link); {
		case link == Link{}:
			return nil, wire.BadRequest("Each %s link needs an ID or a Name", kind)
		case id == "" && link.ID != "":
			return nil, wire.BadRequest("No such ACL %s with ID %.64s", kind, acl.Quote(link.ID))
		case id == "":
			return nil, wire.BadRequest("No such ACL %s with name %.300s", kind, acl.Quote(link.Name))
		case !slices.Contains(ids, id):
			ids = append(ids, id)
		}
	}
	return ids, nil
}
