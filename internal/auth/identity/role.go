package identity

import (
	"iter"

	"muster/internal/api/cas"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// A Role is a named set of grants that tokens share.
type Role struct {
	API         API
	ID          string
	Name        string
	Description string
	Grants
	PolicyNames []string `cbor:",omitempty"` // what a Nomad role holds in place of Grants
	store.Stamp
}

var (
	// Roles holds the roles of both APIs, by ID.
	Roles       = store.NewTable("acl-roles", func(r *Role) string { return r.ID })
	rolesByName = store.NewIndex(Roles, func(r *Role) []string { return []string{nameKey(r.API, r.Name)} })
)

// ConsulRoles yields the Consul API's roles, in the order of their names.
func ConsulRoles(s *store.Snapshot) iter.Seq[*Role] { return rolesByName.Scan(s, nameKey(Consul, "")) }

// ConsulRole returns the Consul API's role that link names, or nil.
func ConsulRole(s *store.Snapshot, link Link) *Role {
	if link.ID == "" {
		return rolesByName.First(s, nameKey(Consul, link.Name))
	}
	if role := Roles.Get(s, link.ID); role != nil && role.API == Consul {
		return role
	}
	return nil
}

var putRole = cas.NewCommand("acl-role-put", "role", writtenRole, func(tx *store.Tx, w aclapi.Write[Role]) (*Role, error) {
	role := w.Row
	if w.Update {
		stored := ConsulRole(tx.Snapshot, Link{ID: role.ID})
		if stored == nil {
			return nil, aclapi.NotFound("role")
		}
		role.Stamp = stored.Stamp
	}
	if other := rolesByName.First(tx.Snapshot, nameKey(role.API, role.Name)); other != nil && other.ID != role.ID {
		return nil, wire.BadRequest("Invalid Role: A Role with Name %q already exists", role.Name)
	}
	role.Stamp = role.Next(tx)
	Roles.Put(tx, &role)
	return &role, nil
})

var deleteRole = cas.NewCommand("acl-role-delete", "role", roleWithID(Consul), func(tx *store.Tx, id string) (bool, error) {
	if ConsulRole(tx.Snapshot, Link{ID: id}) == nil {
		return false, wire.NotFound("Cannot find role to delete")
	}
	Roles.Delete(tx, id)
	return true, nil
})
