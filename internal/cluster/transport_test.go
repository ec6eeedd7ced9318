package cluster

import (
	"bytes"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func TestASnapshotThatArrivesLateIsNotInstalled(t *testing.T) {
	s := lead(t, config(t.TempDir()))
	mustJot(t, s, "early")
	var old bytes.Buffer
	if err := s.Store().Snapshot().Encode(&old); err != nil {
		t.Fatal(err)
	}
	late := raft.InstallSnapshotRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}, SnapshotVersion: raft.SnapshotVersionMax,
		Term: s.Term(), LastLogIndex: s.raft.AppliedIndex(), LastLogTerm: s.Term(), Size: int64(old.Len()),
		Configuration: raft.EncodeConfiguration(s.raft.GetConfiguration().Configuration()),
	}
	for i := range 3 {
		mustJot(t, s, fmt.Sprint("later", i))
	}
	other := lead(t, config(""))
	sender := raft.NewNetworkTransport(raftLayer{other.port.raft, Dialer{}}, 1, 10*time.Second, io.Discard)
	defer sender.Close()
	var reply raft.InstallSnapshotResponse
	if err := sender.InstallSnapshot("one", raft.ServerAddress(s.Addr()), &late, &reply, &old); err != nil || !reply.Success {
		t.Fatalf("%+v, %v", reply, err)
	}
	if n := notes.Len(s.Store().Snapshot()); n != 4 {
		t.Errorf("%d notes are left of 4", n)
	}
}
