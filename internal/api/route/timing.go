package route

import (
	"sync"
	"sync/atomic"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"
)

// Monitors counts the clients that follow the process's log, whose level the logger's own does not show.
var Monitors atomic.Int64

const (
	timingBatch = 256
	timingDelay = 100 * time.Millisecond
)

// timings hands one route's latencies to the metrics in batches, which keeps the sinks
// in the processor's cache. One by one, they took a tenth of the time of a key read.
type timings struct {
	labels []metrics.Label

	mu      sync.Mutex
	pending []float32 // milliseconds
	flushed time.Time
}

var timingKey = []string{"api", "http"}

func (t *timings) add(began time.Time, took time.Duration) {
	t.mu.Lock()
	t.pending = append(t.pending, float32(took)/float32(time.Millisecond))
	n := len(t.pending)
	quiet := began.Sub(t.flushed) > timingDelay
	t.mu.Unlock()
	if quiet || n == timingBatch {
		t.flush()
	} else if n == 1 {
		time.AfterFunc(timingDelay, t.flush)
	}
}

func (t *timings) flush() {
	t.mu.Lock()
	samples := t.pending
	t.pending = make([]float32, 0, min(len(samples), timingBatch))
	t.flushed = time.Now()
	t.mu.Unlock()
	for _, sample := range samples {
		metrics.AddSampleWithLabels(timingKey, sample, t.labels)
	}
}
