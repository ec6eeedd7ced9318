package cluster

import "github.com/hashicorp/raft"

// SetHeartbeatHandler implements raft.Transport. Raft handles a heartbeat on the connection's goroutine, so that a slow
// disk does not delay it. That is safe only for a heartbeat that changes neither term nor state, so the others go to Raft's main loop.
//
// Otherwise a deposed leader's main loop, which has not seen the change, stores its next entry under the new leader's
// term. The two logs then differ in an entry that Raft takes to be the same (github.com/hashicorp/raft/issues/695).
func (t transport) SetHeartbeatHandler(handleAtOnce func(raft.RPC)) {
	t.NetworkTransport.SetHeartbeatHandler(func(rpc raft.RPC) {
		r := t.server.raft // the port accepts no connection before this is set
		heartbeat, ok := rpc.Command.(*raft.AppendEntriesRequest)
		if ok && heartbeat.Term == r.CurrentTerm() && r.State() == raft.Follower {
			handleAtOnce(rpc)
			return
		}
		select {
		case t.admitted <- rpc:
		case <-t.server.stopped.Done():
			rpc.Respond(nil, ErrStopped)
		}
	})
}
