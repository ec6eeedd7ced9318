package identity

import (
	"muster/internal/api/cas"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// NomadRole returns the Nomad API's role that link names, or nil.
func NomadRole(s *store.Snapshot, link Link) *Role {
	if link.ID == "" {
		return rolesByName.First(s, nameKey(Nomad, link.Name))
	}
	if role := Roles.Get(s, link.ID); role != nil && role.API == Nomad {
		return role
	}
	return nil
}

var errNoNomadRole = wire.NotFound("ACL role not found")

var putNomadRole = cas.NewCommand("acl-nomad-role-put", "role", writtenRole, func(tx *store.Tx, w aclapi.Write[Role]) (*Role, error) {
	role := w.Row
	if w.Update {
		stored := NomadRole(tx.Snapshot, Link{ID: role.ID})
		if stored == nil {
			return nil, errNoNomadRole
		}
		role.Stamp = stored.Stamp
	}
	if other := NomadRole(tx.Snapshot, Link{Name: role.Name}); other != nil && other.ID != role.ID {
		return nil, wire.BadRequest("role with name %s already exists", role.Name)
	}
	for _, name := range role.PolicyNames {
		if NomadPolicy(tx.Snapshot, name) == nil {
			return nil, wire.BadRequest("cannot find policy %s", name)
		}
	}
	role.Stamp = role.Next(tx)
	Roles.Put(tx, &role)
	return &role, nil
})

var deleteNomadRole = cas.NewCommand("acl-nomad-role-delete", "role", roleWithID(Nomad), func(tx *store.Tx, id string) (struct{}, error) {
	if NomadRole(tx.Snapshot, Link{ID: id}) == nil {
		return struct{}{}, errNoNomadRole
	}
	Roles.Delete(tx, id)
	return struct{}{}, nil
})
