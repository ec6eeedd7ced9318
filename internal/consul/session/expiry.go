package session

import (
	"context"
	"time"

	"muster/internal/cluster"
	"muster/internal/cluster/ttl"
	"muster/internal/store"
)

const (
	// A session lasts for twice its TTL after a renewal. Clients count on that:
	// some ask for half of what they mean.
	ttlMultiplier      = 2
	sweepInterval      = 500 * time.Millisecond
	maxExpiredPerSweep = 1024
)

// LeaderTask returns the task that destroys the sessions whose TTL has run out.
// Deadlines are not replicated, so a new leader gives every session its whole TTL again.
func (s *Service) LeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{
		Name: "expire sessions",
		Prepare: func(context.Context) error {
			s.deadlines.Reset()
			return nil
		},
		Run: s.expireSessions,
	}
}

func (s *Service) expireSessions(ctx context.Context) error {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		ids := s.deadlines.expired(s.server.Store(), s.server.Clock().Now())
		if len(ids) > 0 {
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

// deadlines hold the deadline of each session that has a TTL, by the session's ID.
type deadlines struct{ ttl.Table[string] }

// renew restarts a session's TTL. It returns false if the session has expired already.
func (d *deadlines) renew(session *Session, now time.Time) bool {
	if session.Lifetime == 0 {
		return true
	}
	return d.Renew(session.ID, now.Add(ttlMultiplier*session.Lifetime))
}

// expired returns the IDs of sessions whose TTL has run out. They cannot be renewed after that.
func (d *deadlines) expired(from *store.Store, now time.Time) (ids []string) {
	withTTL := func(yield func(string, ttl.Lease) bool) {
		for session := range Sessions.Scan(from.Snapshot(), "") {
			if session.Lifetime == 0 {
				continue
			}
			if !yield(session.ID, ttl.Lease{TTL: ttlMultiplier * session.Lifetime}) {
				return
			}
		}
	}
	return d.Sweep(now, maxExpiredPerSweep, withTTL)
}
