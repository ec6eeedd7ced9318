package metric

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

// A Counter counts events until Drain takes them. Set Name before its first use, and do not copy it afterwards.
type Counter struct {
	Name string
	cell atomic.Pointer[counterCell]
}

// Add counts one event.
func (c *Counter) Add() {
	cell := c.cell.Load()
	if cell == nil {
		cell = counters.cell(c.Name, nil)
		c.cell.Store(cell)
	}
	cell.data.Add(1)
}

// A Timer counts durations in a histogram until Drain takes them. Set Name and Labels
// before its first use, and do not copy it afterwards. One that is never used takes no more memory.
type Timer struct {
	Name   string
	Labels []Label
	cell   atomic.Pointer[timerCell]
}

// Since records the time since began.
func (t *Timer) Since(began time.Time) { t.Observe(time.Since(began)) }

// Observe records a duration.
func (t *Timer) Observe(d time.Duration) {
	cell := t.cell.Load()
	if cell == nil {
		cell = timers.cell(t.Name, t.Labels)
		t.cell.Store(cell)
	}
	nanoseconds := uint64(min(max(d, 1), longest))
	cell.data.buckets[bucketOf(nanoseconds)].Add(1)
	cell.data.sum.Add(nanoseconds)
}

// Each doubling of a duration is divided into 16 buckets, so a bucket's middle is within about 3% of what it holds.
const (
	fractionBits = 4
	durationBits = 44
	longest      = 1<<durationBits - 1 // nearly five hours
	bucketCount  = (durationBits - fractionBits + 1) << fractionBits
)

type histogram struct {
	sum     atomic.Uint64 // nanoseconds
	buckets [bucketCount]atomic.Uint32
}

func bucketOf(nanoseconds uint64) int {
	shift := max(bits.Len64(nanoseconds)-fractionBits-1, 0)
	return shift<<fractionBits + int(nanoseconds>>shift)
}

// middleOf returns the middle of a bucket, in nanoseconds.
func middleOf(bucket int) float64 {
	shift := max(bucket>>fractionBits-1, 0)
	lowest := uint64(bucket-shift<<fractionBits) << shift
	width := uint64(1) << shift
	return float64(lowest) + float64(width-1)/2
}

// A Sample is a value that was seen Count times.
type Sample struct {
	Value float64
	Count int
}

// maxCorrection is the most by which a bucket's middle can differ from a duration in it.
const maxCorrection = 1.0 / (2 << fractionBits)

// take empties the histogram, and returns its durations in milliseconds.
func (h *histogram) take() (samples []Sample) {
	sum := h.sum.Swap(0)
	if sum == 0 {
		return nil
	}
	var estimate float64
	for i := range h.buckets {
		if h.buckets[i].Load() > 0 {
			sample := Sample{middleOf(i), int(h.buckets[i].Swap(0))}
			samples = append(samples, sample)
			estimate += sample.Value * float64(sample.Count)
		}
	}
	// Scaling makes the samples add up to the true sum. It is bounded, since a duration
	// that is being recorded just now may be in its bucket and not yet in the sum.
	scale := min(max(float64(sum)/estimate, 1-maxCorrection), 1+maxCorrection)
	for i := range samples {
		samples[i].Value *= scale / float64(time.Millisecond)
	}
	return samples
}

// A cell holds the data of all the instruments with one name and one set of labels.
type cell[T any] struct {
	name   string
	labels []Label
	data   T
}

type (
	counterCell = cell[atomic.Int64]
	timerCell   = cell[histogram]
)

// A registry holds the cells of the process. Their names and labels come from the program, so their number is bounded.
type registry[T any] struct {
	mu    sync.Mutex
	byKey map[string]*cell[T]
	all   []*cell[T] // only ever appended to
}

var (
	counters registry[atomic.Int64]
	timers   registry[histogram]
)

func (r *registry[T]) cell(name string, labels []Label) *cell[T] {
	key := string(AppendKey(nil, name, labels))
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKey == nil {
		r.byKey = map[string]*cell[T]{}
	}
	if r.byKey[key] == nil {
		r.byKey[key] = &cell[T]{name: name, labels: labels}
		r.all = append(r.all, r.byKey[key])
	}
	return r.byKey[key]
}

func (r *registry[T]) cells() []*cell[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.all
}

// Drain passes on what the process's counters and timers have recorded since the last call. Durations are in milliseconds.
func Drain(record func(kind Kind, name string, labels []Label, sample Sample)) {
	for _, c := range counters.cells() {
		if n := c.data.Swap(0); n > 0 {
			record(KindCounter, c.name, c.labels, Sample{1, int(n)})
		}
	}
	for _, c := range timers.cells() {
		for _, sample := range c.data.take() {
			record(KindSummary, c.name, c.labels, sample)
		}
	}
}
