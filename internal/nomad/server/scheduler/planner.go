package scheduler

import (
	"cmp"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// maxPlacements bounds the placements of one plan, and so one Raft entry. The
// evaluation stays pending for the rest, unless the job is all_at_once.
const maxPlacements = 2000

// Why allocations are stopped, in Nomad's words.
const (
	reasonJobStopped  = "alloc not needed due to job being stopped"
	reasonNotNeeded   = "alloc not needed due to job update"
	reasonUpdating    = "alloc is being updated due to job update"
	reasonMigrating   = "alloc is being migrated"
	reasonRescheduled = "alloc was rescheduled because it failed"
)

// A planner makes the plan for one job.
type planner struct {
	*clusterView
	*plan
	spec       *api.Job // the version to reach; nil if the job is gone
	allocs     []*state.Alloc
	deployment *state.Deployment // of that version, in whatever status; or nil
	unlimited  bool              // maxPlacements does not apply
	truncated  bool              // maxPlacements cut the plan short

	placing     *state.Alloc // the allocation of the latest attempt
	placers     []*placer
	histograms  []*histogram
	destructive map[groupVersion]bool
	unplaceable map[groupVersion]bool // another version of the group may ask for less, and fit
	annotations map[string]*api.DesiredUpdates
	failures    map[string]*api.AllocationMetric
}

type groupVersion struct {
	specIndex uint64
	group     string
}

func newPlanner(view *clusterView, ref state.JobRef, spec *api.Job, eval api.Evaluation) *planner {
	j := cmp.Or(state.GetJob(view.state, ref), new(state.Job))
	return &planner{
		clusterView: view, plan: &plan{Job: ref, SpecIndex: j.SpecIndex, Plans: j.Plans, Eval: eval, Queued: map[string]int{}},
		spec: spec, allocs: slices.Collect(state.AllocsByJob.Find(view.state, ref.Key())),
		unplaceable: map[groupVersion]bool{},
		destructive: map[groupVersion]bool{}, annotations: map[string]*api.DesiredUpdates{}, failures: map[string]*api.AllocationMetric{},
	}
}

// decide makes the plan that brings a job's allocations in line with spec, and leaves the view as
// the plan would. If unlimited is set, the plan may have more than maxPlacements placements.
func decide(view *clusterView, ref state.JobRef, spec *api.Job, eval api.Evaluation, unlimited bool) *planner {
	p := newPlanner(view, ref, spec, eval)
	p.unlimited = unlimited || spec != nil && *spec.AllAtOnce
	wanted := spec != nil && !*spec.Stop && !spec.IsPeriodic() && !spec.IsParameterized()
	members := map[string][]*state.Alloc{}
	for _, a := range p.allocs {
		switch {
		case wanted && a.JobCreateIndex == *spec.CreateIndex && spec.LookupTaskGroup(a.Group) != nil:
			members[a.Group] = append(members[a.Group], a)
		case a.Active() && wanted:
			p.stopAlloc(a, reasonNotNeeded)
		case a.Active():
			p.stopAlloc(a, reasonJobStopped)
		}
	}
	if wanted {
		p.findDeployment()
		if jobspec.IsSystem(*spec.Type) {
			p.reconcileSystem(members)
		} else {
			p.reconcile(members)
		}
	}
	p.finishEval()
	return p
}

// findDeployment notes the deployment of the version that the plan is to reach, if it has one.
func (p *planner) findDeployment() {
	if d := state.LatestDeployment(p.state, p.Job); d != nil && d.JobSpecModifyIndex == *p.spec.JobModifyIndex {
		p.deployment = d
		p.DeploymentID = d.ID
		p.DeploymentStatus = d.Status
	}
}

// finishEval sets the status of the evaluation, and creates a blocked one for what could not be placed.
func (p *planner) finishEval() {
	e := &p.Eval
	e.SnapshotIndex = p.state.Index
	e.QueuedAllocations = p.Queued
	e.FailedTGAllocs = nil
	if p.deployment.Active() {
		e.DeploymentID = p.deployment.ID
	}
	if len(p.failures) > 0 {
		e.FailedTGAllocs = p.failures
	}
	waits := p.waits()
	switch {
	case p.truncated:
		e.Status = api.EvalStatusPending
	case waits && e.Status == api.EvalStatusBlocked: // it stays blocked
	case waits:
		e.Status = api.EvalStatusComplete
		e.BlockedEval = p.newID()
		p.NewEvals = append(p.NewEvals, api.Evaluation{
			ID: e.BlockedEval, Status: api.EvalStatusBlocked, StatusDescription: "created to place remaining allocations",
			TriggeredBy: state.TriggerQueuedAllocs, Priority: e.Priority, PreviousEval: e.ID, FailedTGAllocs: p.failures, SnapshotIndex: p.state.Index,
		})
	default:
		e.Status = api.EvalStatusComplete
	}
}

func (p *planner) updates(group string) *api.DesiredUpdates {
	if p.annotations[group] == nil {
		p.annotations[group] = new(api.DesiredUpdates)
	}
	return p.annotations[group]
}

// release is clusterView.release, and also keeps the histograms. a may be nil.
func (p *planner) release(a *state.Alloc) bool {
	held := p.clusterView.release(a)
	if held {
		for _, h := range p.histograms {
			h.add(p.clusterView, a, -1)
		}
	}
	return held
}

func (p *planner) occupy(a *state.Alloc) {
	p.clusterView.occupy(a)
	for _, h := range p.histograms {
		h.add(p.clusterView, a, +1)
	}
}

// stopAlloc stops an allocation that nothing replaces.
func (p *planner) stopAlloc(a *state.Alloc, reason string) {
	held := p.release(a)
	if held {
		p.updates(a.Group).Stop++
	}
	p.Stops = append(p.Stops, stop{ID: a.ID, Reason: reason})
}

// stopForMigration stops an allocation that was told to move, whether or not there is room for it elsewhere.
func (p *planner) stopForMigration(a *state.Alloc) {
	p.release(a)
	p.Stops = append(p.Stops, stop{ID: a.ID, Reason: reasonMigrating, Replace: true})
}

// current reports whether an allocation runs the version that the plan is to reach.
func (p *planner) current(a *state.Alloc) bool { return a.SpecIndex == *p.spec.JobModifyIndex }

// newAlloc returns an allocation of a version's group that has no node yet. Its predecessor is previous, which may be nil.
func (p *planner) newAlloc(spec *api.Job, group string, index int, previous *state.Alloc) *state.Alloc {
	a := &state.Alloc{
		ID: p.newID(), Job: p.Job, JobType: *spec.Type, Group: group, Index: index, EvalID: p.Eval.ID, Status: api.AllocClientStatusPending,
		JobVersion: *spec.Version, JobCreateIndex: *spec.CreateIndex, SpecIndex: *spec.JobModifyIndex, Oversubscribe: p.settings.MemoryOversubscriptionEnabled,
	}
	a.CSIVolumes = state.CSIUsesOf(spec.LookupTaskGroup(group), index)
	if p.current(a) {
		a.DeploymentID = p.deploymentFor(group)
	}
	if previous != nil {
		a.Previous = previous.ID
		if p.sameTasks(a, previous) {
			a.Reschedules = previous.Reschedules
		}
	}
	return a
}

// sameTasks reports whether a new allocation has the same tasks as its predecessor, and so inherits its record of failures.
func (p *planner) sameTasks(a, previous *state.Alloc) bool {
	return a.SpecIndex == previous.SpecIndex || p.current(a) && !p.tasksDiffer(previous)
}

// attempt calls find, which adds an allocation to the plan if a node has room. Meanwhile the
// resources of its predecessor, if any, count as free. On success the predecessor is stopped
// with reason, unless that is empty.
func (p *planner) attempt(a, previous *state.Alloc, reason string, find func() bool) bool {
	if !p.unlimited && len(p.Places) >= maxPlacements {
		p.truncated = true
		p.Queued[a.Group]++
		return false
	}
	p.placing = a
	released := false
	if !previous.Unknown() { // an unknown one is not stopped, and may still be using its resources
		released = p.release(previous)
	}
	found := find()
	if !found {
		p.Queued[a.Group]++
		if released {
			p.occupy(previous)
		}
		return false
	}
	if previous != nil && !previous.Stopped && reason != "" {
		p.Stops = append(p.Stops, stop{ID: previous.ID, Reason: reason})
	}
	return true
}
