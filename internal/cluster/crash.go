package cluster

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"muster/internal/lib/wait"
	"muster/internal/store"
)

const (
	// probeAfter is the silence after which a follower probes its leader. A healthy leader calls at least every 100 ms.
	probeAfter   = 250 * time.Millisecond
	probeTimeout = time.Second
	// The pause between probes of a leader that stays silent grows from firstProbePause to probeAfter.
	firstProbePause = 10 * time.Millisecond
	// pollTimeout is how long a follower waits for a quorum of voters to agree, and pollGrace how long it then waits for the others.
	pollTimeout = 2 * time.Second
	pollGrace   = 200 * time.Millisecond
	// pollTerm marks a RequestPreVote as a crashWatch's poll. Raft never asks with this term, and never grants it.
	pollTerm = 0
)

// A crashWatch replaces a leader whose process has ended, without waiting for Raft's heartbeat timeout.
//
// When a Raft connection ends or the leader is silent, a follower dials the leader's cluster port. The kernel
// accepts for a process that is slow, busy or frozen, so only a refusal counts as a crash. The follower then polls the other voters.
// Each agrees if it was refused too and the follower outranks it, so the best of them goes on and the votes are not split.
// With a quorum and no objection, that follower starts an election. Whatever this does not settle is left to Raft's timeouts.
type crashWatch struct {
	server    *Server
	transport transport
	connEnded <-chan struct{}
	leader    raft.Server // the last that was known, since Raft forgets it in an election; only run uses it

	// crashedAfter is the time of the last contact with a leader whose port refuses connections, or nil.
	crashedAfter atomic.Pointer[time.Time]
}

func (w *crashWatch) run(ctx context.Context) {
	r := w.server.raft
	for {
		pause := probeAfter - time.Since(r.LastContact())
		if pause <= 0 {
			pause = probeAfter
		}
		select {
		case <-w.connEnded:
			w.probeWhileSilent(ctx)
		case <-time.After(pause):
			w.noteLeader()
			if time.Since(r.LastContact()) >= probeAfter {
				w.probeWhileSilent(ctx)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (w *crashWatch) noteLeader() {
	address, id := w.server.raft.LeaderWithID()
	if id != "" {
		w.leader = raft.Server{ID: id, Address: address}
	}
}

// probeWhileSilent returns once a leader has been heard from, or Raft's own timeout is due.
func (w *crashWatch) probeWhileSilent(ctx context.Context) {
	defer w.crashedAfter.Store(nil)
	r := w.server.raft
	contact := r.LastContact()
	retry := wait.NewBackoff(firstProbePause, probeAfter)
	for r.LastContact().Equal(contact) && time.Since(contact) < 2*r.ReloadableConfig().HeartbeatTimeout {
		w.noteLeader()
		if !w.applies() {
			return
		}
		if w.leaderRefuses(ctx) {
			w.crashedAfter.Store(&contact)
			w.standIfAgreed(ctx)
		} else {
			w.crashedAfter.Store(nil)
		}
		if !retry.Sleep(ctx) {
			return
		}
	}
}

// applies reports whether this server is a voter that has followed another. Below Level2 that one may have no readLease.
func (w *crashWatch) applies() bool {
	s := w.server
	self := raft.ServerID(s.ID())
	followed := w.leader.ID != "" && w.leader.ID != self
	return followed && s.Store().Snapshot().Level >= store.Level2 && hasServer(s.voters(), self)
}

// leaderRefuses probes the leader's cluster port. It sends nothing, so the port logs nothing.
func (w *crashWatch) leaderRefuses(ctx context.Context) bool {
	address, err := w.server.addresses.ServerAddr(w.leader.ID)
	if err != nil {
		address = w.leader.Address
	}
	dialer := net.Dialer{Timeout: probeTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", string(address))
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// leaderCrashed reports whether the leader refused the last probe, and no leader has been heard from since.
func (w *crashWatch) leaderCrashed() bool {
	r := w.server.raft
	contact := w.crashedAfter.Load()
	return contact != nil && contact.Equal(r.LastContact()) && r.State() != raft.Leader
}

// standIfAgreed starts an election if the other voters agree. TimeoutNow is how a leader hands over: it makes Raft skip the
// pre-vote, and voters vote although they still know a leader. TestACrashedLeaderIsReplacedWithoutRaftsTimeout checks this.
func (w *crashWatch) standIfAgreed(ctx context.Context) {
	r := w.server.raft
	term := r.CurrentTerm()
	if r.State() != raft.Follower || !w.poll(ctx) {
		return
	}
	if r.State() != raft.Follower || r.CurrentTerm() != term || !w.leaderCrashed() {
		return
	}
	w.server.config.Logger.Warn("the leader's cluster port refuses connections, starting election", "leader", w.leader.Address)
	done := make(chan raft.RPCResponse, 1)
	select {
	case w.transport.admitted <- raft.RPC{Command: &raft.TimeoutNowRequest{RPCHeader: w.header()}, RespChan: done}:
		<-done // Raft answers each request that it takes
	case <-ctx.Done():
	}
}

func (w *crashWatch) header() raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(w.server.ID()), Addr: []byte(w.server.Addr())}
}

// poll reports whether a quorum of voters agrees that this server should stand, and none objects.
func (w *crashWatch) poll(ctx context.Context) bool {
	own := w.rank()
	request := &raft.RequestPreVoteRequest{RPCHeader: w.header(), Term: pollTerm, LastLogTerm: own.term, LastLogIndex: own.index}
	voters := w.server.voters()
	missing := quorum(voters) - 1
	others := slices.DeleteFunc(voters, func(voter raft.Server) bool { return string(voter.ID) == own.id || voter.ID == w.leader.ID })
	replies := make(chan *raft.RequestPreVoteResponse, len(others)) // nil for a voter that was not reached
	for _, voter := range others {
		w.server.group.Go(func() {
			reply := new(raft.RequestPreVoteResponse)
			if err := w.transport.RequestPreVote(voter.ID, voter.Address, request, reply); err != nil {
				reply = nil
			}
			replies <- reply
		})
	}
	timeout := time.NewTimer(pollTimeout)
	defer timeout.Stop()
	for range others {
		select {
		case reply := <-replies:
			if reply == nil {
				continue
			}
			if !reply.Granted {
				return false
			}
			missing--
			if missing == 0 {
				timeout.Reset(pollGrace)
			}
		case <-timeout.C:
			return missing <= 0
		case <-ctx.Done():
			return false
		}
	}
	return missing <= 0
}

// answer is this server's reply to another's poll.
func (w *crashWatch) answer(poll *raft.RequestPreVoteRequest) *raft.RequestPreVoteResponse {
	asker := rank{term: poll.LastLogTerm, index: poll.LastLogIndex, id: string(poll.ID)}
	agreed := w.leaderCrashed() && hasServer(w.server.voters(), raft.ServerID(poll.ID)) && asker.above(w.rank())
	return &raft.RequestPreVoteResponse{RPCHeader: w.header(), Granted: agreed}
}

// A rank orders servers by their last log entry, as Raft's votes do, and then by ID.
type rank struct {
	term, index uint64
	id          string
}

func (a rank) above(b rank) bool {
	return cmp.Or(cmp.Compare(a.term, b.term), cmp.Compare(a.index, b.index), cmp.Compare(a.id, b.id)) > 0
}

// rank reads Raft's statistics, since nothing else gives the term of an entry that only a snapshot holds.
// TestTheLastEntryRanksAServer checks their names.
func (w *crashWatch) rank() rank {
	stats := w.server.raft.Stats()
	number := func(name string) uint64 {
		n, _ := strconv.ParseUint(stats[name], 10, 64)
		return n
	}
	last := "last_log"
	if number("last_snapshot_index") > number("last_log_index") {
		last = "last_snapshot"
	}
	return rank{term: number(last + "_term"), index: number(last + "_index"), id: w.server.ID()}
}
