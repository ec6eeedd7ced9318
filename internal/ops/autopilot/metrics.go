package autopilot

import "muster/internal/lib/metric"

// Metrics gives the servers' health under that prefix, once this leader has worked it out.
func (m *Manager) Metrics(set *metric.Set, prefix string) {
	if state := m.lastState(); state != nil {
		set.Flag(prefix+".healthy", state.Healthy)
		set.Gauge(prefix+".failure_tolerance", float64(state.FailureTolerance))
	}
}
