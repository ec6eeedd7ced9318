package agent

import "muster/internal/nomad/nodeapi"

// consulTimer returns the name under which Consul times what a route does on the server, or "".
func consulTimer(pattern string) string {
	switch pattern {
	case "PUT /v1/kv/{key...}", "DELETE /v1/kv/{key...}", "DELETE /v1/kv/{key...}?recurse":
		return "consul.kvs.apply"
	case "PUT /v1/txn":
		return "consul.txn.apply"
	case "PUT /v1/catalog/register":
		return "consul.catalog.register"
	case "PUT /v1/catalog/deregister":
		return "consul.catalog.deregister"
	case "PUT /v1/session/create", "PUT /v1/session/destroy/{id...}":
		return "consul.session.apply"
	case "PUT /v1/session/renew/{id...}":
		return "consul.session.renew"
	case "POST /v1/query", "PUT /v1/query/{id}", "DELETE /v1/query/{id}":
		return "consul.prepared-query.apply"
	case "GET /v1/query/{name}/execute":
		return "consul.prepared-query.execute"
	case "GET /v1/query/{name}/explain":
		return "consul.prepared-query.explain"
	case "PUT /v1/acl/token", "PUT /v1/acl/token/{id}":
		return "consul.acl.token.upsert"
	case "DELETE /v1/acl/token/{id}":
		return "consul.acl.token.delete"
	case "PUT /v1/acl/policy", "PUT /v1/acl/policy/{id}":
		return "consul.acl.policy.upsert"
	case "DELETE /v1/acl/policy/{id}":
		return "consul.acl.policy.delete"
	case "POST /v1/acl/login":
		return "consul.acl.login"
	case "POST /v1/acl/logout":
		return "consul.acl.logout"
	}
	return ""
}

// nomadTimer is consulTimer for the Nomad API.
func nomadTimer(pattern string) string {
	switch pattern {
	case "PUT /v1/jobs", "PUT /v1/job/{job}":
		return "nomad.nomad.job.register"
	case "DELETE /v1/job/{job}":
		return "nomad.nomad.job.deregister"
	case "PUT /v1/job/{job}/dispatch":
		return "nomad.nomad.job.dispatch"
	case "PUT /v1/job/{job}/evaluate":
		return "nomad.nomad.job.evaluate"
	case "PUT /v1/job/{job}/plan":
		return "nomad.nomad.job.plan"
	case "PUT /v1/job/{job}/revert":
		return "nomad.nomad.job.revert"
	case "PUT /v1/job/{job}/scale":
		return "nomad.nomad.job.scale"
	case "GET /v1/jobs":
		return "nomad.nomad.job.list"
	case "GET /v1/job/{job}":
		return "nomad.nomad.job.get_job"
	case "GET /v1/job/{job}/allocations":
		return "nomad.nomad.job.allocations"
	case "PUT /v1/allocation/{id}/stop":
		return "nomad.nomad.alloc.stop"
	case "PUT /v1/node/{id}/drain":
		return "nomad.nomad.client.update_drain"
	case "PUT /v1/node/{id}/eligibility":
		return "nomad.nomad.client.update_eligibility"
	case "PUT " + nodeapi.RegistrationPath:
		return "nomad.nomad.client.register"
	case "PUT " + nodeapi.HeartbeatPath:
		return "nomad.nomad.client.update_status"
	}
	return ""
}
