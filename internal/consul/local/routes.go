package local

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
)

// Routes returns the routes of the agent's own services and checks.
func (r *Registry) Routes() []route.Route {
	var (
		reads        = []acl.Permission{acl.NodeRead, acl.ServiceRead}
		writes       = []acl.Permission{acl.NodeWrite, acl.ServiceWrite}
		registering  = []acl.Permission{acl.NodeWrite, acl.ServiceWrite, acl.ServiceRead}
		nodeRead     = []acl.Permission{acl.NodeRead}
		serviceRead  = []acl.Permission{acl.ServiceRead}
		serviceWrite = []acl.Permission{acl.ServiceWrite}
	)
	routes := []route.Route{{
		Pattern: "GET /v1/agent/services", Doc: "List this agent's services",
		Filters: serviceRead, Handle: r.listServices,
	}, {
		Pattern: "GET /v1/agent/service/{id...}", Doc: "Read one of this agent's services; ?hash waits for a change",
		Checks: serviceRead, Handle: r.readService,
	}, {
		Pattern: "PUT /v1/agent/service/register", Doc: "Register a service and its checks with this agent",
		Checks: serviceWrite, MayCheck: []acl.Permission{acl.ServiceRead, acl.NodeWrite}, Handle: r.registerService,
	}, {
		Pattern: "PUT /v1/agent/service/deregister/{id...}", Doc: "Remove a service and its checks from this agent",
		Checks: serviceWrite, Handle: r.deregisterService,
	}, {
		Pattern: "PUT /v1/agent/service/maintenance/{id...}", Doc: "Take a service out of rotation, or put it back",
		Checks: serviceWrite, Handle: r.maintainService,
	}, {
		Pattern: "PUT /v1/agent/maintenance", Doc: "Take this node out of rotation, or put it back",
		Needs: []acl.Need{acl.NodeWrite.On(route.AgentName)}, Handle: r.maintainNode,
	}, {
		Pattern: "GET /v1/agent/checks", Doc: "List this agent's checks",
		Filters: reads, Handle: r.listChecks,
	}, {
		Pattern: "PUT /v1/agent/check/register", Doc: "Register a check with this agent",
		MayCheck: registering, Handle: r.registerCheck,
	}, {
		Pattern: "PUT /v1/agent/check/deregister/{id...}", Doc: "Remove a check from this agent",
		MayCheck: writes, Handle: r.deregisterCheck,
	}, {
		Pattern: "PUT /v1/agent/check/pass/{id...}", Doc: "Mark a TTL check as passing",
		MayCheck: writes, Handle: r.markCheck(catalog.Passing),
	}, {
		Pattern: "PUT /v1/agent/check/warn/{id...}", Doc: "Mark a TTL check as warning",
		MayCheck: writes, Handle: r.markCheck(catalog.Warning),
	}, {
		Pattern: "PUT /v1/agent/check/fail/{id...}", Doc: "Mark a TTL check as critical",
		MayCheck: writes, Handle: r.markCheck(catalog.Critical),
	}, {
		Pattern: "PUT /v1/agent/check/update/{id...}", Doc: "Set the status and output of a TTL check",
		MayCheck: writes, Handle: r.updateCheck,
	}, {
		Pattern: "GET /v1/agent/health/service/name/{name...}", Doc: "Report the health of a service's instances on this agent",
		Checks: serviceRead, Filters: nodeRead, Handle: r.healthByName,
	}, {
		Pattern: "GET /v1/agent/health/service/id/{id...}", Doc: "Report the health of one instance on this agent",
		Checks: serviceRead, Filters: nodeRead, Handle: r.healthByID,
	}, {
		Pattern: "GET /v1/muster/agent/sync", Doc: "Show whether each of this agent's entries is in the catalog, and if not, why",
		Filters: reads, Handle: r.listSyncStates,
	}}
	for i := range routes {
		routes[i].Runs = route.OnAgent
	}
	return routes
}

// findService returns the service that the request names, if the caller holds permission on it.
func (e *entries) findService(req *route.Request, permission acl.Permission) (*serviceEntry, error) {
	id := req.PathValue("id")
	if id == "" {
		return nil, wire.BadRequest("Missing service ID")
	}
	s := e.services[id]
	if s == nil {
		return nil, wire.NotFound("Unknown service ID %.200q. Ensure that the service ID is passed, not the service name.", id)
	}
	return s, req.Require(s.Row.Need(permission))
}

// findCheck returns the check that the request names, if the caller may write it.
func (r *Registry) findCheck(req *route.Request) (*checkEntry, error) {
	id := req.PathValue("id")
	if id == "" {
		return nil, wire.BadRequest("Missing check ID")
	}
	chk := r.checks[id]
	if chk == nil {
		return nil, wire.NotFound("Unknown check ID %.200q. Ensure that the check ID is passed, not the check name.", id)
	}
	return chk, req.Require(r.ownerNeed(acl.Write, chk.ServiceID))
}

// ownerNeed returns the need for access to one of the agent's services or, with no ID, to its node.
func (r *Registry) ownerNeed(access acl.Access, serviceID string) acl.Need {
	if serviceID == "" {
		return acl.Node.To(access).On(r.config.NodeName)
	}
	return r.services[serviceID].Row.Need(acl.Service.To(access))
}
