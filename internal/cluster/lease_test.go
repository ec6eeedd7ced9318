package cluster

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func TestALeaderThatHandsOverStopsReadingBeforeItsSuccessorServes(t *testing.T) {
	t.Parallel()
	old := lead(t, patient("first")) // below Level2, so that no crashWatch stands
	next := followPatiently(t, old, 2)[0]
	check(t, old.Await(t.Context(), Consistent))

	// The old leader is cut off just as its order to stand arrives, and so does not hear of the election.
	old.port.close()
	sender := raft.NewNetworkTransport(raftStreamLayer{lead(t, config("")).port.raft, Dialer{}}, 1, time.Minute, io.Discard)
	defer sender.Close()
	order := &raft.TimeoutNowRequest{RPCHeader: old.crashWatch.header()}
	check(t, sender.TimeoutNow(raft.ServerID(next.ID()), raft.ServerAddress(next.Addr()), order, new(raft.TimeoutNowResponse)))
	eventually(t, "a new leader", next.Leading)
	if old.Serves(Leased) {
		t.Error("two leaders serve reads")
	}
}

func TestANonVoterConfirmsNoConsistentRead(t *testing.T) {
	t.Parallel()
	leader := lead(t, patient("first"))
	nonVoter := joinPatiently(t, leader, "non-voter", false)
	voters := followPatiently(t, leader, 2)
	awaitIndex(t, nonVoter, mustAddNote(t, leader, "a"))
	check(t, leader.Await(t.Context(), Consistent))
	for _, s := range voters {
		check(t, s.Close())
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*leaseLength)
	defer cancel()
	if leader.Await(ctx, Consistent) == nil {
		t.Error("a leader without a quorum served a consistent read")
	}
}
