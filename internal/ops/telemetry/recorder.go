package telemetry

import (
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/lib/metric"
)

// maxRecorded bounds the recorder's series, since gossip makes one for each name of a user's event.
const maxRecorded = 10_000

// A recorder keeps what is reported as it happens: to go-metrics' global, as Raft and gossip do, or to a
// metric.Counter or metric.Timer. The library's sinks would keep it once for each form and each API's names.
type recorder struct {
	retention time.Duration
	forward   func(kind metric.Kind, name string, labels []metric.Label, sample metric.Sample)

	mu    sync.Mutex
	byKey map[string]*series
}

type series struct {
	metric.Point           // its Value is a gauge's last, or the sum of all
	count        uint64    // of all samples
	windows      [2]window // the current interval and the previous one, in alternating slots
	last         time.Time
}

type window struct {
	began            time.Time
	count            int
	sum, squares     float64
	lowest, greatest float64
	values           map[float32]int // of a summary: how often each rounded value came
}

func (r *recorder) SetGauge(key []string, value float32)    { r.SetGaugeWithLabels(key, value, nil) }
func (r *recorder) IncrCounter(key []string, value float32) { r.IncrCounterWithLabels(key, value, nil) }
func (r *recorder) AddSample(key []string, value float32)   { r.AddSampleWithLabels(key, value, nil) }

// EmitKey is part of the library's interface. Neither Raft nor gossip calls it.
func (r *recorder) EmitKey(key []string, value float32) { r.SetGauge(key, value) }

func (r *recorder) SetGaugeWithLabels(key []string, value float32, labels []metrics.Label) {
	r.recordOne(metric.KindGauge, key, value, labels)
}

func (r *recorder) IncrCounterWithLabels(key []string, value float32, labels []metrics.Label) {
	r.recordOne(metric.KindCounter, key, value, labels)
}

func (r *recorder) AddSampleWithLabels(key []string, value float32, labels []metrics.Label) {
	r.recordOne(metric.KindSummary, key, value, labels)
}

func (r *recorder) recordOne(kind metric.Kind, key []string, value float32, labels []metrics.Label) {
	if math.IsNaN(float64(value)) || math.IsInf(float64(value), 0) { // JSON cannot show these
		return
	}
	name := strings.ReplaceAll(strings.Join(key, "."), " ", "_")
	r.record(kind, name, labels, metric.Sample{Value: float64(value), Count: 1})
}

func (r *recorder) record(kind metric.Kind, name string, labels []metric.Label, sample metric.Sample) {
	r.forward(kind, name, labels, sample)
	key := metric.AppendKey(make([]byte, 0, 128), name, labels)
	r.mu.Lock()
	defer r.mu.Unlock()
	found := r.byKey[string(key)]
	if found == nil {
		if len(r.byKey) >= maxRecorded {
			return
		}
		found = &series{Point: metric.Point{Name: name, Kind: kind, Labels: labels}}
		r.byKey[string(key)] = found
	}
	found.add(sample)
}

// expire forgets the gauges and counters that have not been reported within the retention time. Summaries keep their totals.
func (r *recorder) expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byKey, func(_ string, s *series) bool {
		return s.Kind != metric.KindSummary && time.Since(s.last) > max(r.retention, 2*interval)
	})
}

func (s *series) add(sample metric.Sample) {
	value, sum := sample.Value, sample.Value*float64(sample.Count)
	s.last = time.Now()
	if s.Kind == metric.KindGauge {
		s.Value = value
		return
	}
	s.Value += sum
	s.count += uint64(sample.Count)
	began := s.last.Truncate(interval)
	w := &s.windows[began.Unix()/int64(interval/time.Second)%2]
	if !w.began.Equal(began) {
		*w = window{began: began, lowest: value, greatest: value}
	}
	w.count += sample.Count
	w.sum += sum
	w.squares += sum * value
	w.lowest = min(w.lowest, value)
	w.greatest = max(w.greatest, value)
	if s.Kind == metric.KindSummary {
		if w.values == nil {
			w.values = map[float32]int{}
		}
		w.values[rounded(value)] += sample.Count
	}
}

// rounded keeps seven bits of a value, which is within 1% of it and bounds a window's memory.
func rounded(value float64) float32 {
	fraction, exponent := math.Frexp(value)
	return float32(math.Ldexp(math.Round(fraction*128)/128, exponent))
}

// quantiles returns the median and the 90th and 99th percentiles of this interval and the last, or NaN if they have no samples.
func (s *series) quantiles(now time.Time) map[float64]float64 {
	counts := map[float32]int{}
	total := 0
	for _, w := range s.windows {
		if now.Sub(w.began) < 2*interval {
			total += w.count
			for value, count := range w.values {
				counts[value] += count
			}
		}
	}
	found := map[float64]float64{0.5: math.NaN(), 0.9: math.NaN(), 0.99: math.NaN()}
	seen := 0
	for _, value := range slices.Sorted(maps.Keys(counts)) {
		seen += counts[value]
		for q, known := range found {
			if math.IsNaN(known) && float64(seen) >= q*float64(total) {
				found[q] = float64(value)
			}
		}
	}
	return found
}

// A reading is a series as one request sees it.
type reading struct {
	metric.Point
	// history is nil for a point that a Source gave.
	history *history
}

type history struct {
	count     uint64
	quantiles map[float64]float64
	window    window // of the interval that was asked for; empty if it has no samples
}

// read returns the series that were reported within the retention time, each with the interval that began at began.
func (r *recorder) read(began time.Time) (readings []reading) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.byKey {
		if now.Sub(s.last) > max(r.retention, 2*interval) {
			continue
		}
		h := &history{count: s.count}
		if s.Kind == metric.KindSummary {
			h.quantiles = s.quantiles(now)
		}
		for _, w := range s.windows {
			if w.began.Equal(began) {
				h.window = w
			}
		}
		readings = append(readings, reading{s.Point, h})
	}
	return readings
}
