// Package kv is the key/value store, with check-and-set and session locks.
//
// # The path of a write
//
// Take PUT /v1/kv/app/port, sent to any agent.
//
//  1. [Routes] (routes.go) declares the route, with key:write on the key as its need. consul.New passes the routes to the agent's router.
//  2. The router's Request.serve (api/route/serve.go) takes the request. On an agent that is not the leader, forwardToServer
//     (api/route/forward.go) sends it on as HTTP, through link.Link and cluster.Upstream.Do, to the leader's cluster port.
//     There route.ClusterPortHandler gives it to the same Request.serve, which resolves the token, checks the need, and calls the handler.
//  3. The handler, Config.put (write.go), turns the request into an [Op], validates it, and calls applyOp.Run.
//  4. applyOp (apply.go) is a store.Command. Run encodes the Op and passes it to the request, which is a store.Log
//     and calls cluster.Server.Append. That commits it through Raft, as the comment of package cluster describes.
//  5. Every server runs applyOp's function in store.Store.Apply. [Op.Apply] checks any CAS index or lock, and puts the
//     [Entry] in the table entries (entry.go). The table's hook touches the key's topic.
//  6. The store publishes a new snapshot, and wakes the blocking queries on that topic. Their handlers (read.go) run again.
//  7. On the leader, Run returns whether the Op's condition held, and the router sends that as the reply: true or false.
//
// A transaction (package txn) carries the same Ops in a command of its own.
//
// # Locks
//
// An entry's Session holds its lock. When a session ends, a hook on the table of sessions releases
// its locks within the same command, and starts their lock delays (lock.go).
package kv
