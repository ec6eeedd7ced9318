package cluster

import (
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
