package catalog

import (
	"slices"

	"muster/internal/lib/metric"
	"muster/internal/store"
)

// Metrics counts the catalog.
func Metrics(set *metric.Set, s *store.Snapshot, labels []metric.Label) {
	usage := countUsage(s)
	set.Gauge("consul.state.nodes", float64(usage.Nodes), labels...)
	set.Gauge("consul.state.services", float64(usage.Services), labels...)
	set.Gauge("consul.state.service_instances", float64(usage.ServiceInstances), labels...)
	set.Gauge("consul.state.billable_service_instances", float64(usage.BillableServiceInstances), labels...)
	for kind, count := range usage.ConnectServiceInstances {
		set.Gauge("consul.state.connect_instances", float64(count), slices.Concat(labels, metric.Labels("kind", kind))...)
	}
}
