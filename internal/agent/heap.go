package agent

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Go lets the heap grow to twice what is live. A server's is mostly its state, so a large one
// gets only half as much again; and a small one more, or it would be collected all the time.
const (
	minGCPercent = 50
	minHeadroom  = 12 << 20
)

// tuneHeap follows the live heap until ctx ends, unless GOGC is set.
func tuneHeap(ctx context.Context) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for ticks := time.Tick(time.Second); os.Getenv("GOGC") == ""; {
		metrics.Read(live)
		debug.SetGCPercent(max(minGCPercent, int(100*minHeadroom/max(live[0].Value.Uint64(), 4<<20))))
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}
