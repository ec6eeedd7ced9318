package identity

import (
	"cmp"
	"slices"

	"muster/internal/api/route"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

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
	role, err := putRole.Run(r, aclapi.Write[Role]{Row: row, Update: update})
	if err != nil {
		return nil, err
	}
	return role.reply(r.State), nil
}

func removeRole(r *route.Request) (any, error) { return deleteRole.Run(r, r.PathValue("id")) }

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
