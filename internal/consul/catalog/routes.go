package catalog

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/store"
)

type api struct{ datacenter string }

// repeatable are the parameters that may be given several times. Each value narrows a list further.
var repeatable = []string{"tag", "node-meta"}

// Routes returns the catalog and health routes.
func Routes(datacenter string, central CentralConfig) []route.Route {
	a := api{datacenter}
	own := finder{ByName, central}
	mesh := finder{ForMesh, central}
	ingress := finder{ForIngress, central}
	writes := []acl.Permission{acl.NodeWrite, acl.ServiceWrite}
	reads := []acl.Permission{acl.NodeRead, acl.ServiceRead}
	service := func(r *route.Request) store.Topic { return ServiceTopic(r.PathValue("service")) }
	node := func(r *route.Request) store.Topic { return NodeTopic(r.PathValue("node")) }
	return slices.Concat(a.agentNodeRoutes(), summaryRoutes(), []route.Route{a.usageRoute(), meshGatewaysRoute, {
		Pattern: "PUT /v1/catalog/register", Doc: "Register a node, and on it an instance and checks",
		MayCheck: writes, MaxBody: maxRegistration, Handle: a.register,
	}, {
		Pattern: "PUT /v1/catalog/deregister", Doc: "Remove a node, an instance or a check",
		MayCheck: writes, Handle: a.deregister,
	}, {
		Pattern: "GET /v1/catalog/datacenters", Doc: "List the datacenters: this one, and then the others by distance",
		Public: "clients need a datacenter's name before they can ask anything else", Runs: route.OnAnyServer, Cache: route.CacheSimple,
		Handle: func(r *route.Request) (any, error) { return r.Datacenters(), nil },
	}, {
		Pattern: "GET /v1/catalog/services", Doc: "List service names with their tags",
		Filters: []acl.Permission{acl.ServiceRead}, MayCheck: []acl.Permission{acl.NodeRead},
		Watch: route.Watching(store.Exactly(allServices)), Repeats: repeatable, Shared: true, Cache: route.CacheSimple, Handle: listServices,
	}, {
		Pattern: "GET /v1/catalog/node/{node...}", Doc: "Read a node, with its instances by ID",
		Filters: reads, Watch: node, AlsoWatch: central.watch, Shared: true, Translate: translateNodeMap,
		Handle: func(r *route.Request) (any, error) { return readNode(r, central) },
	}, {
		Pattern: "GET /v1/catalog/node-services/{node...}", Doc: "Read a node, with its instances as a list",
		Filters: reads, Watch: node, AlsoWatch: central.watch, Shared: true, Translate: translateNodeList,
		Handle: func(r *route.Request) (any, error) { return nodeServices(r, central) },
	}, {
		Pattern: "GET /v1/health/node/{node...}", Doc: "List the checks on a node",
		Filters: reads, Watch: node, Shared: true, Handle: nodeChecks,
	}}, withNear([]route.Route{{
		Pattern: "GET /v1/catalog/nodes", Doc: "List nodes",
		Filters: []acl.Permission{acl.NodeRead}, Watch: route.Watching(Nodes.Topic()), Shared: true, Handle: listNodes, Translate: translateNodes,
	}, {
		Pattern: "GET /v1/catalog/service/{service...}", Doc: "List a service's instances",
		Filters: reads, Watch: service, AlsoWatch: central.watch, Shared: true, Batched: true, Cache: route.CacheRefreshed, Handle: own.serviceNodes,
		Translate: translateServiceNodes,
	}, {
		Pattern: "GET /v1/catalog/connect/{service...}", Doc: "List the instances that take a service's mesh traffic",
		Filters: reads, Watch: service, AlsoWatch: mesh.alsoWatch, Shared: true, Batched: true, Cache: route.CacheRefreshed, Handle: mesh.serviceNodes,
		Translate: translateServiceNodes,
	}, {
		Pattern: "GET /v1/health/service/{service...}", Doc: "List a service's instances with their nodes and checks",
		Filters: reads, Watch: service, AlsoWatch: central.watch, Shared: true, Batched: true, Cache: route.CacheRefreshed, Handle: own.health,
		Translate: translateInstances,
	}, {
		Pattern: "GET /v1/health/connect/{service...}", Doc: "List the instances that take a service's mesh traffic, with their nodes and checks",
		Needs:   []acl.Need{acl.ServiceRead.On("{service}")},
		Filters: reads, Watch: service, AlsoWatch: mesh.alsoWatch, Shared: true, Batched: true, Cache: route.CacheRefreshed, Handle: mesh.health,
		Translate: translateInstances,
	}, {
		Pattern: "GET /v1/health/ingress/{service...}", Doc: "List the ingress gateways that let callers reach a service, with their nodes and checks",
		Needs:   []acl.Need{acl.ServiceRead.On("{service}")},
		Filters: reads, Watch: service, AlsoWatch: ingress.alsoWatch, Shared: true, Batched: true, Cache: route.CacheRefreshed, Handle: ingress.health,
		Translate: translateInstances,
	}, {
		Pattern: "GET /v1/health/checks/{service...}", Doc: "List a service's checks",
		Filters: reads, Watch: service, Shared: true, Batched: true, Handle: own.checks,
	}, {
		Pattern: "GET /v1/health/state/{state...}", Doc: "List the checks in a state, or in `any`",
		Filters: reads, Watch: route.Watching(store.Exactly(allChecks)), Shared: true, Handle: checksInState,
	}}))
}
