package cluster

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"muster/internal/lib/wait"
)

const (
	// leaseLength is how long a leader may serve reads after it sent a call that a quorum then acknowledged.
	// A longer lease delays each failover, and a shorter one makes more reads wait for a round trip to the followers.
	leaseLength = 400 * time.Millisecond
	// leaseWait is how long a new leader serves nothing. It allows for clocks that run at different rates.
	leaseWait = leaseLength + leaseLength/8
	// firstTerm is the term of a cluster's first election. Raft bootstraps in the term before, which has no leader.
	firstTerm = 2
)

// A readLease keeps a leader that only seems to have crashed, as behind a firewall that rejects connections, from serving
// old values. One of the voters that acknowledged its last call must later vote for its successor,
// so the lease ends less than leaseWait after that election. Raft's own lease, of seconds, is too long for this.
type readLease struct {
	confirmed atomic.Pointer[time.Time] // the latest result of confirmedAt
	renewing  atomic.Bool
	changed   wait.Signal

	mu   sync.Mutex
	sent map[raft.ServerID]time.Time // when the last call that each server acknowledged was sent
}

// acknowledge records that a follower accepted this server as its leader, in a call that was sent at that time.
func (l *readLease) acknowledge(follower raft.ServerID, sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sent == nil {
		l.sent = map[raft.ServerID]time.Time{}
	}
	if sent.After(l.sent[follower]) {
		l.sent[follower] = sent
	}
	l.changed.Fire()
}

// confirmedAt returns the latest time at which a quorum of voters is known to have followed self. It forgets other servers.
func (l *readLease) confirmedAt(self raft.ServerID, voters []raft.Server) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	kept := make(map[raft.ServerID]time.Time, len(voters))
	var times []time.Time
	for _, voter := range voters {
		at := l.sent[voter.ID]
		if voter.ID == self {
			at = time.Now()
		}
		kept[voter.ID] = at
		times = append(times, at)
	}
	l.sent = kept
	if len(times) == 0 {
		return time.Time{}
	}
	slices.SortFunc(times, time.Time.Compare)
	confirmed := times[len(times)-quorum(voters)]
	l.confirmed.Store(&confirmed)
	return confirmed
}

// leaseCovers reports whether the lease lasts beyond the arrival of a read. It has the lease
// renewed once half of it is used, so that a steady stream of reads does not wait.
func (s *Server) leaseCovers(arrival time.Time) bool {
	if confirmed := s.lease.confirmed.Load(); confirmed != nil && arrival.Sub(*confirmed) < leaseLength/2 {
		return true
	}
	age := arrival.Sub(s.lease.confirmedAt(raft.ServerID(s.ID()), s.voters()))
	if age >= leaseLength/2 && s.lease.renewing.CompareAndSwap(false, true) {
		go s.renewLease()
	}
	return age < leaseLength
}

// confirmedSince reports whether a quorum of voters has acknowledged calls that were sent at that time or later.
func (s *Server) confirmedSince(at time.Time) bool {
	if confirmed := s.lease.confirmed.Load(); confirmed != nil && !confirmed.Before(at) {
		return true
	}
	return !s.lease.confirmedAt(raft.ServerID(s.ID()), s.voters()).Before(at)
}

// renewLease makes Raft send its heartbeats now. The transport reports their replies. TestAnIdleLeaderRenewsItsLeaseForARead checks this.
func (s *Server) renewLease() {
	s.raft.VerifyLeader()
	wait.Sleep(s.stopped, leaseLength/4) // limits the rate of renewals
	s.lease.renewing.Store(false)
	s.lease.changed.Fire()
}

// awaitOldLease makes a new leader wait for the end of its predecessor's readLease. It waits however it was elected,
// since voters also disregard a live leader in a transfer of leadership, and after they restart.
func (s *Server) awaitOldLease(ctx context.Context, elected time.Time) error {
	if s.Term() > firstTerm && len(s.voters()) > 1 {
		wait.Sleep(ctx, leaseWait-time.Since(elected))
	}
	return ctx.Err()
}
