package alloc

import (
	"cmp"
	"net/http"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

func assignmentsRoute() route.Route {
	return route.Route{
		Pattern: "GET " + nodeapi.AllocationsPath, Doc: "Wait for a change to what this node is to run", For: route.Nodes,
		Watch:  func(r *route.Request) store.Topic { return state.AssignmentsTopic(r.AgentName()) },
		Handle: newPacer().listAssignments,
	}
}

func (p pacer) listAssignments(r *route.Request) (any, error) {
	since, err := r.Index()
	floor, badFloor := r.Uint("floor")
	if err := cmp.Or(err, badFloor); err != nil {
		return nil, err
	}
	switch {
	case since < r.State.Floor(): // a restore may have brought back older rows
		since = 0
	case since > r.State.Index || floor != 0 && floor != r.State.Floor(): // the query would wait for an index of lost data
		return nil, wire.Errorf(http.StatusPreconditionFailed, "the index is not of this state: ask again with none")
	}
	all := nodeapi.Assignments{Floor: r.State.Floor(), Level: r.State.Level, Specs: map[string]*api.Job{}}
	anyNew := false
	for a := range state.AllocsByNode.Find(r.State, r.AgentName()) {
		all.Known = append(all.Known, a.ID)
		if a.WantIndex <= since {
			continue
		}
		anyNew = anyNew || a.CreateIndex > since
		assignment, err := assignmentOf(r, a)
		if err != nil {
			return nil, err
		}
		all.Specs[assignment.SpecKey()] = assignment.Job
		assignment.Job = nil
		all.Changed = append(all.Changed, assignment)
	}
	if since > 0 && anyNew {
		all.Pause = p.pause(r.State, time.Now())
	}
	return all, nil
}

// assignmentOf returns an allocation as its node is sent it, with its job.
func assignmentOf(r *route.Request, a *state.Alloc) (*nodeapi.Assignment, error) {
	view := a.View(r.State)
	group := view.Job.LookupTaskGroup(a.Group)
	// The scheduler gives an old node no allocation that it cannot read, but a node may have been downgraded since.
	if a.Active() && r.SenderLevel() < store.MaxLevel {
		if err := r.CheckReadable(state.GroupFeatures(view.Job, group)); err != nil {
			return nil, err
		}
	}
	return &nodeapi.Assignment{
		Allocation: view, Index: a.Index, Load: a.Load, HealthPolicy: state.HealthPolicyOf(a, group), SpecIndex: a.SpecIndex,
		HostVolumes: a.HostVolumeUses(r.State), AwaitsVolumes: a.AwaitsVolumes, Disk: a.DiskOrder(),
	}, nil
}
