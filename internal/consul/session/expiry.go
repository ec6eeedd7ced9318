package session

import (
	"context"
	"maps"
	"sync"
	"time"

	"muster/internal/store"
)

const (
	// A session lasts for twice its TTL after a renewal. Clients count on that:
	// some ask for half of what they mean.
	grace      = 2
	sweepEvery = 500 * time.Millisecond
	maxPerReap = 1024
)

// leases are the leader's memory of when each session with a TTL runs out.
// They are not replicated: a new leader gives every session its whole time again.
type leases struct {
	mu        sync.Mutex
	deadlines map[string]time.Time // the zero time marks a session whose end has been decided
}

func (l *leases) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deadlines = map[string]time.Time{}
}

// renew reports false if it comes too late.
func (l *leases) renew(session *Session, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if deadline, known := l.deadlines[session.ID]; known && deadline.IsZero() {
		return false
	}
	if session.Lifetime > 0 {
		l.deadlines[session.ID] = now.Add(grace * session.Lifetime)
	}
	return true
}

// overdue returns sessions that have run out, which can no longer be renewed.
func (l *leases) overdue(from *store.Store, now time.Time) (ids []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := from.Snapshot() // under the lock, so that it holds every session that was renewed
	timed := 0
	for session := range Sessions.Scan(state, "") {
		if session.Lifetime == 0 {
			continue
		}
		timed++
		if deadline, known := l.deadlines[session.ID]; !known {
			l.deadlines[session.ID] = now.Add(grace * session.Lifetime)
		} else if now.After(deadline) && len(ids) < maxPerReap {
			l.deadlines[session.ID] = time.Time{}
			ids = append(ids, session.ID)
		}
	}
	if len(l.deadlines) > timed {
		maps.DeleteFunc(l.deadlines, func(id string, _ time.Time) bool { return Sessions.Get(state, id) == nil })
	}
	return ids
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
