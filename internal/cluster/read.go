package cluster

import (
	"context"
	"math"
	"time"

	"github.com/hashicorp/raft"

	"muster/internal/lib/wait"
)

// A Consistency is how current a read must be.
type Consistency int

// The consistency modes.
const (
	// Leased reads run on a leader whose state has caught up in its term, and that holds its readLease. This is Consul's default mode.
	Leased Consistency = iota
	// Stale reads run on any server whose state has caught up since it started.
	Stale
	// Consistent reads are Leased reads for which a quorum confirms the leader first.
	Consistent
)

// Serves reports whether the store may be read with that consistency now. A nil
// Server, which is what a client agent has, serves nothing.
func (s *Server) Serves(consistency Consistency) bool {
	return s != nil && (consistency == Stale && s.leadership.caughtUp.Load() || s.Leading() && s.leaseCovers(time.Now()))
}

// Elected reports whether this server is the leader, ready to serve or not.
func (s *Server) Elected() bool { return s != nil && s.raft.State() == raft.Leader }

// Await returns nil once the store may be read with that consistency, or ErrNotLeader as soon as
// another server is known to lead. Until then it waits, since a server that has not caught up could
// answer 404 for a key that exists. After the hold timeout it returns ErrNoLeader.
func (s *Server) Await(ctx context.Context, consistency Consistency) error {
	if s == nil {
		return ErrNotLeader
	}
	if !s.Serves(consistency) {
		if err := s.awaitServing(ctx, consistency); err != nil {
			return err
		}
	}
	if consistency == Consistent {
		return s.confirmLeader(ctx)
	}
	return nil
}

// confirmLeader returns nil once a quorum of voters has acknowledged calls that were sent after it began. Raft's VerifyLeader
// starts those calls, but proves less: it also counts non-voters, and replies to calls that were already under way.
func (s *Server) confirmLeader(ctx context.Context) error {
	began := time.Now()
	if err := await(ctx.Done(), s.raft.VerifyLeader()); err != nil {
		return ErrNotLeader
	}
	for {
		changed := s.leadership.changed.Next()
		acknowledged := s.lease.changed.Next()
		confirmed := s.confirmedSince(began)
		if !s.Leading() {
			return ErrNotLeader
		}
		if confirmed {
			return nil
		}
		select {
		case <-changed: // Raft steps down if it hears from no quorum
		case <-acknowledged:
		case <-s.stopped.Done():
			return ErrStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Server) awaitServing(ctx context.Context, consistency Consistency) error {
	arrival := time.Now()
	timeout := time.NewTimer(s.config.HoldTimeout)
	defer timeout.Stop()
	for {
		changed := s.leadership.changed.Next()
		acknowledged := s.lease.changed.Next()
		if consistency == Stale && s.leadership.caughtUp.Load() {
			return nil
		}
		if !s.Leading() {
			acknowledged = nil
		} else if s.leaseCovers(arrival) {
			return nil
		}
		if _, id := s.raft.LeaderWithID(); id != "" && string(id) != s.config.NodeID {
			return ErrNotLeader
		}
		select {
		case <-changed:
		case <-acknowledged:
		case <-timeout.C:
			return ErrNoLeader
		case <-s.stopped.Done():
			return ErrStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// LastContact returns how long ago this server heard from a leader.
func (s *Server) LastContact() time.Duration {
	if s.Elected() {
		return 0
	}
	if last := s.raft.LastContact(); !last.IsZero() {
		return time.Since(last)
	}
	return math.MaxInt64
}

// CatchUp lets a follower serve stale reads once its state has reached the index that
// leaderIndex reports, and returns then or when ctx ends. Raft's own indexes
// cannot tell: a follower learns of commits only as far as its log goes.
func (s *Server) CatchUp(ctx context.Context, leaderIndex func(context.Context) (uint64, error)) {
	var target uint64
	for !s.leadership.caughtUp.Load() {
		if target == 0 && s.Leader() != "" {
			target, _ = leaderIndex(ctx) // asked again if it fails
		}
		if target != 0 && s.Store().Snapshot().Index >= target {
			s.leadership.caughtUp.Store(true)
			s.leadership.changed.Fire()
			return
		}
		if !wait.Sleep(ctx, 50*time.Millisecond) {
			return
		}
	}
}
