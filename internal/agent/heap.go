package agent

import (
	"os"
	"runtime/debug"
)

// gcPercent is how far the heap may outgrow what is live, where Go's default is 100. A server's
// heap is mostly its state, so this takes a sixth off its memory for a few percent of its time.
const gcPercent = 70

func tuneHeap() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}
