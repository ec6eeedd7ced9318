package query

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
)

// importRoute keeps the ID that a query had in another cluster, since clients run queries by it.
var importRoute = route.Route{
	Pattern: "PUT /v1/query/{id}/import", Doc: "Create a prepared query with a chosen ID",
	Needs: []acl.Need{acl.ACLWrite.Need()}, MayCheck: []acl.Permission{acl.QueryWrite, acl.SessionWrite}, MaxBody: maxDefinition,
	Handle: func(r *route.Request) (any, error) {
		id := pathID(r)
		if !catalog.IsUUID(id) {
			return nil, invalid("its ID must be a UUID")
		}
		if get(r.State, id) != nil || byName.First(r.State, id) != nil {
			return nil, wire.Conflict("Invalid prepared query: its ID is already in use")
		}
		q, err := decode(r, id)
		if err != nil {
			return nil, err
		}
		return nil, send(r, change{Query: q})
	},
}
