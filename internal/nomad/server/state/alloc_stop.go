package state

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/store"
)

// A StopAllocRequest is the argument of StopAlloc.
type StopAllocRequest struct {
	ID                          string
	NoShutdownDelay, Reschedule bool
}

// StopAlloc has the scheduler stop an allocation and place another, and returns the evaluation.
var StopAlloc = store.NewCommand("allocation-stop", func(tx *store.Tx, c StopAllocRequest) (*api.Evaluation, error) {
	a := Allocs.Get(tx.Snapshot, c.ID)
	if a == nil {
		return nil, wire.NotFound("alloc not found")
	}
	next := *a
	next.Migrate = true
	next.NoShutdownDelay = c.NoShutdownDelay
	next.ForceReschedule = c.Reschedule || a.Status == api.AllocClientStatusFailed
	stopWaiting(tx, &next)
	SaveAlloc(tx, next)
	return Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: TriggerAllocStop}), nil
})

// skipShutdownDelay has the job's allocations that have not ended stop without their shutdown_delay.
func skipShutdownDelay(tx *store.Tx, ref JobRef) {
	for _, a := range slices.Collect(AllocsByJob.Find(tx.Snapshot, ref.Key())) {
		if !a.Ended() {
			next := *a
			next.NoShutdownDelay = true
			SaveDesiredState(tx, next)
		}
	}
}

// forceReschedule has the job's failed allocations rescheduled whatever their policy says.
func forceReschedule(tx *store.Tx, ref JobRef) {
	for _, a := range slices.Collect(AllocsByJob.Find(tx.Snapshot, ref.Key())) {
		if !a.Stopped && a.Status == api.AllocClientStatusFailed {
			next := *a
			next.ForceReschedule = true
			SaveDesiredState(tx, next)
		}
	}
}
