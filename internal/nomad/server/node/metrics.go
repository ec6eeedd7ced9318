package node

import (
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/metric"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

var invalidateTimer = metric.Timer{Name: "nomad.nomad.heartbeat.invalidate"}

// Metrics counts the nodes by status. The leader awaits a heartbeat from each that is up.
func Metrics(set *metric.Set, s *store.Snapshot) {
	var up float64
	byStatus := map[string]float64{api.NodeStatusInit: 0, api.NodeStatusReady: 0, api.NodeStatusDown: 0, api.NodeStatusDisconnected: 0}
	for n := range state.Nodes.Scan(s, "") {
		byStatus[n.Status]++
		if n.Up() {
			up++
		}
	}
	set.Gauge("nomad.nomad.heartbeat.active", up)
	for status, count := range byStatus {
		set.Gauge("muster.scheduler.nodes", count, metric.Labels("status", status)...)
	}
}

// AbsenceMetrics counts the unknown allocations, and the disconnected nodes that have any.
func AbsenceMetrics(set *metric.Set, s *store.Snapshot) {
	found := findAbsences(s, time.Now())
	set.Gauge("scheduler.unknown_allocations", float64(found.unknown))
	set.Gauge("scheduler.disconnected_nodes", float64(found.disconnected))
}
