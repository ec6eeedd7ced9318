// Package cluster replicates the store with Raft, and finds other agents by gossip.
// It knows nothing of keys, services or jobs.
//
// # The path of a write
//
// A [Server] is the store.Log to which store.Command.Run passes its call.
//
//  1. [Server.Append] refuses a call that needs a higher feature level, and queues any other in the writeBatcher (batch.go).
//  2. The writeBatcher takes all the calls that are waiting, encodes them as one log entry, and passes that to
//     Raft's Apply. One entry is in flight at a time. On a follower this fails with [ErrNotLeader].
//  3. Raft writes the entry to its log (storage.go, failstop.go), and sends it to the followers (transport.go).
//  4. Once a quorum has the entry, Raft calls fsm.Apply (fsm.go) on each server, and that calls store.Store.Apply.
//     The store runs the commands, publishes a new snapshot and wakes the blocking queries, as its package comment describes.
//  5. On the leader, Raft returns the commands' outcomes to the writeBatcher, which gives each caller its own.
//
// # Reads and leadership
//
// A read calls [Server.Await] with its [Consistency], and then reads the store's latest snapshot. A new leader serves
// nothing until it has applied the whole log and prepared each [LeaderTask] (leader.go). A follower that finds the leader's
// process gone starts an election at once (crash.go), and a short lease on reads makes that safe if it is wrong (lease.go).
//
// # The cluster port
//
// Each server has one TCP port (port.go) for Raft and for the HTTP requests that other agents forward. A connection's
// first byte names its protocol. Callers prove who they are with a certificate or with the gossip key ([PortKeys]).
// A [Dialer] opens such connections, and an [Upstream] sends requests over them and fails over between servers.
//
// # Gossip
//
// A [Pool] is an agent's membership of the LAN or the WAN gossip pool, which serf runs.
package cluster
