package kv

import (
	"muster/internal/lib/metric"
	"muster/internal/store"
)

// Metrics counts the keys.
func Metrics(set *metric.Set, s *store.Snapshot, labels []metric.Label) {
	set.Gauge("consul.state.kv_entries", float64(entries.Len(s)), labels...)
}
