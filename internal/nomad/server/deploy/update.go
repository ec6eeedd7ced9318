package deploy

import (
	"cmp"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/state"
)

// updateBody holds the fields of the bodies of all the routes that update a deployment.
type updateBody struct {
	DeploymentID                                         string
	Pause, All                                           bool
	Groups, HealthyAllocationIDs, UnhealthyAllocationIDs []string
}

// updateRoute returns a route that updates a deployment, for callers with submit-job or the narrower capability.
func updateRoute(jobs *job.Service, name string, narrower acl.Access, doc string, parse func(updateBody) (state.DeploymentUpdate, error)) route.Route {
	permissions := authz.SubmitJobOr(narrower)
	return route.Route{
		Pattern: "PUT /v1/deployment/" + name + "/{id}", Doc: doc + "; either of the checks will do", Checks: permissions, Filters: []acl.Permission{acl.ReadJob},
		Handle: func(r *route.Request) (any, error) {
			d, err := requireDeployment(r, permissions...)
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
			update, err := parse(body)
			if err != nil {
				return nil, err
			}
			update.ID = d.ID
			if err := checkOverride(r, jobs, d, update.Healthy); err != nil {
				return nil, err
			}
			return state.UpdateDeployment.Run(r.Context(), r, update)
		},
	}
}

func parseFail(updateBody) (state.DeploymentUpdate, error) {
	return state.DeploymentUpdate{Action: state.ActionFail}, nil
}

func parsePause(b updateBody) (state.DeploymentUpdate, error) {
	if b.Pause {
		return state.DeploymentUpdate{Action: state.ActionPause}, nil
	}
	return state.DeploymentUpdate{Action: state.ActionResume}, nil
}

func parsePromote(b updateBody) (state.DeploymentUpdate, error) {
	if b.All {
		b.Groups = nil
	} else if len(b.Groups) == 0 {
		return state.DeploymentUpdate{}, wire.BadRequest("must specify All or the Groups to promote")
	}
	return state.DeploymentUpdate{Action: state.ActionPromote, Groups: b.Groups}, nil
}

func parseHealth(b updateBody) (state.DeploymentUpdate, error) {
	if len(b.HealthyAllocationIDs)+len(b.UnhealthyAllocationIDs) == 0 {
		return state.DeploymentUpdate{}, wire.BadRequest("must specify at least one healthy or unhealthy allocation")
	}
	return state.DeploymentUpdate{Action: state.ActionSetHealth, Healthy: b.HealthyAllocationIDs, Unhealthy: b.UnhealthyAllocationIDs}, nil
}

// checkOverride checks marking allocations healthy by hand like marking their version stable, which it can lead to.
// A group with health_check = "manual" is exempt: its submitter has left their health to whoever may set it.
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
