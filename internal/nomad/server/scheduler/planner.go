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
	unlimited  bool              // maxPlaces does not apply
	truncated  bool              // maxPlaces cut the plan short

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

// decide plans what eval asks for: that ref's allocations match spec. It leaves
// the fleet as the plan would.
func decide(f *clusterView, ref state.JobRef, spec *api.Job, eval api.Evaluation, whole bool) *planner {
	j := cmp.Or(state.GetJob(f.state, ref), new(state.Job))
	p := &planner{
		clusterView: f, plan: &plan{Job: ref, SpecIndex: j.SpecIndex, Plans: j.Plans, Eval: eval, Queued: map[string]int{}},
		spec: spec, allocs: slices.Collect(state.AllocsByJob.Find(f.state, ref.Key())), unlimited: whole || spec != nil && *spec.AllAtOnce,
		unplaceable: map[groupVersion]bool{},
		destructive: map[groupVersion]bool{}, annotations: map[string]*api.DesiredUpdates{}, failures: map[string]*api.AllocationMetric{},
	}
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
		if d := state.LatestDeployment(f.state, ref); d != nil && d.JobSpecModifyIndex == *spec.JobModifyIndex {
			p.deployment, p.DeploymentID, p.DeploymentStatus = d, d.ID, d.Status
		}
		if jobspec.IsSystem(*spec.Type) {
			p.reconcileSystem(members)
		} else {
			p.reconcile(members)
		}
	}
	p.finishEval()
	return p
}

// finishEval settles the evaluation, and leaves a blocked one for what could not be placed.
func (p *planner) finishEval() {
	e := &p.Eval
	e.SnapshotIndex, e.QueuedAllocations, e.FailedTGAllocs = p.state.Index, p.Queued, nil
	if p.deployment.Active() {
		e.DeploymentID = p.deployment.ID
	}
	if len(p.failures) > 0 {
		e.FailedTGAllocs = p.failures
	}
	waits := false
	for _, n := range p.Queued {
		waits = waits || n > 0
	}
	switch {
	case p.truncated:
		e.Status = api.EvalStatusPending
	case waits && e.Status == api.EvalStatusBlocked:
	case waits:
		e.Status, e.BlockedEval = api.EvalStatusComplete, p.newID()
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
	if p.release(a) {
		p.updates(a.Group).Stop++
	}
	p.Stops = append(p.Stops, stop{ID: a.ID, Reason: reason})
}

// stopForMigration stops an allocation that was told to move, whether or not there is room for it elsewhere.
func (p *planner) stopForMigration(a *state.Alloc) {
	p.release(a)
	p.Stops = append(p.Stops, stop{ID: a.ID, Reason: reasonMigrating, Replace: true})
}

func (p *planner) current(a *state.Alloc) bool { return a.SpecIndex == *p.spec.JobModifyIndex }

// tasksDiffer reports whether the current version gives a's group other tasks than a has.
func (p *planner) tasksDiffer(a *state.Alloc) bool {
	key := groupVersion{a.SpecIndex, a.Group}
	destructive, known := p.destructive[key]
	if !known {
		destructive = jobspec.Destructive(a.Spec(p.state), p.spec, a.Group)
		p.destructive[key] = destructive
	}
	return destructive
}

// mustReplace reports whether an active allocation of an older version cannot be updated where it runs.
func (p *planner) mustReplace(a *state.Alloc) bool {
	if p.tasksDiffer(a) {
		return true
	}
	pl, h := p.placer(p.spec, a.Group), p.host(a.NodeID)
	for _, q := range pl.limits {
		if count := q.at(h.Node); count == nil || *count > q.limit {
			return true
		}
	}
	return !pl.feasible(h.Node)
}

func (p *planner) updateInPlace(a *state.Alloc) {
	p.updates(a.Group).InPlaceUpdate++
	p.Updates = append(p.Updates, update{a.ID, p.deploymentFor(a.Group)})
}

// deploymentFor returns the ID of the deployment that a group's allocations of the current version join, or "".
func (p *planner) deploymentFor(group string) string {
	if p.deployment.Active() {
		if _, takesPart := p.deployment.TaskGroups[group]; takesPart {
			return p.deployment.ID
		}
	}
	return ""
}

// rolls reports whether a group is updated a few allocations at a time.
func (p *planner) rolls(group *api.TaskGroup) bool {
	return !jobspec.IsBatch(*p.spec.Type) && group.Update != nil && *group.Update.MaxParallel > 0
}

// beginDeployment makes a deployment with that many allocations and canaries in each group, unless they come to none.
func (p *planner) beginDeployment(size func(*api.TaskGroup) (total, canaries int)) {
	groups := map[string]state.DeploymentGroup{}
	for _, group := range p.spec.TaskGroups {
		if total, canaries := size(group); p.rolls(group) && total > 0 {
			groups[*group.Name] = state.DeploymentGroup{AutoPromote: *group.Update.AutoPromote, DeploymentState: api.DeploymentState{
				DesiredTotal: total, DesiredCanaries: canaries, AutoRevert: *group.Update.AutoRevert, ProgressDeadline: *group.Update.ProgressDeadline,
			}}
		}
	}
	if len(groups) > 0 {
		p.deployment = &state.Deployment{
			ID: p.newID(), Namespace: p.Job.Namespace, JobID: p.Job.ID, JobVersion: *p.spec.Version, JobCreateIndex: *p.spec.CreateIndex,
			JobModifyIndex: *p.spec.JobModifyIndex, JobSpecModifyIndex: *p.spec.JobModifyIndex, TaskGroups: groups, Status: api.DeploymentStatusRunning,
		}
		p.NewDeployment = p.deployment
	}
}

// deployed reports whether the current version has had its deployment, which may have been collected since.
func (p *planner) deployed() bool {
	return p.deployment != nil || slices.ContainsFunc(p.allocs, p.current)
}

// halted reports whether the deployment bars progress towards the current version.
func (p *planner) halted() bool {
	return p.deployment != nil && (p.deployment.Status == api.DeploymentStatusPaused || p.deployment.Status == api.DeploymentStatusFailed)
}

// updateLimit returns how many more of a group's allocations may be replaced now, given
// those that it has and how many others are just placed or missing.
func (p *planner) updateLimit(group *api.TaskGroup, have []*state.Alloc, others int) int {
	if !p.rolls(group) {
		return len(have)
	}
	n := *group.Update.MaxParallel - others
	for _, a := range have {
		if id := p.deploymentFor(*group.Name); id != "" && a.DeploymentID == id && !a.Healthy() {
			n--
		}
	}
	return max(n, 0)
}

// sortUnhealthyFirst orders allocations for replacement, so that one bad version after another does not eat into the healthy ones.
func sortUnhealthyFirst(allocs []*state.Alloc) {
	slices.SortStableFunc(allocs, func(a, b *state.Alloc) int { return healthRank(a) - healthRank(b) })
}

func healthRank(a *state.Alloc) int {
	switch {
	case a.Health == nil:
		return 0
	case a.Health.Healthy:
		return 1
	}
	return -1
}

// newAlloc returns an allocation of a version's group that has no node yet. It continues previous, unless that is nil.
func (p *planner) newAlloc(spec *api.Job, group string, index int, previous *state.Alloc) *state.Alloc {
	a := &state.Alloc{
		ID: p.newID(), Job: p.Job, JobType: *spec.Type, Group: group, Index: index, EvalID: p.Eval.ID, Status: api.AllocClientStatusPending,
		JobVersion: *spec.Version, JobCreateIndex: *spec.CreateIndex, SpecIndex: *spec.JobModifyIndex, Oversubscribe: p.settings.MemoryOversubscriptionEnabled,
	}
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

// sameTasks reports whether a new allocation has the tasks of the one that it continues, and so its record of failures.
func (p *planner) sameTasks(a, previous *state.Alloc) bool {
	return a.SpecIndex == previous.SpecIndex || p.current(a) && !p.tasksDiffer(previous)
}

// attempt adds a to the plan if find gives it a node. The allocation that it
// continues may lend it its room, and is then stopped for that reason.
func (p *planner) attempt(a, previous *state.Alloc, reason string, find func() bool) bool {
	if !p.unlimited && len(p.Places) >= maxPlacements {
		p.truncated = true
		p.Queued[a.Group]++
		return false
	}
	lent := previous != nil && p.release(previous)
	if !find() {
		if p.Queued[a.Group]++; lent {
			p.occupy(previous)
		}
		return false
	}
	if previous != nil && !previous.Stopped && reason != "" {
		p.Stops = append(p.Stops, stop{ID: previous.ID, Reason: reason})
	}
	return true
}
