// Package job serves jobs and evaluations: it checks and authorizes what is submitted, and
// launches periodic jobs when they are due. The tables and commands are in package state.
package job

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/auth/login"
	"muster/internal/cluster"
	"muster/internal/lib/hcltree"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// Settings are the operator's bounds on jobs.
type Settings struct {
	jobspec.Limits
	// MaxSourceSize is the longest source of a job that is kept.
	MaxSourceSize hcltree.ByteSize `key:"job_max_source_size" json:"JobMaxSourceSize"`
	// TrackedVersions is the length of a job's history, besides the tagged versions.
	TrackedVersions int `key:"job_tracked_versions" json:"JobTrackedVersions"`
}

// DefaultSettings are Nomad's.
var DefaultSettings = Settings{Limits: jobspec.DefaultLimits, MaxSourceSize: 1_000_000, TrackedVersions: 6}

// A Service takes jobs in.
type Service struct {
	Server *cluster.Server // nil on a client agent
	Region string
	Settings
	Identity *identity.Service
	Logins   *login.Service // nil records no submitters
}

// ReadNeeds is what a route needs to read the job that it names.
var ReadNeeds = []acl.Need{acl.ReadJob.On(route.Namespace)}

// RefInPath returns the job of a route with the wildcard {job}.
func RefInPath(r *route.Request) state.JobRef { return state.JobRef{r.Namespace(), r.PathValue("job")} }

// Watch is the Route.Watch of that job.
func Watch(r *route.Request) store.Topic { return RefInPath(r).Topic() }

// PageKey orders a list by age.
func PageKey(createIndex uint64, id string) string { return fmt.Sprintf("%020d.%s", createIndex, id) }

// Routes returns the routes for jobs and evaluations.
func (svc *Service) Routes() []route.Route {
	dispatching := []acl.Need{acl.DispatchJob.On(route.Namespace)}
	all := route.Watching(state.Jobs.Topic())
	listing := []acl.Permission{acl.ListJobs}
	changing := func(narrower acl.Access, pattern, doc string, handle func(*route.Request) (any, error)) route.Route {
		return authz.AnyOf(authz.SubmitJobOr(narrower), route.Route{Pattern: pattern, Doc: doc, Handle: handle})
	}
	const register = "Create or update a job; submit-job or register-job will do, with the rights to its volumes and Consul services"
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
			Pattern: "PUT /v1/jobs/parse", Doc: "Turn a job file into JSON", Runs: route.OnAgent, MaxBody: MaxBody, Memory: jobspec.MaxWork, Handle: parse,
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

func read(r *route.Request, j *state.Job) any {
	r.SetIndex(max(j.ModifyIndex, r.State.Floor()))
	return j.View(r.State)
}

func readSummary(r *route.Request, j *state.Job) any {
	r.SetIndex(max(j.SummaryIndex, r.State.Floor()))
	return j.SummaryView()
}

func withJob(view func(*route.Request, *state.Job) any) func(*route.Request) (any, error) {
	return func(r *route.Request) (any, error) {
		if j := state.GetJob(r.State, RefInPath(r)); j != nil {
			return view(r, j), nil
		}
		return nil, state.ErrJobNotFound
	}
}

func list(r *route.Request, inPool string) (any, error) {
	scope, err := authz.ListScope(r, acl.ListJobs)
	if err != nil {
		return nil, err
	}
	meta, badMeta := r.Bool("meta")
	matches, badFilter := route.Matcher[*api.Job](r)
	if err := cmp.Or(badMeta, badFilter); err != nil {
		return nil, err
	}
	var rows []*state.Job
	prefix := r.Query.Get("prefix")
	for j := range state.Jobs.Scan(r.State, scope.Prefix(prefix)) {
		if scope.Includes(j.Namespace) && strings.HasPrefix(j.ID, prefix) && state.PoolCovers(inPool, j.NodePool) && matches(filterView(r, j)) {
			rows = append(rows, j)
		}
	}
	rows, err = route.Page(r, rows, func(j *state.Job) string {
		return j.Namespace + "." + strings.ReplaceAll(url.PathEscape(j.ID), "%2F", "/")
	})
	stubs := make([]*jobStub, len(rows))
	for i, j := range rows {
		spec := j.Current(r.State).Spec
		stubs[i] = &jobStub{NodePool: j.NodePool, JobListStub: api.JobListStub{
			ID: j.ID, ParentID: j.ParentID, Name: *spec.Name, Namespace: j.Namespace, Datacenters: spec.Datacenters, Type: j.Type, Priority: *spec.Priority,
			Periodic: j.Periodic, ParameterizedJob: j.Parameterized, Stop: j.Stopped, Status: j.Status, JobSummary: j.SummaryView(),
			CreateIndex: j.CreateIndex, ModifyIndex: j.ModifyIndex, JobModifyIndex: j.SpecIndex, SubmitTime: *spec.SubmitTime,
		}}
		if meta {
			stubs[i].Meta = spec.Meta
		}
	}
	return stubs, err
}

type jobStub struct {
	api.JobListStub
	NodePool string
}

// filterView is what ?filter may look at. A token that may only list jobs must not
// spell out their groups through it, so for that token they are left out.
func filterView(r *route.Request, j *state.Job) *api.Job {
	view := j.View(r.State)
	if !r.Caller.Authorizer.Allows(acl.ReadJob.On(j.Namespace)) {
		view.TaskGroups = nil
		view.Payload = nil
		view.Constraints = nil
		view.Affinities = nil
		view.Spreads = nil
	}
	return view
}

func listActions(r *route.Request, j *state.Job) any {
	type action struct {
		*api.Action
		TaskName, TaskGroupName string
	}
	actions := []action{}
	for _, group := range j.Current(r.State).Spec.TaskGroups {
		for _, task := range group.Tasks {
			for _, a := range task.Actions {
				actions = append(actions, action{a, task.Name, *group.Name})
			}
		}
	}
	return actions
}
