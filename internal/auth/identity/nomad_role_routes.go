package identity

import (
	"cmp"
	"slices"

	"github.com/google/uuid"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

type nomadRoleReply struct {
	ID, Name, Description string
	Policies              []struct{ Name string }
	Hash                  []byte
	store.Stamp
}

func (role *Role) nomadReply() nomadRoleReply {
	reply := nomadRoleReply{ID: role.ID, Name: role.Name, Description: role.Description, Hash: hashOf(role.Name, role.Description, role.PolicyNames), Stamp: role.Stamp}
	for _, name := range role.PolicyNames {
		reply.Policies = append(reply.Policies, struct{ Name string }{name})
	}
	return reply
}

// policyNameList checks the links of a Nomad token or role, and drops repeats.
func policyNameList(names []string, otherLinks int) ([]string, error) {
	if n := len(names) + otherLinks; n > aclapi.MaxLinks {
		return nil, wire.BadRequest("Too many policies and roles: %d, limit %d", n, aclapi.MaxLinks)
	}
	var distinct []string
	for _, name := range names {
		if err := aclapi.PlainNames.Check("policy name", name); err != nil {
			return nil, err
		}
		if !slices.Contains(distinct, name) {
			distinct = append(distinct, name)
		}
	}
	return distinct, nil
}

func writeNomadRole(r *route.Request) (any, error) {
	var body nomadRoleReply
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	id := cmp.Or(r.PathValue("id"), aclapi.ImportedID(r), body.ID)
	switch {
	case body.ID != "" && body.ID != id:
		return nil, wire.BadRequest("ACL role ID does not match request path")
	case len(body.Policies) == 0:
		return nil, wire.BadRequest("Invalid role: at least one policy should be specified")
	}
	var names []string
	for _, link := range body.Policies {
		names = append(names, link.Name)
	}
	names, err := policyNameList(names, 0)
	if err = cmp.Or(aclapi.PlainNames.Check("role name", body.Name), aclapi.CheckLength("Description", body.Description, aclapi.MaxDescription), err); err != nil {
		return nil, err
	}
	row := Role{API: Nomad, ID: cmp.Or(id, uuid.NewString()), Name: body.Name, Description: body.Description, PolicyNames: names}
	role, err := putNomadRole.Run(r, aclapi.Write[Role]{Row: row, Update: id != aclapi.ImportedID(r)})
	if err != nil {
		return nil, err
	}
	return role.nomadReply(), nil
}

func removeNomadRole(r *route.Request) (any, error) {
	_, err := deleteNomadRole.Run(r, r.PathValue("id"))
	return nil, err
}

func (t *Token) holds(role *Role) bool {
	return t != nil && role != nil && slices.Contains(t.RoleIDs, role.ID)
}

func readNomadRole(r *route.Request) (any, error) {
	role := NomadRole(r.State, Link{r.PathValue("id"), r.PathValue("name")})
	if err := requireHeld(r, ownToken(r).holds(role), nomadRolesTopic); err != nil {
		return nil, err
	}
	if role == nil {
		return nil, errNoNomadRole
	}
	return role.nomadReply(), nil
}

func listNomadRoles(r *route.Request) (any, error) {
	all := listsAll(r, nomadRolesTopic)
	own := ownToken(r)
	var replies []nomadRoleReply
	for role := range rolesByName.Scan(r.State, nameKey(Nomad, "")) {
		if (all || own.holds(role)) && hasIDPrefix(r, role.ID) {
			replies = append(replies, role.nomadReply())
		}
	}
	return route.FilteredPage(r, replies, func(role nomadRoleReply) string { return role.ID })
}
