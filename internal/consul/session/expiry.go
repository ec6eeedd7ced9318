package session

import (
	"context"
	"time"

	"muster/internal/cluster/ttl"
	"muster/internal/store"
)

const (
	// A session lasts for twice its TTL after a renewal. Clients count on that:
	// some ask for half of what they mean.
	grace      = 2
	sweepEvery = 500 * time.Millisecond
	maxPerReap = 1024
)

// leases hold the deadline of each session that has a TTL, by the session's ID.
type leases struct{ ttl.Table[string] }

// renew reports false if it comes too late.
func (l *leases) renew(session *Session, now time.Time) bool {
	if session.Lifetime == 0 {
		return true
	}
	return l.Renew(session.ID, now.Add(grace*session.Lifetime))
}

// overdue returns sessions that have run out, which can no longer be renewed.
func (l *leases) overdue(from *store.Store, now time.Time) (ids []string) {
	return l.Sweep(now, maxPerReap, func(yield func(string, ttl.Lease) bool) {
		for session := range Sessions.Scan(from.Snapshot(), "") {
			if session.Lifetime == 0 {
				continue
			}
			if !yield(session.ID, ttl.Lease{TTL: grace * session.Lifetime}) {
				return
			}
		}
	})
}

func (s *Service) reap(ctx context.Context) error {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		if ids := s.leases.overdue(s.server.Store(), s.server.Clock().Now()); ids != nil {
			if _, err := destroy.Run(ctx, s.server, ids); err != nil {
				return err
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}
