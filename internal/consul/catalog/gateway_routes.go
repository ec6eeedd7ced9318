package catalog

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/store"
)

// MeshGatewaysPath is where a proxy finds the mesh gateways of a datacenter.
const MeshGatewaysPath = "/v1/muster/health/mesh-gateways"

var meshGatewaysRoute = route.Route{
	Pattern: "GET " + MeshGatewaysPath, Doc: "List the mesh gateways with their nodes and checks",
	Filters: []acl.Permission{acl.NodeRead, acl.ServiceRead}, Shared: true, Cache: route.CacheRefreshed,
	Watch: route.Watching(store.Exactly(meshGateways)),
	AlsoWatch: func(r *route.Request) (topics []store.Topic) {
		for gateway := range servicesByGatewayKind.Find(r.State, string(MeshGatewayKind)) {
			topics = append(topics, ServiceTopic(gateway.Service))
		}
		return topics
	},
	Handle: func(r *route.Request) (any, error) {
		all := findInstances(r.State, servicesByGatewayKind, string(MeshGatewayKind))
		return route.Filter(r, slices.DeleteFunc(all, func(i Instance) bool { return !r.FilterRow(i.ReadNeeds()) }))
	},
}
