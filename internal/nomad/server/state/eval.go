package state

import (
	"cmp"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/server/settings"
	"muster/internal/store"
)

// What triggers an evaluation, in Nomad's words.
const (
	TriggerJobRegister   = "job-register"
	TriggerJobDeregister = "job-deregister"
	TriggerScaling       = "job-scaling"
	TriggerPeriodicJob   = "periodic-job"
	TriggerNodeUpdate    = "node-update"
	TriggerNodeDrain     = "node-drain"
	TriggerAllocStop     = "alloc-stop"
	TriggerAllocFailure  = "alloc-failure"
	TriggerDeployment    = "deployment-watcher"
	TriggerQueuedAllocs  = "queued-allocs"
	TriggerPreemption    = "preemption"

	TriggerReconnect         = "reconnect"
	TriggerDisconnectTimeout = "max-disconnect-timeout"
)

var (
	// Evals holds the evaluations by ID.
	Evals = store.NewTable("evaluations", func(e *api.Evaluation) string { return e.ID })
	// EvalsByJob finds evaluations by JobRef.Key.
	EvalsByJob = store.NewIndex(Evals, func(e *api.Evaluation) []string { return []string{JobRefOfEval(e).Key()} })
	// OpenEvals finds the pending and the blocked evaluations by store.Key(status, JobRef.Key).
	OpenEvals = store.NewIndex(Evals, func(e *api.Evaluation) []string {
		return indexIf(IsOpenEval(e), store.Key(e.Status, JobRefOfEval(e).Key()))
	})
)

// JobRefOfEval names an evaluation's job.
func JobRefOfEval(e *api.Evaluation) JobRef { return JobRef{e.Namespace, e.JobID} }

// IsOpenEval reports whether the scheduler has yet to finish an evaluation. A nil one is not open.
func IsOpenEval(e *api.Evaluation) bool {
	return e != nil && (e.Status == api.EvalStatusPending || e.Status == api.EvalStatusBlocked)
}

func init() {
	Evals.OnChange("10-job-status", func(tx *store.Tx, before, after *api.Evaluation) {
		e := cmp.Or(after, before)
		JobRefOfEval(e).Touch(tx)
		if IsOpenEval(before) == IsOpenEval(after) {
			return
		}
		UpdateJob(tx, JobRefOfEval(e), func(j *Job) {
			switch {
			case e.CreateIndex < j.CreateIndex: // of an earlier job with this ID
			case IsOpenEval(after):
				j.OpenEvals++
			default:
				j.OpenEvals--
			}
		})
	})
}

// Evaluate asks the scheduler to look at a job, and returns the evaluation. e
// gives TriggeredBy, and any other field that this trigger sets. One command that asks twice
// for the same reason gets one evaluation.
func Evaluate(tx *store.Tx, ref JobRef, e api.Evaluation) *api.Evaluation {
	derivedID := tx.NewID(store.Key(ref.Key(), e.TriggeredBy))
	e.ID = cmp.Or(e.ID, derivedID)
	if asked := Evals.Get(tx.Snapshot, e.ID); asked != nil {
		return asked
	}
	e.Namespace = ref.Namespace
	e.JobID = ref.ID
	e.Status = cmp.Or(e.Status, api.EvalStatusPending)
	if j := GetJob(tx.Snapshot, ref); j != nil {
		e.Type = j.Type
		e.JobModifyIndex = j.SpecIndex
		e.Priority = cmp.Or(e.Priority, *j.Current(tx.Snapshot).Spec.Priority)
	}
	e.CreateIndex = tx.Index
	e.CreateTime = tx.Now.UnixNano()
	return SaveEval(tx, e)
}

// SaveEval stores a changed copy of an evaluation.
func SaveEval(tx *store.Tx, e api.Evaluation) *api.Evaluation {
	e.ModifyIndex = tx.Index
	e.ModifyTime = tx.Now.UnixNano()
	Evals.Put(tx, &e)
	return &e
}

// An EvaluateRequest is the argument of EvaluateJob.
type EvaluateRequest struct {
	JobRef
	Force bool // failed allocations are rescheduled whatever their policy
}

// EvaluateJob creates an evaluation of a job that has not changed.
var EvaluateJob = store.NewCommand("job-evaluate", func(tx *store.Tx, c EvaluateRequest) (*JobWriteResult, error) {
	j := GetJob(tx.Snapshot, c.JobRef)
	if j == nil {
		return nil, ErrJobNotFound
	} else if j.IsParent() {
		return nil, wire.BadRequest("can't evaluate a periodic or parameterized job")
	}
	if c.Force {
		forceReschedule(tx, c.JobRef)
	}
	result := &JobWriteResult{JobModifyIndex: j.SpecIndex, Index: tx.Index}
	result.setEval(Evaluate(tx, c.JobRef, api.Evaluation{TriggeredBy: TriggerJobRegister}))
	return result, nil
})

var errBrokerEnabled = wire.BadRequest("eval broker is enabled; eval broker must be paused to delete evals")

// DeleteEvals deletes evaluations by ID, while the scheduler is paused.
var DeleteEvals = store.NewCommand("evaluation-delete", func(tx *store.Tx, ids []string) (api.EvalDeleteResponse, error) {
	if !settings.Get(tx.Snapshot).PauseEvalBroker {
		return api.EvalDeleteResponse{}, errBrokerEnabled
	}
	for _, id := range ids {
		deleted := Evals.Delete(tx, id)
		if deleted == nil {
			return api.EvalDeleteResponse{}, wire.NotFound("eval not found: %.64q", id)
		}
	}
	return api.EvalDeleteResponse{Count: len(ids)}, nil
})
