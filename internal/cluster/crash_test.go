package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"muster/internal/store"
)

// patient is a configuration in which Raft's own timeouts take 13 hours or more, so that any election is a crashWatch's.
func patient(id string) Config {
	c := config("")
	c.NodeID = id
	c.Multiplier = 100_000
	c.HoldTimeout = time.Minute
	return c
}

func openPatiently(t *testing.T, id string) *Server {
	t.Helper()
	c := patient(id)
	c.Bootstrap = false
	s, err := Open(c, store.New())
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	s.Lead()
	return s
}

func joinPatiently(t *testing.T, leader *Server, id string, voter bool) *Server {
	t.Helper()
	s := openPatiently(t, id)
	check(t, leader.PutPeer(t.Context(), Peer{ID: id, Address: s.Addr(), Voter: voter}))
	return s
}

// followPatiently gives leader that many voters, and waits until they have its state.
func followPatiently(t *testing.T, leader *Server, n int) (followers []*Server) {
	t.Helper()
	for i := range n {
		followers = append(followers, joinPatiently(t, leader, fmt.Sprint("follower-", i), true))
	}
	index := mustAddNote(t, leader, "before")
	for _, s := range followers {
		awaitIndex(t, s, index)
	}
	return followers
}

func leadAtMaxLevel(t *testing.T, c Config) *Server {
	t.Helper()
	leader := lead(t, c)
	check(t, leader.RaiseLevel(t.Context(), store.MaxLevel))
	return leader
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// awaitSuccessor returns the server that comes to lead, and the others.
func awaitSuccessor(t *testing.T, servers []*Server) (*Server, []*Server) {
	t.Helper()
	at := -1
	eventually(t, "a new leader", func() bool {
		at = slices.IndexFunc(servers, (*Server).Leading)
		return at >= 0
	})
	return servers[at], slices.Delete(slices.Clone(servers), at, at+1)
}

// wantNoElection gives the servers time for several probes and polls.
func wantNoElection(t *testing.T, term uint64, servers ...*Server) {
	t.Helper()
	time.Sleep(4 * probeAfter)
	for _, s := range servers {
		if s.Term() != term {
			t.Errorf("%s went from term %d to %d", s.ID(), term, s.Term())
		}
	}
}

func TestACrashedLeaderIsReplacedWithoutRaftsTimeout(t *testing.T) {
	t.Parallel()
	for _, size := range []int{3, 5} {
		t.Run(fmt.Sprint(size, " servers"), func(t *testing.T) {
			t.Parallel()
			leader := leadAtMaxLevel(t, patient("first"))
			followers := followPatiently(t, leader, size-1)
			for crash := range size / 2 {
				text := fmt.Sprint("before crash ", crash)
				mustAddNote(t, leader, text)
				check(t, leader.Close())
				leader, followers = awaitSuccessor(t, followers)
				if notes.Get(leader.Store().Snapshot(), text) == nil {
					t.Errorf("%s lacks the note %q", leader.ID(), text)
				}
			}
			mustAddNote(t, leader, "after")
		})
	}
}

func TestANonVoterNeitherStandsNorCounts(t *testing.T) {
	t.Parallel()
	leader := leadAtMaxLevel(t, patient("first"))
	last := joinPatiently(t, leader, "z-outranks-all", false)
	first := joinPatiently(t, leader, "a-outranks-none", false)
	followers := followPatiently(t, leader, 2)
	check(t, leader.Close())
	leader, followers = awaitSuccessor(t, followers)
	index := mustAddNote(t, leader, "after")
	left := []*Server{followers[0], first, last}
	for _, s := range left {
		awaitIndex(t, s, index)
	}
	term := leader.Term()
	check(t, leader.Close())
	wantNoElection(t, term, left...)
}

func TestACrashIsLeftToRaftWhileAServerMayBeOfTheLastRelease(t *testing.T) {
	t.Parallel()
	leader := lead(t, patient("first"))
	followers := followPatiently(t, leader, 2)
	term := leader.Term()
	check(t, leader.Close())
	wantNoElection(t, term, followers...)
}

func TestOneFollowerCannotDeposeALeader(t *testing.T) {
	t.Parallel()
	leader := leadAtMaxLevel(t, patient("first"))
	other := joinPatiently(t, leader, "a", true)
	cutOff := openPatiently(t, "b") // which outranks the other
	link, cut := context.WithCancel(t.Context())
	defer cut()
	address := throttle(link, t, cutOff.Addr())
	check(t, leader.PutPeer(t.Context(), Peer{ID: cutOff.ID(), Address: address, Voter: true}))
	awaitIndex(t, cutOff, mustAddNote(t, leader, "before"))
	term := leader.Term()

	// It hears nothing more from the leader, and is refused when it dials.
	cutOff.SetAddressLookup(func(id string) string { return map[string]string{leader.ID(): address}[id] })
	cut()
	eventually(t, "the follower to be refused", cutOff.crashWatch.leaderCrashed)
	wantNoElection(t, term, leader, other, cutOff)
	mustAddNote(t, leader, "after")
}

func TestALeaderThatOnlySeemsCrashedStopsReadingBeforeItsSuccessorServes(t *testing.T) {
	t.Parallel()
	c := patient("first")
	c.HoldTimeout = leaseLength
	old, err := Open(c, store.New())
	check(t, err)
	t.Cleanup(func() { _ = old.Close() })
	old.Lead()
	eventually(t, "a leader", old.Leading)
	check(t, old.RaiseLevel(t.Context(), store.MaxLevel))
	followers := followPatiently(t, old, 2)
	eventually(t, "a lease", func() bool { return old.Serves(Leased) })

	old.port.close() // ends its connections too, while its Raft goes on leading
	successor, _ := awaitSuccessor(t, followers)
	if !old.Leading() || old.Serves(Leased) {
		t.Errorf("once %s serves, the old leader leads: %v, and serves: %v", successor.ID(), old.Leading(), old.Serves(Leased))
	}
	if err := old.Await(t.Context(), Leased); !errors.Is(err, ErrNoLeader) {
		t.Errorf("Await on the old leader = %v", err)
	}
}

func TestAnIdleLeaderRenewsItsLeaseForARead(t *testing.T) {
	t.Parallel()
	leader := leadAtMaxLevel(t, patient("first")) // whose own heartbeats are over an hour apart
	followPatiently(t, leader, 2)
	for range 2 {
		time.Sleep(leaseLength)
		check(t, leader.Await(t.Context(), Leased))
	}
}

func TestTheLeaseNeedsAQuorumOfVoters(t *testing.T) {
	var voters []raft.Server
	for _, id := range []raft.ServerID{"self", "a", "b", "c", "d"} {
		voters = append(voters, raft.Server{ID: id})
	}
	var lease readLease
	start := time.Now().Add(-time.Minute)
	for i, step := range []struct {
		follower   raft.ServerID
		sent, want time.Duration // after start; a want of 0 is no lease
	}{{"a", 5, 0}, {"non-voter", 6, 0}, {"b", 3, 3}, {"c", 9, 5}, {"a", 1, 5}, {"d", 7, 7}} {
		lease.acknowledge(step.follower, start.Add(step.sent))
		if got := max(lease.confirmedAt("self", voters).Sub(start), 0); got != step.want {
			t.Errorf("step %d: confirmed at %d, want %d", i, got, step.want)
		}
	}
}

func TestTheLastEntryRanksAServer(t *testing.T) {
	c := config(t.TempDir())
	s := lead(t, c)
	mustAddNote(t, s, "a")
	if got, want := s.crashWatch.rank(), (rank{s.Term(), s.raft.LastIndex(), s.ID()}); got != want {
		t.Errorf("rank = %v, want %v", got, want)
	}
	check(t, s.raft.Snapshot().Error())
	if stats := s.Stats(); stats["last_snapshot_index"] != stats["last_log_index"] || stats["last_snapshot_term"] != stats["last_log_term"] {
		t.Errorf("the statistics do not show the snapshot: %v", stats)
	}
	ascending := []rank{{1, 9, "z"}, {2, 3, "z"}, {2, 4, "a"}, {2, 4, "b"}}
	for i, a := range ascending {
		for j, b := range ascending {
			if a.above(b) != (i > j) {
				t.Errorf("%v above %v = %v", a, b, a.above(b))
			}
		}
	}
}

func TestTheEndOfARaftConnectionIsReported(t *testing.T) {
	p, err := listenAndStart(config(""))
	check(t, err)
	defer p.close()
	ended := make(chan struct{}, 1)
	layer := raftStreamLayer{p.raft, Dialer{}}
	network := raft.NewNetworkTransport(watchedStreamLayer{layer, ended}, 1, time.Minute, io.Discard)
	defer network.Close()
	conn, err := layer.Dial(raft.ServerAddress(p.listener.Addr().String()), time.Minute)
	check(t, err)
	check(t, conn.Close())
	eventually(t, "the report", func() bool { return len(ended) == 1 })
}

func TestAProbeOfALivePortIsNotLogged(t *testing.T) {
	var log strings.Builder
	var mu sync.Mutex
	c := config("")
	c.Logger = hclog.New(&hclog.LoggerOptions{Output: &log, Mutex: &mu, Level: hclog.Trace})
	p, err := listenAndStart(c)
	check(t, err)
	defer p.close()
	address := p.listener.Addr().String()
	watch := crashWatch{server: new(Server), leader: raft.Server{ID: "other", Address: raft.ServerAddress(address)}}
	for range 20 {
		if watch.leaderRefuses(t.Context()) {
			t.Fatal("a live port counts as a crash")
		}
	}
	// The port closes this connection after it has accepted those before.
	conn, err := net.Dial("tcp", address)
	check(t, err)
	defer conn.Close()
	check(t, conn.(*net.TCPConn).CloseWrite())
	_, _ = io.Copy(io.Discard, conn)
	p.close()
	if log.Len() > 0 {
		t.Errorf("the port logged %s", log.String())
	}
	if !watch.leaderRefuses(t.Context()) {
		t.Error("a closed port does not count as a crash")
	}
}
