package telemetry

import (
	"slices"
	"strings"
	"sync"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/prometheus/client_golang/prometheus"
)

// samples keeps timings for both the JSON and the Prometheus form, and leaves gauges and counters to the
// library's sinks. Those sinks spend 70 KiB on each timing, and build its name again for every sample.
type samples struct {
	metrics.MetricSink
	retention time.Duration

	mu    sync.Mutex
	byKey map[string]*series
}

type series struct {
	prometheus.Summary
	name    string
	labels  map[string]string
	windows [2]window // the current interval and the previous one, in alternating slots
	last    time.Time
}

type window struct {
	began            time.Time
	count            int
	sum, squares     float64
	lowest, greatest float64
}

var underscores = strings.NewReplacer(" ", "_", ".", "_", "=", "_", "-", "_", "/", "_")

func (s *samples) AddSample(parts []string, value float32) { s.AddSampleWithLabels(parts, value, nil) }

func (s *samples) AddSampleWithLabels(parts []string, value float32, labels []metrics.Label) {
	key := make([]byte, 0, 128)
	for _, part := range parts {
		key = append(append(key, part...), 0)
	}
	for _, label := range labels {
		key = append(append(append(append(key, label.Name...), '='), label.Value...), 0)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.byKey[string(key)]
	if found == nil {
		found = newSeries(parts, labels)
		s.byKey[string(key)] = found
	}
	found.add(float64(value))
}

func newSeries(parts []string, labels []metrics.Label) *series {
	s := &series{name: strings.ReplaceAll(strings.Join(parts, "."), " ", "_"), labels: map[string]string{}}
	for _, label := range labels {
		s.labels[label.Name] = label.Value
	}
	name := underscores.Replace(s.name)
	s.Summary = prometheus.NewSummary(prometheus.SummaryOpts{
		Name: name, Help: name, ConstLabels: s.labels, MaxAge: interval, AgeBuckets: 2, BufCap: 64,
		Objectives: map[float64]float64{0.5: 0.05, 0.9: 0.01, 0.99: 0.001},
	})
	return s
}

func (s *series) add(value float64) {
	s.Observe(value)
	s.last = time.Now()
	began := s.last.Truncate(interval)
	w := &s.windows[began.Unix()/int64(interval/time.Second)%2]
	if !w.began.Equal(began) {
		*w = window{began: began, lowest: value, greatest: value}
	}
	w.count++
	w.sum += value
	w.squares += value * value
	w.lowest = min(w.lowest, value)
	w.greatest = max(w.greatest, value)
}

// withTimings adds the timings of the same interval to the summary that the library's sink displays.
func (s *samples) withTimings(displayed any) any {
	summary, _ := displayed.(metrics.MetricsSummary)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, found := range s.byKey {
		for _, w := range found.windows {
			if w.began.UTC().String() == summary.Timestamp {
				all := &metrics.AggregateSample{Count: w.count, Rate: w.sum / interval.Seconds(), Sum: w.sum, SumSq: w.squares, Min: w.lowest, Max: w.greatest}
				summary.Samples = append(summary.Samples, metrics.SampledValue{Name: found.name, AggregateSample: all, Mean: all.Mean(), Stddev: all.Stddev(), DisplayLabels: found.labels})
			}
		}
	}
	slices.SortFunc(summary.Samples, func(a, b metrics.SampledValue) int { return strings.Compare(a.Name, b.Name) })
	return summary
}

// Describe describes nothing, which lets a collector's metrics come and go.
func (*samples) Describe(chan<- *prometheus.Desc) {}

func (s *samples) Collect(to chan<- prometheus.Metric) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, found := range s.byKey {
		if time.Since(found.last) <= s.retention {
			found.Collect(to)
		}
	}
}
