package deploy

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/state"
)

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
