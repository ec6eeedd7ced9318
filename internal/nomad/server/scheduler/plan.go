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
	// The state of the job and its deployment that the plan was made from. Apply refuses the plan if it has changed.
	SpecIndex, Plans               uint64
	DeploymentID, DeploymentStatus string `cbor:",omitempty"`

	Eval     api.Evaluation   // the evaluation, with its new status
	Cancel   []string         `cbor:",omitempty"` // other evaluations, whose work this plan does too
	NewEvals []api.Evaluation `cbor:",omitempty"`
	Queued   map[string]int   `cbor:",omitempty"` // by group: what could not be placed

	NewDeployment *state.Deployment `cbor:",omitempty"`
	Totals        map[string]int    `cbor:",omitempty"`           // for state.ResizeDeployment
	Canaries      map[string]int    `cbor:",omitempty" level:"2"` // likewise

	Stops     []stop         `cbor:",omitempty"`
	Updates   []update       `cbor:",omitempty"`
	Followups []followup     `cbor:",omitempty"`
	Places    []*state.Alloc `cbor:",omitempty"`
	Keeps     []string       `cbor:",omitempty" level:"2"` // for state.KeepAlloc
}

// A stop sets the fields of the same names on an allocation.
type stop struct {
	ID, Reason  string
	Replace     bool   `cbor:",omitempty"`
	PreemptedBy string `cbor:",omitempty"`
}

// An update moves an allocation to the job's current version where it runs.
type update struct{ ID, DeploymentID string }

// A followup links a failed allocation to the evaluation that will reschedule it.
type followup struct{ ID, EvalID string }

// idle reports whether the plan would change nothing but a blocked evaluation.
func (p *plan) idle() bool {
	return p.Eval.Status == api.EvalStatusBlocked && p.NewDeployment == nil &&
		len(p.Cancel)+len(p.NewEvals)+len(p.Stops)+len(p.Updates)+len(p.Followups)+len(p.Places)+len(p.Keeps) == 0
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
	if p.missesPromotion(d) {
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
	for _, id := range p.Keeps {
		state.KeepAlloc(tx, id)
	}
	if tx.Level >= store.Level2 && p.missesMigration(tx.Snapshot) {
		return errStale
	}
	for _, u := range p.Updates {
		u.apply(tx, j, p.Eval.ID)
	}
	for _, view := range p.Followups {
		if a := state.Allocs.Get(tx.Snapshot, view.ID); a != nil {
			next := *a
			next.FollowupEvalID = view.EvalID
			state.SaveAlloc(tx, next)
		}
	}
	for _, a := range p.Places {
		if err := applyPlacement(tx, a); err != nil {
			return err
		}
	}
	if p.Totals != nil {
		state.ResizeDeployment(tx, p.Eval.DeploymentID, p.Totals, p.Canaries)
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
			cancelled.Status = api.EvalStatusCancelled
			cancelled.StatusDescription = "canceled after more recent eval was processed"
			state.SaveEval(tx, cancelled)
		}
	}
	state.SaveEval(tx, p.Eval)
	return nil
}

// missesPromotion reports whether the plan holds a system job's group at its canaries, and d has promoted them since.
func (p *plan) missesPromotion(d *state.Deployment) bool {
	for group := range p.Canaries {
		if p.NewDeployment == nil && d.TaskGroups[group].Promoted {
			return true
		}
	}
	return false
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
	next.Stopped = true
	next.StopReason = s.Reason
	next.Replace = s.Replace
	next.PreemptedBy = s.PreemptedBy
	state.SaveDesiredState(tx, next)
	if s.PreemptedBy != "" {
		state.Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: state.TriggerPreemption})
	}
}

func (u update) apply(tx *store.Tx, j *state.Job, evalID string) {
	a := state.Allocs.Get(tx.Snapshot, u.ID)
	if !a.Active() { // its end has an evaluation of its own
		return
	}
	next := *a
	next.SpecIndex = j.SpecIndex
	next.JobVersion = *j.Current(tx.Snapshot).Spec.Version
	next.EvalID = evalID
	next.DeploymentID = u.DeploymentID
	if u.DeploymentID != "" {
		next.Health = nil
	}
	state.SaveDesiredState(tx, next)
}

// applyPlacement stores a new allocation if its node still has room for it. This check,
// not the planner's, is what keeps a node from being over-committed.
func applyPlacement(tx *store.Tx, a *state.Alloc) error {
	n := state.Nodes.Get(tx.Snapshot, a.NodeID)
	spec := a.Spec(tx.Snapshot)
	if !n.Schedulable() || spec == nil || !n.OffersCores(a.Cores) || !n.OffersDevices(a.Devices) || !state.FitsCSIVolumes(tx.Snapshot, n, a) {
		return errStale
	}
	usage := state.UsageOf(tx.Snapshot, a.NodeID)
	if !usage.Fits(a, spec.LookupTaskGroup(a.Group), nodeapi.Capacity(&n.Node)) {
		return errStale
	}
	if !state.TakeHostVolumes(tx, n, a, spec.LookupTaskGroup(a.Group)) {
		return errStale
	}
	state.AssignDiskSource(tx, a, spec.LookupTaskGroup(a.Group))
	if previous := state.Allocs.Get(tx.Snapshot, a.Previous); previous != nil {
		if previous.Status == api.AllocClientStatusComplete && !previous.Stopped && previous.SpecIndex == a.SpecIndex && jobspec.IsBatch(a.JobType) {
			return errStale // the batch work has finished meanwhile, and must not run again
		}
		next := *previous
		next.Next = a.ID
		state.SaveAlloc(tx, next)
	}
	state.SaveDesiredState(tx, *a)
	return nil
}
