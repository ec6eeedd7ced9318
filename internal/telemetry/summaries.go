package telemetry

import (
	"strings"
	"sync"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/prometheus/client_golang/prometheus"
)

// summaries is the Prometheus sink with samples of its own. The library's keeps five
// windows of each, at 70 KiB and five insertions a sample, and cannot be told otherwise.
type summaries struct {
	metrics.MetricSink
	retention time.Duration

	mu    sync.Mutex
	byKey map[string]*summary
}

type summary struct {
	prometheus.Summary
	fresh bool      // it has had a sample since checked
	since time.Time // the last collection that found it fresh
}

var underscores = strings.NewReplacer(" ", "_", ".", "_", "=", "_", "-", "_", "/", "_")

func (s *summaries) AddSample(parts []string, value float32) {
	s.AddSampleWithLabels(parts, value, nil)
}

func (s *summaries) AddSampleWithLabels(parts []string, value float32, labels []metrics.Label) {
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
		name, constant := underscores.Replace(strings.Join(parts, "_")), prometheus.Labels{}
		for _, label := range labels {
			constant[label.Name] = label.Value
		}
		found = &summary{Summary: prometheus.NewSummary(prometheus.SummaryOpts{
			Name: name, Help: name, ConstLabels: constant, MaxAge: interval, AgeBuckets: 2, BufCap: 64,
			Objectives: map[float64]float64{0.5: 0.05, 0.9: 0.01, 0.99: 0.001},
		})}
		s.byKey[string(key)] = found
	}
	found.fresh = true
	found.Observe(float64(value))
}

// Describe describes nothing, which lets a collector's metrics come and go.
func (*summaries) Describe(chan<- *prometheus.Desc) {}

func (s *summaries) Collect(to chan<- prometheus.Metric) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, found := range s.byKey {
		if found.fresh {
			found.fresh, found.since = false, time.Now()
		} else if time.Since(found.since) > s.retention {
			delete(s.byKey, key)
			continue
		}
		found.Collect(to)
	}
}
