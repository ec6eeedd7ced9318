package scheduler

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// A plan is the scheduler's decision on one job.
type plan struct {
	Job state.JobRef
	// What it was made from, and must still hold.
	SpecIndex, Plans               uint64
	DeploymentID, DeploymentStatus string `cbor:",omitempty"`

	Eval     api.Evaluation   // as it is to stand afterwards
	Cancel   []string         `cbor:",omitempty"` // other evaluations, which this one has done the work of
	NewEvals []api.Evaluation `cbor:",omitempty"`
	Queued   map[string]int   `cbor:",omitempty"` // by group: what could not be placed

	NewDeployment *state.Deployment `cbor:",omitempty"`
	Totals        map[string]int    `cbor:",omitempty"` // for deploy.Resize

	Stops     []stop         `cbor:",omitempty"`
	Updates   []update       `cbor:",omitempty"`
	Followups []followup     `cbor:",omitempty"`
	Places    []*state.Alloc `cbor:",omitempty"`
}

type stop struct {
	ID, Reason  string
	Replace     bool   `cbor:",omitempty"`
	PreemptedBy string `cbor:",omitempty"`
}

// An update moves an allocation to the job's current version where it runs.
type update struct{ ID, DeploymentID string }

type followup struct{ ID, EvalID string }

// idle reports whether the plan would change nothing but a blocked evaluation's time.
func (p *plan) idle() bool {
	return p.Eval.Status == api.EvalStatusBlocked && p.NewDeployment == nil &&
		len(p.Cancel)+len(p.NewEvals)+len(p.Stops)+len(p.Updates)+len(p.Followups)+len(p.Places) == 0
}

// errStale refuses a plan that the state has moved on from. Its evaluation stays open.
var errStale = errors.New("the plan is out of date")

var commit = store.NewCommand("plan-commit", func(tx *store.Tx, p *plan) (struct{}, error) { return struct{}{}, p.apply(tx) })

func (p *plan) apply(tx *store.Tx) error {
	j := cmp.Or(state.GetJob(tx.Snapshot, p.Job), new(state.Job))
	d := cmp.Or(state.Deployments.Get(tx.Snapshot, p.DeploymentID), new(state.Deployment))
	if !state.IsOpenEval(state.Evals.Get(tx.Snapshot, p.Eval.ID)) || j.SpecIndex != p.SpecIndex || j.Plans != p.Plans || d.Status != p.DeploymentStatus {
		return errStale
	}
	if p.NewDeployment != nil {
		state.CreateDeployment(tx, p.NewDeployment)
	}
	for _, e := range p.NewEvals {
		state.Evaluate(tx, p.Job, e)
	}
	for _, s := range p.Stops {
		s.apply(tx)
	}
	if tx.Level >= store.Level2 && p.missesMigration(tx.Snapshot) {
		return errStale
	}
	for _, u := range p.Updates {
		u.apply(tx, j, p.Eval.ID)
	}
	for _, f := range p.Followups {
		if a := state.Allocs.Get(tx.Snapshot, f.ID); a != nil {
			next := *a
			next.FollowupEvalID = f.EvalID
			state.SaveAlloc(tx, next)
		}
	}
	for _, a := range p.Places {
		if err := applyPlacement(tx, a); err != nil {
			return err
		}
	}
	if p.Totals != nil {
		state.ResizeDeployment(tx, p.Eval.DeploymentID, p.Totals)
	}
	state.UpdateJob(tx, p.Job, func(j *state.Job) {
		j.Plans++
		for _, group := range slices.Sorted(maps.Keys(j.Summary)) {
			j.UpdateSummary(tx, group, func(summary *api.TaskGroupSummary) { summary.Queued = p.Queued[group] })
		}
	})
	for _, id := range p.Cancel {
		if e := state.Evals.Get(tx.Snapshot, id); state.IsOpenEval(e) {
			cancelled := *e
			cancelled.Status, cancelled.StatusDescription = api.EvalStatusCancelled, "canceled after more recent eval was processed"
			state.SaveEval(tx, cancelled)
		}
	}
	state.SaveEval(tx, p.Eval)
	return nil
}

// missesMigration reports whether the plan replaces allocations for an update, and did not know
// that another has been told to move. The two together could take more than max_parallel.
func (p *plan) missesMigration(s *store.Snapshot) bool {
	if !slices.ContainsFunc(p.Stops, func(s stop) bool { return s.Reason == reasonUpdating }) {
		return false
	}
	for a := range state.AllocsByJob.Find(s, p.Job.Key()) {
		if a.Active() && a.Migrate && a.ModifyIndex > p.Eval.SnapshotIndex {
			return true
		}
	}
	return false
}

func (s stop) apply(tx *store.Tx) {
	a := state.Allocs.Get(tx.Snapshot, s.ID)
	if a == nil || a.Stopped || a.Ended() && s.Replace { // one that finished meanwhile is not run again
		return
	}
	next := *a
	next.Stopped, next.StopReason, next.Replace, next.PreemptedBy = true, s.Reason, s.Replace, s.PreemptedBy
	if state.SaveDesiredState(tx, next); s.PreemptedBy != "" {
		state.Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: state.TriggerPreemption})
	}
}

func (u update) apply(tx *store.Tx, j *state.Job, evalID string) {
	a := state.Allocs.Get(tx.Snapshot, u.ID)
	if !a.Active() { // its end has an evaluation of its own
		return
	}
	next := *a
	next.SpecIndex, next.JobVersion, next.EvalID, next.DeploymentID = j.SpecIndex, *j.Current(tx.Snapshot).Spec.Version, evalID, u.DeploymentID
	if u.DeploymentID != "" {
		next.Health = nil
	}
	state.SaveDesiredState(tx, next)
}

// applyPlacement stores a new allocation if its node still has room for it. This check,
// not the planner's, is what keeps a node from being over-committed.
func applyPlacement(tx *store.Tx, a *state.Alloc) error {
	n, usage, spec := state.Nodes.Get(tx.Snapshot, a.NodeID), state.UsageOf(tx.Snapshot, a.NodeID), a.Spec(tx.Snapshot)
	if !n.Schedulable() || spec == nil || usage.Load.Plus(a.Load).Exceeds(nodeapi.Capacity(&n.Node)) != "" {
		return errStale
	}
	for _, port := range a.Ports {
		if slices.Contains(usage.Ports, state.Port{IP: port.HostIP, Number: port.Value}) && !ignoresCollision(spec.LookupTaskGroup(a.Group), port.Label) {
			return errStale
		}
	}
	if previous := state.Allocs.Get(tx.Snapshot, a.Previous); previous != nil {
		if previous.Status == api.AllocClientStatusComplete && !previous.Stopped && previous.SpecIndex == a.SpecIndex && jobspec.IsBatch(a.JobType) {
			return errStale
		}
		next := *previous
		next.Next = a.ID
		state.SaveAlloc(tx, next)
	}
	state.SaveDesiredState(tx, *a)
	return nil
}

func ignoresCollision(group *api.TaskGroup, label string) bool {
	return slices.ContainsFunc(group.Networks, func(n *api.NetworkResource) bool {
		return slices.ContainsFunc(n.ReservedPorts, func(port api.Port) bool { return port.Label == label && port.IgnoreCollision })
	})
}
