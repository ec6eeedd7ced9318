package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func TestASnapshotThatArrivesLateIsNotInstalled(t *testing.T) {
	s := lead(t, config(t.TempDir()))
	mustAddNote(t, s, "early")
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
		mustAddNote(t, s, fmt.Sprint("later", i))
	}
	other := lead(t, config(""))
	sender := raft.NewNetworkTransport(raftStreamLayer{other.port.raft, Dialer{}}, 1, 10*time.Second, io.Discard)
	defer sender.Close()
	var reply raft.InstallSnapshotResponse
	if err := sender.InstallSnapshot("one", raft.ServerAddress(s.Addr()), &late, &reply, &old); err != nil || !reply.Success {
		t.Fatalf("%+v, %v", reply, err)
	}
	if n := notes.Len(s.Store().Snapshot()); n != 4 {
		t.Errorf("%d notes are left of 4", n)
	}
}

func TestAClosedServerLeavesNoRaftConnectionOpen(t *testing.T) {
	for closed, side := range []string{"dialling", "accepting"} {
		t.Run(side, func(t *testing.T) {
			var ports [2]*port
			for i := range ports {
				p, err := listenAndStart(config(""))
				if err != nil {
					t.Fatal(err)
				}
				defer p.close()
				ports[i] = p
			}
			dialled, err := raftStreamLayer{ports[0].raft, Dialer{}}.Dial(raft.ServerAddress(ports[1].listener.Addr().String()), time.Minute)
			if err != nil {
				t.Fatal(err)
			}
			accepted, err := raftStreamLayer{ports[1].raft, Dialer{}}.Accept()
			if err != nil {
				t.Fatal(err)
			}
			ports[closed].close()
			peer := []net.Conn{accepted, dialled}[closed]
			_ = peer.SetDeadline(time.Now().Add(30 * time.Second))
			if _, err := peer.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
				t.Errorf("the peer read %v, want the connection's end", err)
			}
		})
	}
}
