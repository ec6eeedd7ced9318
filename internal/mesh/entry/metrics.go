package entry

import (
	"slices"

	"muster/internal/lib/metric"
	"muster/internal/store"
)

// Metrics counts the config entries of each kind that has any.
func Metrics(set *metric.Set, s *store.Snapshot, labels []metric.Label) {
	counts := map[string]float64{}
	for e := range entries.Scan(s, "") {
		counts[string(e.Kind)]++
	}
	for kind, count := range counts {
		set.Gauge("consul.state.config_entries", count, slices.Concat(labels, metric.Labels("kind", kind))...)
	}
}
