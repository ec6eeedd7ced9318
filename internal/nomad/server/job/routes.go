package job

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// ReadNeeds is what a route needs to read the job that it names.
var ReadNeeds = []acl.Need{acl.ReadJob.On(route.Namespace)}

// RefInPath returns the job of a route with the wildcard {job}.
func RefInPath(r *route.Request) state.JobRef {
	return state.JobRef{Namespace: r.Namespace(), ID: r.PathValue("job")}
}

// Watch is the Route.Watch of a route with the wildcard {job}.
func Watch(r *route.Request) store.Topic { return RefInPath(r).Topic() }

// Routes returns the routes for jobs and evaluations.
func (svc *Service) Routes() []route.Route {
	dispatching := []acl.Need{acl.DispatchJob.On(route.Namespace)}
	all := route.Watching(state.Jobs.Topic())
	listing := []acl.Permission{acl.ListJobs}
	changing := func(narrower acl.Access, pattern, doc string, handle func(*route.Request) (any, error)) route.Route {
		return authz.AnyOf(authz.SubmitJobOr(narrower), route.Route{Pattern: pattern, Doc: doc, Handle: handle})
	}
	const register = "Create or update a job (`?new_version` deploys an unchanged one again); submit-job or register-job will do, with the rights to its volumes and Consul services"
	return slices.Concat(evalRoutes, []route.Route{
		{
			Pattern: "GET /v1/jobs", Doc: "List jobs (`?prefix`, `?meta`)", Filters: listing, Watch: all,
			Handle: func(r *route.Request) (any, error) { return list(r, api.NodePoolAll) },
		},
		{
			Pattern: "GET /v1/node/pool/{name}/jobs", Doc: "List the jobs of a node pool", Needs: []acl.Need{acl.NodePoolRead.On("{name}")}, Filters: listing, Watch: all,
			Handle: func(r *route.Request) (any, error) { return list(r, r.PathValue("name")) },
		},
		{Pattern: "PUT /v1/jobs", Doc: register, Checks: registerPermissions, MayCheck: RunPermissions, MaxBody: MaxBody, Handle: svc.register},
		{Pattern: "PUT /v1/job/{job}", Doc: register, Checks: registerPermissions, MayCheck: RunPermissions, MaxBody: MaxBody, Handle: svc.register},
		{Pattern: "PUT /v1/validate/job", Doc: "Check a job", Checks: readJob, MaxBody: MaxBody, Handle: svc.validate},
		authz.AnyOf([]acl.Permission{acl.ParseJob, acl.SubmitJob}, route.Route{
			Pattern: "PUT /v1/jobs/parse", Doc: "Turn a job file into JSON, with `Variables` as a file and `VariableFlags` as `-var` gives them", Runs: route.OnAgent, MaxBody: MaxBody, Memory: jobspec.MaxWork, Handle: parse,
		}),
		{Pattern: "GET /v1/job/{job}", Doc: "Read a job", Needs: ReadNeeds, Watch: Watch, Handle: withJob(read)},
		{Pattern: "GET /v1/job/{job}/summary", Doc: "Count a job's allocations and children", Needs: ReadNeeds, Watch: Watch, Handle: withJob(readSummary)},
		{Pattern: "GET /v1/job/{job}/actions", Doc: "List the actions of a job's tasks", Needs: ReadNeeds, Watch: Watch, Handle: withJob(listActions)},
		{Pattern: "GET /v1/job/{job}/versions", Doc: "List a job's versions (`?diffs`, `?diff_tag`, `?diff_version`)", Needs: ReadNeeds, Watch: Watch, Handle: listVersions},
		{Pattern: "GET /v1/job/{job}/submission", Doc: "Read the source of a `?version`", Needs: ReadNeeds, Watch: Watch, Handle: readSubmission},
		{
			Pattern: "DELETE /v1/job/{job}", Doc: "Stop a job (`?no_shutdown_delay`, `?eval_priority`); any one permission will do, but not deregister-job for `?purge`",
			Checks: authz.SubmitJobOr("deregister-job", "purge-job"), Handle: svc.deregister,
		},
		changing("evaluate-job", "PUT /v1/job/{job}/evaluate", "Have the scheduler look at a job again", evaluateJob),
		{
			Pattern: "PUT /v1/job/{job}/revert", Doc: "Bring an old version back as a new one; submit-job or revert-job will do, with the rights to its volumes and Consul services",
			Checks: revertPermissions, MayCheck: RunPermissions, Filters: readJob, Handle: svc.revert,
		},
		changing("stable-job", "PUT /v1/job/{job}/stable", "Mark a version as stable, or not", svc.markStable),
		changing("tag-job-version", "PUT /v1/job/{job}/versions/{tag}/tag", "Tag a version, which keeps it", tagVersion),
		changing("tag-job-version", "DELETE /v1/job/{job}/versions/{tag}/tag", "Remove a tag", untagVersion),
		{Pattern: "PUT /v1/job/{job}/dispatch", Doc: "Launch a parameterized job (`?idempotency_token`)", Needs: dispatching, Handle: svc.dispatch},
		{Pattern: "PUT /v1/job/{job}/dispatch/payload", Doc: "Launch a parameterized job, with the body as its payload", Needs: dispatching, Handle: svc.dispatchPayload},
		authz.AnyOf(append([]acl.Permission{acl.DispatchJob}, authz.SubmitJobOr("force-periodic-job")...), route.Route{
			Pattern: "PUT /v1/job/{job}/periodic/force", Doc: "Launch a periodic job now", Handle: forceLaunch,
		}),
		authz.AnyOf([]acl.Permission{acl.ScaleJob, acl.SubmitJob}, route.Route{
			Pattern: "PUT /v1/job/{job}/scale", Doc: "Change a group's count, or record a scaling event", MaxBody: maxScalingBody, Handle: svc.scale,
		}),
		{
			Pattern: "GET /v1/scaling/policies", Doc: "List scaling policies (`?job`, `?type`); list-jobs with read-job will do too", MayCheck: listing,
			Filters: []acl.Permission{acl.ListScalingPolicies, acl.ReadJob}, Watch: all, Handle: listPolicies,
		},
		{
			Pattern: "GET /v1/scaling/policy/{id}", Doc: "Read a scaling policy; any one permission will do", Checks: []acl.Permission{acl.ReadScalingPolicy, acl.ReadJob},
			Filters: readJob, Watch: all, Handle: readPolicy,
		},
	})
}
