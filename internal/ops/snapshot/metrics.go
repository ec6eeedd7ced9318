package snapshot

import (
	"time"

	"muster/internal/lib/metric"
)

// Metrics describes this server's schedule, if it has one, and the newest snapshot in its directory.
func (s *Schedule) Metrics(set *metric.Set) {
	if s.Interval == 0 {
		return
	}
	set.Gauge("muster.backup.interval_seconds", s.Interval.Seconds())
	if last := s.Status().Last; last != nil {
		set.Gauge("muster.backup.age_seconds", time.Since(last.Time).Seconds())
	}
}
