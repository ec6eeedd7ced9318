package scheduler

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/settings"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// maxSweptPerRound keeps a new evaluation from waiting long behind the blocked ones.
const maxSweptPerRound = 64

// blockedEvals lists the blocked evaluations by priority, and then by age.
var blockedEvals = store.NewIndex(state.Evals, func(e *api.Evaluation) []string {
	if e.Status != api.EvalStatusBlocked {
		return nil
	}
	return []string{fmt.Sprintf("%08x%016x", math.MaxInt32-e.Priority, e.CreateIndex)}
})

// A blockedQueue decides which blocked evaluations a round tries. All are tried in a sweep after
// each change of capacity or of a node. A sweep takes many rounds, during which more may come free, so
// a round also tries those that have a higher priority than anything else that it plans.
type blockedQueue struct {
	sweep     []*api.Evaluation // what is left of the sweep, in the order of byPriority
	sweptAt   uint64            // the last change of capacity or of a node when the sweep began
	began     time.Time
	nextSweep time.Time

	// Evaluations with a priority over triedAbove have been tried since the capacityIndex became triedAt.
	triedAt    uint64
	triedAbove int
}

// capacityIndex is the index of the last change that may let a blocked evaluation place something.
func capacityIndex(s *store.Snapshot) uint64 {
	return max(s.IndexOf(store.Exactly(state.CapacityTopic)), s.IndexOf(settings.Table.Topic()))
}

// next returns the sweep's next evaluations or, if the next sweep must wait, the time at which it may begin.
func (b *blockedQueue) next(s *store.Snapshot, now time.Time) (some []*api.Evaluation, resume time.Time) {
	// A node that is lost makes no room, but may change the reason that an evaluation gives.
	if index := max(capacityIndex(s), s.IndexOf(state.Nodes.Topic())); len(b.sweep) == 0 && index != b.sweptAt {
		if now.Before(b.nextSweep) {
			return nil, b.nextSweep
		}
		b.sweep = slices.Collect(blockedEvals.Scan(s, ""))
		b.sweptAt = index
		b.began = now
	}
	return b.sweep[:min(len(b.sweep), maxSweptPerRound)], time.Time{}
}

// above returns the evaluations with a higher priority that have not been tried since capacity last changed.
func (b *blockedQueue) above(s *store.Snapshot, priority int) (urgent []*api.Evaluation) {
	unchanged := capacityIndex(s) == b.triedAt
	if unchanged && priority >= b.triedAbove {
		return nil
	}
	for e := range blockedEvals.Scan(s, "") {
		if e.Priority <= priority {
			break
		}
		if !unchanged || e.Priority <= b.triedAbove {
			urgent = append(urgent, e)
		}
	}
	return urgent
}

// advance records a round that set out to plan down to the priority lowest, and did not reach the evaluation left, unless that is nil.
func (b *blockedQueue) advance(s *store.Snapshot, now time.Time, lowest int, left *api.Evaluation) {
	done := min(len(b.sweep), maxSweptPerRound)
	if left != nil {
		lowest = left.Priority
		done, _ = slices.BinarySearchFunc(b.sweep[:done], left, byPriority)
	}
	if index := capacityIndex(s); index != b.triedAt || lowest < b.triedAbove {
		b.triedAt = index
		b.triedAbove = lowest
	}
	b.sweep = b.sweep[done:]
	if done > 0 {
		b.nextSweep = now.Add(now.Sub(b.began)) // a long sweep is followed by as long a rest
	}
}

// retryAll has every evaluation tried again.
func (b *blockedQueue) retryAll() {
	b.sweptAt = 0
	b.triedAt = 0
}
