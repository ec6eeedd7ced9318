// Package deploy serves deployments, and fails those that pass their progress deadline.
// The table, commands and hooks are in package state.
package deploy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/alloc"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/state"
)

// Routes returns the routes for deployments, and a job's scaling status.
func Routes(jobs *job.Service) []route.Route {
	readJob := []acl.Permission{acl.ReadJob}
	all := route.Watching(state.Deployments.Topic())
	steering := func(name string, narrower acl.Access, doc string, read func(updateBody) (state.DeploymentUpdate, error)) route.Route {
		return route.Route{
			Pattern: "PUT /v1/deployment/" + name + "/{id}", Doc: doc + "; either of the checks will do", Checks: authz.SubmitJobOr(narrower), Filters: readJob,
			Handle: func(r *route.Request) (any, error) {
				d, err := requireDeployment(r, authz.SubmitJobOr(narrower)...)
				if err != nil {
					return nil, err
				}
				var body updateBody
				if err := r.DecodeOptional(&body); err != nil {
					return nil, err
				}
				if body.DeploymentID != "" && body.DeploymentID != d.ID {
					return nil, wire.BadRequest("Deployment ID does not match request path")
				}
				o, err := read(body)
				o.ID = d.ID
				if err != nil {
					return nil, err
				}
				if err := checkOverride(r, jobs, d, o.Healthy); err != nil {
					return nil, err
				}
				return state.UpdateDeployment.Run(r.Context(), r, o)
			},
		}
	}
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
		steering("fail", "fail-deployment", "Fail a deployment", func(updateBody) (state.DeploymentUpdate, error) {
			return state.DeploymentUpdate{Action: state.ActionFail}, nil
		}),
		steering("pause", "pause-deployment", "Pause or resume a deployment", func(b updateBody) (state.DeploymentUpdate, error) {
			if b.Pause {
				return state.DeploymentUpdate{Action: state.ActionPause}, nil
			}
			return state.DeploymentUpdate{Action: state.ActionResume}, nil
		}),
		steering("promote", "promote-deployment", "Promote a deployment's canaries", func(b updateBody) (state.DeploymentUpdate, error) {
			if b.All {
				b.Groups = nil
			} else if len(b.Groups) == 0 {
				return state.DeploymentUpdate{}, wire.BadRequest("must specify All or the Groups to promote")
			}
			return state.DeploymentUpdate{Action: state.ActionPromote, Groups: b.Groups}, nil
		}),
		steering("allocation-health", "set-alloc-health-deployment", "Set the health of a deployment's allocations", func(b updateBody) (state.DeploymentUpdate, error) {
			if len(b.HealthyAllocationIDs)+len(b.UnhealthyAllocationIDs) == 0 {
				return state.DeploymentUpdate{}, wire.BadRequest("must specify at least one healthy or unhealthy allocation")
			}
			return state.DeploymentUpdate{Action: state.ActionSetHealth, Healthy: b.HealthyAllocationIDs, Unhealthy: b.UnhealthyAllocationIDs}, nil
		}),
	}
}

// checkOverride treats calling allocations healthy as marking their version stable, which it can lead to.
// A group with health_check = "manual" is exempt: its submitter has left the verdict to whoever may give one.
func checkOverride(r *route.Request, jobs *job.Service, d *state.Deployment, healthy []string) error {
	for _, id := range healthy {
		a := state.Allocs.Get(r.State, id)
		if a == nil || a.DeploymentID != d.ID {
			return state.NotInDeployment(id)
		}
		spec := a.Spec(r.State)
		update := spec.LookupTaskGroup(a.Group).Update
		if manual := update != nil && *cmp.Or(update.HealthCheck, new(string)) == "manual"; !manual {
			return jobs.CheckRevertTarget(r, spec)
		}
	}
	return nil
}

type updateBody struct {
	DeploymentID                                         string
	Pause, All                                           bool
	Groups, HealthyAllocationIDs, UnhealthyAllocationIDs []string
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

func list(r *route.Request) (any, error) {
	scope, err := authz.ListScope(r, acl.ReadJob)
	if err != nil {
		return nil, err
	}
	prefix := strings.ToLower(r.Query.Get("prefix"))
	rows := slices.DeleteFunc(slices.Collect(state.Deployments.Scan(r.State, scope.IDPrefix(prefix))), func(d *state.Deployment) bool {
		return !scope.Includes(d.Namespace) || !strings.HasPrefix(d.ID, prefix)
	})
	return route.FilteredPage(r, rows, func(d *state.Deployment) string { return job.PageKey(d.CreateIndex, d.ID) })
}

func listAllocs(r *route.Request) (any, error) {
	d, err := requireDeployment(r, acl.ReadJob)
	if err != nil {
		return nil, err
	}
	return alloc.Stubs(state.AllocsByJob.Find(r.State, d.Job().Key()), func(a *state.Alloc) bool { return a.DeploymentID == d.ID }), nil
}

// ofJob returns the named job's deployments, newest first. Unless all, those of a purged job with its ID are left out.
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

func scaleStatus(r *route.Request) (any, error) {
	ref := job.RefInPath(r)
	j := state.GetJob(r.State, ref)
	if j == nil {
		return nil, wire.NotFound("job not found")
	}
	groups := map[string]api.TaskGroupScaleStatus{}
	for _, group := range j.Current(r.State).Spec.TaskGroups {
		groups[*group.Name] = api.TaskGroupScaleStatus{Desired: *group.Count, Events: state.ScalingEvents(r.State, ref, *group.Name)}
	}
	for a := range state.AllocsByJob.Find(r.State, ref.Key()) {
		status, known := groups[a.Group]
		if !known || !a.Active() {
			continue
		}
		status.Placed++
		if a.Status == api.AllocClientStatusRunning {
			status.Running++
		}
		if a.Healthy() {
			status.Healthy++
		} else if a.Health != nil {
			status.Unhealthy++
		}
		groups[a.Group] = status
	}
	return api.JobScaleStatusResponse{
		JobID: j.ID, Namespace: j.Namespace, JobCreateIndex: j.CreateIndex, JobModifyIndex: j.SpecIndex, JobStopped: j.Stopped, TaskGroups: groups,
	}, nil
}
