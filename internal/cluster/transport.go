package cluster

import (
	"io"

	"github.com/hashicorp/raft"
)

// A transport is Raft's own, except that it keeps outdated snapshots from Raft.
//
// One that a partition held up can arrive after the follower has gone past it.
// Raft would install it, which takes the state back, and then panic on the
// entries that it has compacted since.
type transport struct {
	*raft.NetworkTransport
	admitted chan raft.RPC
}

// Consumer implements raft.Transport.
func (t transport) Consumer() <-chan raft.RPC { return t.admitted }

// screen passes requests to r until stopped is closed.
func (t transport) screen(r *raft.Raft, stopped <-chan struct{}) {
	for {
		var rpc raft.RPC
		select {
		case rpc = <-t.NetworkTransport.Consumer():
		case <-stopped:
			return
		}
		if snapshot, ok := rpc.Command.(*raft.InstallSnapshotRequest); ok && snapshot.LastLogIndex < r.AppliedIndex() {
			// This server holds all that the snapshot does, which is what success tells the sender.
			go func() {
				_, err := io.Copy(io.Discard, rpc.Reader)
				rpc.Respond(&raft.InstallSnapshotResponse{Term: r.CurrentTerm(), Success: err == nil}, err)
			}()
			continue
		}
		select {
		case t.admitted <- rpc:
		case <-stopped:
			return
		}
	}
}
