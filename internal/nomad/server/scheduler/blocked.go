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

// blockedEvals lists the blocked evaluations in the order of urgency.
var blockedEvals = store.NewIndex(state.Evals, func(e *api.Evaluation) []string {
	if e.Status != api.EvalStatusBlocked {
		return nil
	}
	return []string{fmt.Sprintf("%08x%016x", math.MaxInt32-e.Priority, e.CreateIndex)}
})

// A blockedQueue decides which blocked evaluations a round tries. All are tried in a sweep after
// each change of room. A sweep takes many rounds, during which more room may come free, so
// a round also tries those that have a higher priority than anything else that it plans.
type blockedQueue struct {
	sweep     []*api.Evaluation // what is left of it, most urgent first
	sweptAt   uint64            // the index of the room when it began
	began     time.Time
	nextSweep time.Time

	// Those with a priority over triedAbove have been tried on the room as it was at triedAt.
	triedAt    uint64
	triedAbove int
}

func capacityIndex(s *store.Snapshot) uint64 {
	return max(s.IndexOf(store.Exactly(state.CapacityTopic)), s.IndexOf(settings.Table.Topic()))
}

// next returns the sweep's next evaluations or, if it has none, when it may.
func (b *blockedQueue) next(s *store.Snapshot, now time.Time) (some []*api.Evaluation, resume time.Time) {
	if room := capacityIndex(s); len(b.sweep) == 0 && room != b.sweptAt {
		if now.Before(b.nextSweep) {
			return nil, b.nextSweep
		}
		b.sweep, b.sweptAt, b.began = slices.Collect(blockedEvals.Scan(s, "")), room, now
	}
	return b.sweep[:min(len(b.sweep), maxSweptPerRound)], time.Time{}
}

// above returns the evaluations with a higher priority that have not been tried on the room as it is.
func (b *blockedQueue) above(s *store.Snapshot, priority int) (urgent []*api.Evaluation) {
	sameRoom := capacityIndex(s) == b.triedAt
	if sameRoom && priority >= b.triedAbove {
		return nil
	}
	for e := range blockedEvals.Scan(s, "") {
		if e.Priority <= priority {
			break
		}
		if !sameRoom || e.Priority <= b.triedAbove {
			urgent = append(urgent, e)
		}
	}
	return urgent
}

// advance records a round that set out to plan down to the priority lowest, and stopped short of left, unless that is nil.
func (b *blockedQueue) advance(s *store.Snapshot, now time.Time, lowest int, left *api.Evaluation) {
	done := min(len(b.sweep), maxSweptPerRound)
	if left != nil {
		lowest = left.Priority
		done, _ = slices.BinarySearchFunc(b.sweep[:done], left, byPriority)
	}
	if room := capacityIndex(s); room != b.triedAt || lowest < b.triedAbove {
		b.triedAt, b.triedAbove = room, lowest
	}
	if b.sweep = b.sweep[done:]; done > 0 {
		b.nextSweep = now.Add(now.Sub(b.began)) // a long sweep is followed by as long a rest
	}
}

// retryAll has every evaluation tried again.
func (b *blockedQueue) retryAll() { b.sweptAt, b.triedAt = 0, 0 }
