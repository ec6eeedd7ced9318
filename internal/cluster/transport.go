package cluster

import (
	"io"
	"time"

	"github.com/hashicorp/raft"
)

// A transport is Raft's NetworkTransport, except that it sends entries in small calls, and keeps outdated snapshots from Raft.
//
// A snapshot that a partition held up can arrive after the follower has gone past it.
// Raft would install it, which takes the state back, and then panic on the
// entries that it has compacted since.
type transport struct {
	*raft.NetworkTransport
	admitted chan raft.RPC
	server   *Server // its lease is told of each acknowledgement outside a pipeline, which includes all heartbeats
}

// maxCallBytes is how much of the log one call carries, unless a single entry is larger.
const maxCallBytes = 1 << 20

// AppendEntries implements raft.Transport. Raft sends 64 entries at once to a follower that lags, whatever their size.
// A follower that could not receive and store them all within the timeout would be sent the same ones for ever.
func (t transport) AppendEntries(id raft.ServerID, to raft.ServerAddress, all *raft.AppendEntriesRequest, reply *raft.AppendEntriesResponse) error {
	sent := time.Now()
	rest := *all
	for n := entriesPerCall(rest.Entries); n < len(rest.Entries); n = entriesPerCall(rest.Entries) {
		part := rest
		last := rest.Entries[n-1]
		part.Entries = rest.Entries[:n]
		part.LeaderCommitIndex = min(rest.LeaderCommitIndex, last.Index) // the follower's entries after last may be of another term
		if err := t.NetworkTransport.AppendEntries(id, to, &part, reply); err != nil || !reply.Success {
			return err
		}
		*reply = raft.AppendEntriesResponse{}
		rest.Entries = rest.Entries[n:]
		rest.PrevLogEntry = last.Index
		rest.PrevLogTerm = last.Term
	}
	err := t.NetworkTransport.AppendEntries(id, to, &rest, reply)
	if err == nil && reply.Success {
		t.server.lease.acknowledge(id, sent)
	}
	return err
}

// entriesPerCall returns how many of entries go into the next call.
func entriesPerCall(entries []*raft.Log) int {
	bytes := 0
	for i, entry := range entries {
		bytes += len(entry.Data)
		if i > 0 && bytes > maxCallBytes {
			return i
		}
	}
	return len(entries)
}

// Consumer implements raft.Transport.
func (t transport) Consumer() <-chan raft.RPC { return t.admitted }

// filterRequests passes all requests but outdated snapshots and a crashWatch's polls to r, until stopped is closed.
func (t transport) filterRequests(r *raft.Raft, watch *crashWatch, stopped <-chan struct{}) {
	for {
		var rpc raft.RPC
		select {
		case rpc = <-t.NetworkTransport.Consumer():
		case <-stopped:
			return
		}
		if poll, ok := rpc.Command.(*raft.RequestPreVoteRequest); ok && poll.Term == pollTerm {
			rpc.Respond(watch.answer(poll), nil)
			continue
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
