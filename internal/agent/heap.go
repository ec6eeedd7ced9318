package agent

import (
	"context"
	"time"

	"muster/internal/lib/gcpace"
)

// Go lets the heap grow to twice what is live. A server's is mostly its state, so a large one
// gets only half as much again; and a small one more, or it would be collected all the time.
const (
	minGCPercent = 50
	minHeadroom  = 12 << 20
)

// tuneHeap follows the live heap until ctx ends, in steps of ten percent. It looks after each
// collection: by the next second a few large requests can have made a small heap a large one.
func tuneHeap(ctx context.Context) {
	gcpace.Follow(ctx, func(live uint64, _ time.Duration) int { return max(minGCPercent, int(10*minHeadroom/live)*10) })
}
