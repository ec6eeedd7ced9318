package alloc

import (
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/time/rate"

	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// Each reply with new assignments costs the server three or four requests, however few allocations it holds. Beyond
// this rate, and only while the scheduler has work waiting, a node is asked to pause so that its next reply holds more.
const (
	repliesPerSecond = 50
	replyBurst       = 1000
	busyPause        = 4 * time.Second
)

// A pacer decides on nodeapi.Assignments.Pause.
type pacer struct{ replies *rate.Limiter }

func newPacer() pacer { return pacer{rate.NewLimiter(repliesPerSecond, replyBurst)} }

// pause counts one reply that holds new allocations, and returns how long its node should wait before it asks again.
func (p pacer) pause(s *store.Snapshot, now time.Time) time.Duration {
	if p.replies.AllowN(now, 1) {
		return 0
	}
	for e := range state.OpenEvals.Find(s, api.EvalStatusPending) {
		if !e.WaitUntil.After(now) {
			return busyPause
		}
	}
	return 0
}
