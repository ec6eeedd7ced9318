package session

import (
	"muster/internal/lib/metric"
	"muster/internal/store"
)

// Metrics counts the sessions that have a TTL.
func Metrics(set *metric.Set, s *store.Snapshot) {
	var active float64
	for session := range Sessions.Scan(s, "") {
		if session.Lifetime > 0 {
			active++
		}
	}
	set.Gauge("consul.session_ttl.active", active)
}
