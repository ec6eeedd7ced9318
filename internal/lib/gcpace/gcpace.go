// Package gcpace sets how far the heap may grow between collections.
package gcpace

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// leastHeap is what Go counts a smaller heap as.
const leastHeap = 4 << 20

// Follow asks percent for the value of GOGC after each collection, until ctx ends. It does nothing if GOGC is set.
// percent gets the live heap in bytes, and the time between the last two collections, which at first is an hour.
func Follow(ctx context.Context, percent func(live uint64, interval time.Duration) int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	interval := time.Hour
	for set := 0; os.Getenv("GOGC") == ""; {
		metrics.Read(live)
		if next := percent(max(live[0].Value.Uint64(), leastHeap), interval); next != set { // setting it stops the world
			debug.SetGCPercent(next)
			set = next
		}
		began := time.Now()
		collected := make(chan struct{})
		runtime.AddCleanup(new(*byte), func(c chan struct{}) { close(c) }, collected)
		select {
		case <-collected:
			interval = time.Since(began)
		case <-ctx.Done():
			return
		}
	}
}
