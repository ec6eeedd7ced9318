package ui

import "muster/internal/api/wire"

// bridgedRoutes lists the routes of each API that the pages use. The bridge passes on no other request,
// so no snapshot is taken and no agent is managed through the other API's port.
var bridgedRoutes = [...][]string{
	wire.Consul: {
		"GET /v1/catalog/datacenters", "GET /v1/muster/catalog/{list}", "GET /v1/catalog/node-services/{node...}", "GET /v1/health/",
		"GET /v1/discovery-chain/{service...}",
		"GET /v1/kv/", "PUT /v1/kv/", "DELETE /v1/kv/", "GET /v1/muster/keys/",
		"GET /v1/connect/intentions", "GET /v1/connect/intentions/{what}", "PUT /v1/connect/intentions/exact", "DELETE /v1/connect/intentions/exact",
		"PUT /v1/acl/policy",
		// Both APIs have these, but only Consul's reaches another datacenter.
		"GET /v1/status/leader", "GET /v1/operator/autopilot/health", "GET /v1/muster/doctor", "GET /v1/muster/decisions", "GET /v1/muster/decision/{id}",
	},
	wire.Nomad: {
		"GET /v1/muster/jobs", "GET /v1/muster/job/{job}", "PUT /v1/jobs", "PUT /v1/jobs/parse", "GET /v1/namespaces",
		"GET /v1/job/{job}", "DELETE /v1/job/{job}", "GET /v1/job/{job}/allocations", "GET /v1/job/{job}/deployments", "GET /v1/job/{job}/evaluations",
		"GET /v1/job/{job}/versions", "GET /v1/job/{job}/submission",
		"PUT /v1/job/{job}/plan", "PUT /v1/job/{job}/scale", "PUT /v1/job/{job}/revert", "PUT /v1/job/{job}/dispatch", "PUT /v1/job/{job}/periodic/force",
		"PUT /v1/deployment/promote/{id}", "PUT /v1/deployment/fail/{id}", "GET /v1/evaluation/{id}",
		"GET /v1/allocation/{id}", "GET /v1/allocation/{id}/services", "PUT /v1/allocation/{id}/stop", "PUT /v1/client/allocation/{id}/restart",
		"GET /v1/client/allocation/{id}/stats", "GET /v1/client/allocation/{id}/checks", "GET /v1/client/allocation/{id}/exec",
		"GET /v1/client/fs/logs/{id}", "GET /v1/client/fs/ls/{id}", "GET /v1/client/fs/stat/{id}", "GET /v1/client/fs/readat/{id}", "GET /v1/client/fs/cat/{id}",
		"GET /v1/nodes", "GET /v1/node/{id}", "GET /v1/node/{id}/allocations", "GET /v1/muster/node/{id}/totals", "GET /v1/muster/nodes/totals",
		"PUT /v1/node/{id}/drain", "PUT /v1/node/{id}/eligibility", "GET /v1/muster/node-drain-plan/{id}", "GET /v1/client/stats",
		"GET /v1/services", "GET /v1/service/{name}", "DELETE /v1/service/{name}/{id}",
		"GET /v1/vars", "GET /v1/var/", "PUT /v1/var/", "DELETE /v1/var/",
		"GET /v1/volumes", "GET /v1/volume/{type}/{id}", "DELETE /v1/volume/{type}/{id}", "DELETE /v1/volume/csi/{id}/delete",
	},
}

// sharedRoutes are bridged to either API.
var sharedRoutes = []string{
	"GET /v1/muster/search", "GET /v1/muster/why/",
	"GET /v1/muster/acl/", "PUT /v1/muster/acl/",
	"GET /v1/acl/tokens", "PUT /v1/acl/token", "GET /v1/acl/token/{id}", "PUT /v1/acl/token/{id}", "DELETE /v1/acl/token/{id}",
	"GET /v1/acl/roles", "PUT /v1/acl/role", "GET /v1/acl/role/{id}", "PUT /v1/acl/role/{id}", "DELETE /v1/acl/role/{id}",
	"GET /v1/acl/policies", "GET /v1/acl/policy/", "PUT /v1/acl/policy/{id}", "DELETE /v1/acl/policy/{id}",
}
