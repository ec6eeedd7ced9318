package identity

import (
	"iter"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/cas"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// A Policy is a named text of rules.
type Policy struct {
	API         API
	ID          string
	Name        string
	Description string
	Rules       string
	Datacenters []string `cbor:",omitempty"`
	JobACL      JobACL   `cbor:",omitzero"`
	store.Stamp
}

var (
	// Policies holds the policies of both APIs, by ID.
	Policies       = store.NewTable("acl-policies", func(p *Policy) string { return p.ID })
	policiesByName = store.NewIndex(Policies, func(p *Policy) []string { return []string{nameKey(p.API, p.Name)} })
)

// nameKey returns a name's key in an index. Names are unique within an API: Consul's in any letter case, Nomad's as written.
func nameKey(api API, name string) string {
	if api == Consul {
		name = strings.ToLower(name)
	}
	return store.Key(string(api), name)
}

// Source returns the policy's rules as Rights hold them.
func (p *Policy) Source() RuleSource {
	source := acl.Source{Kind: acl.PolicyKind, Name: p.Name, Builtin: IsBuiltin(p.ID)}
	source.NomadOnly = p.API == Nomad && (p.Name == nomadAnonymous || p.JobACL != JobACL{})
	return RuleSource{source, p.API.Dialect(), p.Rules}
}

// Dialect returns the language of the API's policies.
func (api API) Dialect() acl.Dialect {
	if api == Nomad {
		return acl.Nomad
	}
	return acl.Consul
}

// ConsulPolicies yields the Consul API's policies, in the order of their names.
func ConsulPolicies(s *store.Snapshot) iter.Seq[*Policy] {
	return policiesByName.Scan(s, nameKey(Consul, ""))
}

// ConsulPolicy returns the Consul API's policy that link names, or nil.
func ConsulPolicy(s *store.Snapshot, link Link) *Policy {
	if link.ID == "" {
		return policiesByName.First(s, nameKey(Consul, link.Name))
	}
	if p := Policies.Get(s, link.ID); p != nil && p.API == Consul {
		return p
	}
	return nil
}

var putPolicy = cas.NewCommand("acl-policy-put", "policy", writtenPolicy, func(tx *store.Tx, w aclapi.Write[Policy]) (*Policy, error) {
	p := w.Row
	if w.Update {
		stored := ConsulPolicy(tx.Snapshot, Link{ID: p.ID})
		switch {
		case stored == nil:
			return nil, aclapi.NotFound("policy")
		case IsBuiltin(p.ID) && (p.Rules != stored.Rules || len(p.Datacenters) > 0):
			return nil, wire.BadRequest("Changing the Rules or Datacenters of the builtin %s policy is not permitted", stored.Name)
		}
		p.Stamp = stored.Stamp
	}
	if other := policiesByName.First(tx.Snapshot, nameKey(p.API, p.Name)); other != nil && other.ID != p.ID {
		return nil, wire.BadRequest("Invalid Policy: A Policy with Name %q already exists", p.Name)
	}
	p.Stamp = p.Next(tx)
	Policies.Put(tx, &p)
	return &p, nil
})

// deletePolicy leaves the links to the policy in their tokens and roles, where they grant nothing. IDs are never reused.
var deletePolicy = cas.NewCommand("acl-policy-delete", "policy", policyWithID, func(tx *store.Tx, id string) (bool, error) {
	p := ConsulPolicy(tx.Snapshot, Link{ID: id})
	switch {
	case p == nil:
		return false, wire.NotFound("Cannot find policy to delete")
	case IsBuiltin(id):
		return false, wire.BadRequest("Delete operation not permitted on the builtin %s policy", p.Name)
	}
	Policies.Delete(tx, id)
	return true, nil
})
