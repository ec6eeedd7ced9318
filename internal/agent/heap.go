package agent

import (
	"context"
	"time"

	"muster/internal/lib/gcpace"
	"muster/internal/lib/resident"
	"muster/internal/lib/wait"
)

// Go lets the heap grow to twice what is live. A server's is mostly its state, so a large one
// gets only half as much again; and a small one more, or it would be collected all the time.
const (
	minGCPercent = 50
	minHeadroom  = 12 << 20
)

// One collection of a heap of largeHeap or more takes seconds of a core. While they follow each
// other within busyInterval, the heap gets Go's own default, which halves their share of the time.
const (
	largeHeap     = 512 << 20
	busyInterval  = time.Minute
	busyGCPercent = 100
)

// tuneHeap follows the live heap until ctx ends, in steps of ten percent. It looks after each
// collection: by the next second a few large requests can have made a small heap a large one.
func tuneHeap(ctx context.Context) {
	gcpace.Follow(ctx, func(live uint64, interval time.Duration) int {
		if live >= largeHeap && interval < busyInterval {
			return busyGCPercent
		}
		return max(minGCPercent, int(10*minHeadroom/live)*10)
	})
}

// Gossip alone fills whatever room the heap is given, so a client agent gets room for what it allocates in
// collectEvery: at least idleGCPercent of what is live, and at most busyHeadroom or as much again as is live.
const (
	idleGCPercent = 25
	busyHeadroom  = 32 << 20
	collectEvery  = time.Second
)

// tuneClientHeap keeps the heap of an idle client agent close to what is live, and spares a busy one most collections, until ctx ends.
func tuneClientHeap(ctx context.Context) {
	percent := idleGCPercent
	gcpace.Follow(ctx, func(live uint64, interval time.Duration) int {
		wanted := int(time.Duration(percent) * collectEvery / max(interval, time.Millisecond))
		most := max(100, int(100*busyHeadroom/live))
		percent = max(idleGCPercent, min(wanted, most)/idleGCPercent*idleGCPercent)
		return percent
	})
}

// startupTime is long enough for an agent to join its cluster and to sync for the first time.
const startupTime = 5 * time.Second

// releaseStartupMemory gives back, once, what only the agent's start needed.
func (a *Agent) releaseStartupMemory(ctx context.Context) {
	if wait.Sleep(ctx, startupTime); ctx.Err() != nil {
		return
	}
	if err := resident.ReleaseStartup(); err != nil {
		a.logger.Debug("cannot release the memory of the start", "error", err)
	}
}
