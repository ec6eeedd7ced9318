package identity

import (
	"cmp"
	"slices"
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// An Edit is a change that is not stored, to the one policy, role or token that it names.
type Edit struct {
	Dialect acl.Dialect // which tells the API that it is of
	// Name is a policy's, and Rules are its new ones. With Create, it need not exist.
	Name, Rules string
	Create      bool `json:",omitempty"`
	// RoleID or AccessorID is what would hold the named Policies and, if it is a token, Roles.
	RoleID, AccessorID string   `json:",omitempty"`
	Policies, Roles    []string `json:",omitempty"`
	// Delete takes the place of new rules or links.
	Delete bool `json:",omitempty"`
}

// Preview returns the state as it would be after the edit.
func (e Edit) Preview(s *store.Snapshot) (*store.Snapshot, error) {
	if err := e.check(); err != nil {
		return nil, err
	}
	switch {
	case e.RoleID != "":
		return s.Preview(time.Now(), e.changeRole)
	case e.AccessorID != "":
		return s.Preview(time.Now(), e.changeToken)
	}
	return s.Preview(time.Now(), e.changePolicy)
}

func (e Edit) check() error {
	targets := slices.DeleteFunc([]string{e.Name, e.RoleID, e.AccessorID}, func(name string) bool { return name == "" })
	hasRules := e.Rules != "" || e.Create
	links := len(e.Policies) + len(e.Roles)
	switch {
	case len(targets) != 1:
		return wire.BadRequest("Missing Name, RoleID or AccessorID: give exactly one")
	case e.Dialect != acl.Consul && e.Dialect != acl.Nomad:
		return wire.BadRequest("Dialect must be %q or %q", acl.Consul, acl.Nomad)
	case e.Delete && (hasRules || links > 0), e.Name == "" && hasRules, e.Name != "" && links > 0, e.RoleID != "" && len(e.Roles) > 0:
		return wire.BadRequest("Rules and Create are for a policy, Policies for a role or token, and Roles for a token. Delete takes none of them.")
	case links > aclapi.MaxLinks:
		return wire.BadRequest("Too many policies and roles: %d, limit %d", links, aclapi.MaxLinks)
	}
	return nil
}

func (e Edit) api() API {
	if e.Dialect == acl.Nomad {
		return Nomad
	}
	return Consul
}

func (e Edit) changePolicy(tx *store.Tx) error {
	stored := policiesByName.First(tx.Snapshot, nameKey(e.api(), e.Name))
	if stored == nil && !e.Create {
		return wire.NotFound("No policy of the dialect %.16q is named %.256q", e.Dialect, e.Name)
	}
	p := *cmp.Or(stored, &Policy{API: e.api(), ID: uuid.NewString(), Name: e.Name})
	if e.Delete {
		Policies.Delete(tx, p.ID)
		return nil
	}
	p.Rules = e.Rules
	if _, err := p.Source().Parse(); err != nil {
		return wire.BadRequest("%s: %v", p.Source().Source, err)
	}
	Policies.Put(tx, &p)
	return nil
}

func (e Edit) changeRole(tx *store.Tx) (err error) {
	stored := findRole(tx.Snapshot, e.api(), Link{ID: e.RoleID})
	if stored == nil {
		return aclapi.NotFound("role")
	}
	if e.Delete {
		Roles.Delete(tx, stored.ID)
		return nil
	}
	role := *stored
	if role.API == Nomad {
		role.PolicyNames = e.Policies
	} else {
		role.PolicyIDs, err = e.policyIDs(tx.Snapshot)
	}
	Roles.Put(tx, &role)
	return err
}

func (e Edit) changeToken(tx *store.Tx) error {
	stored := Tokens.Get(tx.Snapshot, e.AccessorID)
	if stored == nil || stored.API != e.api() {
		return aclapi.NotFound("token")
	}
	if e.Delete {
		Tokens.Delete(tx, stored.AccessorID)
		return nil
	}
	roleIDs, err := linkIDs("role", linksTo(e.Roles), func(link Link) string { return cmp.Or(findRole(tx.Snapshot, stored.API, link), &Role{}).ID })
	if err != nil {
		return err
	}
	t := *stored
	t.RoleIDs = roleIDs
	if t.API == Nomad {
		t.Nomad.PolicyNames = e.Policies
		_, err = applyNomadTokenUpdate(tx, t)
		return err
	}
	if t.PolicyIDs, err = e.policyIDs(tx.Snapshot); err != nil {
		return err
	}
	_, err = applyTokenUpdate(tx, t)
	return err
}

func (e Edit) policyIDs(s *store.Snapshot) ([]string, error) {
	return linkIDs("policy", linksTo(e.Policies), func(link Link) string { return cmp.Or(ConsulPolicy(s, link), &Policy{}).ID })
}

func linksTo(names []string) []Link {
	links := make([]Link, len(names))
	for i, name := range names {
		links[i].Name = name
	}
	return links
}
