package cluster

import (
	"net/netip"
	"testing"

	"github.com/hashicorp/raft"

	"muster/internal/store"
)

// reopen starts a server on the port that s had.
func reopen(t *testing.T, s *Server, c Config) *Server {
	t.Helper()
	c.Bootstrap = false
	c.Bind = netip.MustParseAddrPort(s.Addr())
	c.Advertise = c.Bind
	next, err := Open(c, store.New())
	check(t, err)
	t.Cleanup(func() { _ = next.Close() })
	next.Lead()
	return next
}

func TestAnEmptyServerCannotVoteForTheOneWhoseAddressItTook(t *testing.T) {
	leader := lead(t, patient("first"))
	current := joinPatiently(t, leader, "current", true)
	c := patient("lagging")
	c.Bootstrap = false
	c.DataDir = t.TempDir()
	lagging, err := Open(c, store.New())
	check(t, err)
	check(t, leader.PutPeer(t.Context(), Peer{ID: c.NodeID, Address: lagging.Addr(), Voter: true}))
	awaitIndex(t, lagging, mustAddNote(t, leader, "on all three"))
	check(t, lagging.Close())
	mustAddNote(t, leader, "on two")
	check(t, leader.Close())

	reopen(t, leader, patient("empty"))
	lagging = reopen(t, lagging, c)
	term := lagging.Term()
	check(t, lagging.startElection())
	eventually(t, "a candidate", func() bool { return lagging.raft.State() != raft.Follower })
	wantNoElection(t, term, lagging, current)
	if lagging.Elected() {
		t.Error("a server that lacks an acknowledged write leads")
	}
}
