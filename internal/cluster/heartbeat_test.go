package cluster

import (
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// sendHeartbeat sends s a heartbeat from another leader.
func sendHeartbeat(t *testing.T, s *Server, term uint64) {
	t.Helper()
	other := openPatiently(t, "other")
	stream := raftStreamLayer{other.port.raft, other.config.Dialer}
	network := raft.NewNetworkTransportWithLogger(stream, 1, time.Minute, hclog.NewNullLogger())
	t.Cleanup(func() { _ = network.Close() })
	heartbeat := &raft.AppendEntriesRequest{RPCHeader: other.crashWatch.header(), Term: term}
	var reply raft.AppendEntriesResponse
	check(t, network.AppendEntries(raft.ServerID(s.ID()), raft.ServerAddress(s.Addr()), heartbeat, &reply))
	if !reply.Success {
		t.Fatalf("the heartbeat of term %d was refused", term)
	}
}

func TestADeposedLeaderStoresNoEntryInItsSuccessorsTerm(t *testing.T) {
	s := lead(t, patient("deposed"))
	mustAddNote(t, s, "in its own term")
	last := s.raft.LastIndex()
	sendHeartbeat(t, s, s.Term()+1)
	if _, err := addNote.Run(t.Context(), s, "too late"); !errors.Is(err, ErrNotLeader) {
		t.Errorf("a write = %v, want %v", err, ErrNotLeader)
	}
	if got := s.raft.LastIndex(); got != last {
		t.Errorf("the log grew from index %d to %d", last, got)
	}
}
