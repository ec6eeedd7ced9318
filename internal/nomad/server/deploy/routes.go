// Package deploy serves deployments, and fails those that pass their progress deadline.
// The table, commands and hooks are in package state.
package deploy

import (
	"cmp"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/alloc"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/state"
)

// Routes returns the routes for deployments, and a job's scaling status.
func Routes(jobs *job.Service) []route.Route {
	readJob := []acl.Permission{acl.ReadJob}
	all := route.Watching(state.Deployments.Topic())
	return []route.Route{
		{Pattern: "GET /v1/deployments", Doc: "List deployments (`?prefix`)", Filters: readJob, Watch: all, FromZero: true, Handle: list},
		{Pattern: "GET /v1/deployment/{id}", Doc: "Read a deployment", Filters: readJob, Watch: all, Handle: read},
		{
			Pattern: "GET /v1/deployment/allocations/{id}", Doc: "List a deployment's allocations",
			Filters: readJob, Watch: route.Watching(state.Allocs.Topic()), Handle: listAllocs,
		},
		{Pattern: "GET /v1/job/{job}/deployments", Doc: "List a job's deployments (`?all`)", Needs: job.ReadNeeds, Watch: job.Watch, Handle: listOfJob},
		{Pattern: "GET /v1/job/{job}/deployment", Doc: "Read a job's latest deployment, or null", Needs: job.ReadNeeds, Watch: job.Watch, Handle: readLatest},
		authz.AnyOf([]acl.Permission{acl.ReadJobScaling, acl.ReadJob}, route.Route{
			Pattern: "GET /v1/job/{job}/scale", Doc: "Count each group's allocations, with its scaling events", Watch: job.Watch, Handle: scaleStatus,
		}),
		updateRoute(jobs, "fail", "fail-deployment", "Fail a deployment", parseFail),
		updateRoute(jobs, "pause", "pause-deployment", "Pause or resume a deployment", parsePause),
		updateRoute(jobs, "promote", "promote-deployment", "Promote a deployment's canaries", parsePromote),
		updateRoute(jobs, "allocation-health", "set-alloc-health-deployment", "Set the health of a deployment's allocations", parseHealth),
	}
}

func requireDeployment(r *route.Request, permissions ...acl.Permission) (*state.Deployment, error) {
	d := state.Deployments.Get(r.State, r.PathValue("id"))
	return d, authz.RequireForRow(r, "deployment", cmp.Or(d, new(state.Deployment)).Namespace, permissions...)
}

func read(r *route.Request) (any, error) {
	d, err := requireDeployment(r, acl.ReadJob)
	if err == nil {
		r.SetIndex(max(d.ModifyIndex, r.State.Floor()))
	}
	return d, err
}

var deploymentList = job.AgeList[state.Deployment]{
	Table: state.Deployments, ByAge: state.DeploymentsByAge, Place: func(d *state.Deployment) (string, uint64) { return d.Namespace, d.CreateIndex },
}

func list(r *route.Request) (any, error) {
	scope, err := authz.ListScope(r, acl.ReadJob)
	if err != nil {
		return nil, err
	}
	matches, err := route.Matcher[*state.Deployment](r)
	if err != nil {
		return nil, err
	}
	return deploymentList.Page(r, scope, matches)
}

func listAllocs(r *route.Request) (any, error) {
	d, err := requireDeployment(r, acl.ReadJob)
	if err != nil {
		return nil, err
	}
	return alloc.Stubs(state.AllocsByJob.Find(r.State, d.Job().Key()), func(a *state.Alloc) bool { return a.DeploymentID == d.ID }), nil
}

// ofJob returns the named job's deployments, newest first. Unless all is set, those of a purged job with its ID are left out.
func ofJob(r *route.Request, all bool) []*state.Deployment {
	j := state.GetJob(r.State, job.RefInPath(r))
	rows := slices.DeleteFunc(slices.Collect(state.DeploymentsByJob.Find(r.State, job.RefInPath(r).Key())), func(d *state.Deployment) bool {
		return !all && j != nil && d.JobCreateIndex != j.CreateIndex
	})
	slices.SortFunc(rows, func(a, b *state.Deployment) int { return cmp.Compare(b.CreateIndex, a.CreateIndex) })
	return rows
}

func listOfJob(r *route.Request) (any, error) {
	all, err := r.Bool("all")
	if err != nil {
		return nil, err
	}
	return route.Filter(r, ofJob(r, all))
}

func readLatest(r *route.Request) (any, error) {
	if rows := ofJob(r, false); len(rows) > 0 {
		return rows[0], nil
	}
	return route.Null, nil
}
