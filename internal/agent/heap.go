package agent

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Go lets the heap grow to twice what is live. A server's is mostly its state, so a large one
// gets only half as much again; and a small one more, or it would be collected all the time.
const (
	minGCPercent = 50
	minHeadroom  = 12 << 20
)

// tuneHeap follows the live heap until ctx ends, unless GOGC is set. It looks after each
// collection: by the next second a few large requests can have made a small heap a large one.
func tuneHeap(ctx context.Context) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for set := 0; os.Getenv("GOGC") == ""; {
		metrics.Read(live)
		// Setting it stops the world, so it moves in steps of ten.
		if percent := max(minGCPercent, int(10*minHeadroom/max(live[0].Value.Uint64(), 4<<20))*10); percent != set {
			debug.SetGCPercent(percent)
			set = percent
		}
		collected := make(chan struct{})
		runtime.AddCleanup(new(*byte), func(c chan struct{}) { close(c) }, collected)
		select {
		case <-collected:
		case <-ctx.Done():
			return
		}
	}
}
