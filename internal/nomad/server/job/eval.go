package job

import (
	"cmp"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// What triggers an evaluation, in Nomad's words.
const (
	Registered    = "job-register"
	Deregistered  = "job-deregister"
	Scaled        = "job-scaling"
	Launched      = "periodic-job"
	NodeUpdated   = "node-update"
	NodeDrained   = "node-drain"
	AllocStopped  = "alloc-stop"
	AllocFailed   = "alloc-failure"
	DeploymentRan = "deployment-watcher"
	Queued        = "queued-allocs"
	Preempted     = "preemption"
)

var (
	// Evals holds the evaluations by ID.
	Evals = store.NewTable("evaluations", func(e *api.Evaluation) string { return e.ID })
	// EvalsByJob finds them by Ref.Key.
	EvalsByJob = store.NewIndex(Evals, func(e *api.Evaluation) []string { return []string{RefOfEval(e).Key()} })
	// OpenEvals finds the pending and the blocked ones by store.Key(status, Ref.Key).
	OpenEvals = store.NewIndex(Evals, func(e *api.Evaluation) []string { return only(IsOpen(e), store.Key(e.Status, RefOfEval(e).Key())) })
)

// RefOfEval names an evaluation's job.
func RefOfEval(e *api.Evaluation) Ref { return Ref{e.Namespace, e.JobID} }

// IsOpen reports whether the scheduler has yet to finish an evaluation. A nil one is not open.
func IsOpen(e *api.Evaluation) bool {
	return e != nil && (e.Status == api.EvalStatusPending || e.Status == api.EvalStatusBlocked)
}

func init() {
	Evals.OnChange("10-job-status", func(tx *store.Tx, before, after *api.Evaluation) {
		e := cmp.Or(after, before)
		RefOfEval(e).Touch(tx)
		if IsOpen(before) == IsOpen(after) {
			return
		}
		Change(tx, RefOfEval(e), func(j *Job) {
			switch {
			case e.CreateIndex < j.CreateIndex: // of an earlier job with this ID
			case IsOpen(after):
				j.OpenEvals++
			default:
				j.OpenEvals--
			}
		})
	})
}

// Evaluate asks the scheduler to look at a job, and returns the evaluation. e
// gives TriggeredBy and whatever else is particular. One command that asks twice
// for the same reason gets one evaluation.
func Evaluate(tx *store.Tx, ref Ref, e api.Evaluation) *api.Evaluation {
	e.ID = cmp.Or(e.ID, tx.NewID(store.Key(ref.Key(), e.TriggeredBy)))
	if asked := Evals.Get(tx.Snapshot, e.ID); asked != nil {
		return asked
	}
	e.Namespace, e.JobID, e.Status = ref.Namespace, ref.ID, cmp.Or(e.Status, api.EvalStatusPending)
	if j := Get(tx.Snapshot, ref); j != nil {
		e.Type, e.JobModifyIndex, e.Priority = j.Type, j.SpecIndex, cmp.Or(e.Priority, *j.Current(tx.Snapshot).Spec.Priority)
	}
	e.CreateIndex, e.CreateTime = tx.Index, tx.Now.UnixNano()
	return SaveEval(tx, e)
}

// SaveEval stores a changed copy of an evaluation.
func SaveEval(tx *store.Tx, e api.Evaluation) *api.Evaluation {
	e.ModifyIndex, e.ModifyTime = tx.Index, tx.Now.UnixNano()
	Evals.Put(tx, &e)
	return &e
}
