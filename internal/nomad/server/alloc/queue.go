package alloc

import (
	"context"
	"runtime"

	"muster/internal/api/route"
	"muster/internal/cluster"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// A replyQueue has the replies that give nodes new allocations made one after another, on half the processors.
// It has no timer, so on a server with time to spare nothing waits. On a busy one a reply is made from the state
// at its turn, and so holds more: each costs three or four requests, however few allocations it has.
// The replies that wait are also out of Go's run queue, where thousands of them would hold up heartbeats.
type replyQueue struct {
	server *cluster.Server
	turns  chan struct{} // holds one item for each reply being made
}

func newReplyQueue(server *cluster.Server) *replyQueue {
	return &replyQueue{server, make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))}
}

// await waits for a request's turn, or for an order to its node, and gives it the latest state. Call leave once the reply is made.
func (q *replyQueue) await(r *route.Request) (leave func(), _ error) {
	seen := r.State
	r.State = nil // a request that held its snapshot while it waits would keep all the rows that have been replaced since
	leave = q.enter(r.Context(), q.server.Store(), seen, r.AgentName())
	r.State = q.server.Store().Snapshot()
	if err := r.Context().Err(); err != nil {
		return leave, err
	}
	return leave, r.Reauthorize()
}

// enter returns at a node's turn, when it has been given an order since seen, or when ctx ends.
func (q *replyQueue) enter(ctx context.Context, live *store.Store, seen *store.Snapshot, nodeID string) (leave func()) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func(seen *store.Snapshot) {
		defer cancel()
		_ = live.Wait(ctx, seen, state.OrdersTopic(nodeID))
	}(seen)
	select {
	case q.turns <- struct{}{}:
		runtime.Gosched() // whatever else is ready runs first
		return func() { <-q.turns }
	case <-ctx.Done():
		return func() {}
	}
}
