package identity

import (
	"cmp"
	"iter"
	"slices"

	"muster/internal/api/route"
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
	PolicyNames []string `cbor:",omitempty"` // what a Nomad role holds instead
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
func ConsulRole(s *store.Snapshot, servers Link) *Role {
	if servers.ID == "" {
		return rolesByName.First(s, nameKey(Consul, servers.Name))
	}
	if role := Roles.Get(s, servers.ID); role != nil && role.API == Consul {
		return role
	}
	return nil
}

var putRole = store.NewCommand("acl-role-put", func(tx *store.Tx, w aclapi.Write[Role]) (*Role, error) {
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

var deleteRole = store.NewCommand("acl-role-delete", func(tx *store.Tx, id string) (bool, error) {
	if ConsulRole(tx.Snapshot, Link{ID: id}) == nil {
		return false, wire.NotFound("Cannot find role to delete")
	}
	Roles.Delete(tx, id)
	return true, nil
})

type roleReply struct {
	ID          string
	Name        string
	Description string
	linkedGrants
	Hash []byte
	store.Stamp
}

func (role *Role) reply(s *store.Snapshot) roleReply {
	return roleReply{role.ID, role.Name, role.Description, role.linked(s), hashOf(role.Name, role.Description, role.Grants), role.Stamp}
}

func writeRole(r *route.Request) (any, error) {
	var body struct {
		ID, Name, Description string
		linkedGrants
		aclapi.Tenancy
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	id, update, err := aclapi.TargetID(r, body.ID)
	err = cmp.Or(err, body.Check(), aclapi.PlainNames.Check("role name", body.Name), aclapi.CheckLength("Description", body.Description, aclapi.MaxDescription))
	if err != nil {
		return nil, err
	}
	grants, err := body.resolve(r, 0)
	if err != nil {
		return nil, err
	}
	row := Role{API: Consul, ID: id, Name: body.Name, Description: body.Description, Grants: grants}
	role, err := putRole.Run(r.Context(), r, aclapi.Write[Role]{Row: row, Update: update})
	if err != nil {
		return nil, err
	}
	return role.reply(r.State), nil
}

func readRole(r *route.Request) (any, error) {
	if role := ConsulRole(r.State, pathLink(r)); role != nil {
		return role.reply(r.State), nil
	}
	return nil, aclapi.NotFound("role")
}

func listRoles(r *route.Request) (any, error) {
	var replies []roleReply
	policy := r.Query.Get("policy")
	for role := range ConsulRoles(r.State) {
		if policy == "" || slices.Contains(role.PolicyIDs, policy) {
			replies = append(replies, role.reply(r.State))
		}
	}
	return route.Filter(r, replies)
}
