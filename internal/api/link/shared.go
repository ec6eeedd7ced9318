package link

import (
	"context"
	"sync"
	"time"

	"muster/internal/acl"
)

// FetchBlocking is Fetch for a blocking query that must end by f.Target.Until. All the clients
// of this agent that wait for the same thing, with the same token, share one query to the servers.
func (l *Link) FetchBlocking(ctx context.Context, f Forward) (Reply, error) {
	key := queryKey{f.Path, f.Token, f.Slot, f.Polling}
	q := l.queries.join(key, f.Target.Until, func(ctx context.Context) (Reply, error) { return l.Fetch(ctx, f) })
	defer l.queries.leave(q)
	select {
	case <-q.done:
		return q.reply, q.err
	case <-ctx.Done():
		return Reply{}, ctx.Err()
	}
}

type queryKey struct {
	path    string
	token   acl.Secret
	slot    string
	polling bool
}

// A sharedQuery is one blocking query to the servers.
type sharedQuery struct {
	key      queryKey
	deadline time.Time
	waiters  int // guarded by sharedQueries.mu
	cancel   context.CancelFunc

	done  chan struct{} // closed when reply and err are set
	reply Reply
	err   error
}

// sharedQueries are the queries that a new waiter may join. The zero value works.
type sharedQueries struct {
	mu    sync.Mutex
	byKey map[queryKey]*sharedQuery
}

// join returns a query that ends by deadline, and starts one with fetch if there is none.
func (qs *sharedQueries) join(key queryKey, deadline time.Time, fetch func(context.Context) (Reply, error)) *sharedQuery {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if q := qs.byKey[key]; q != nil && !q.deadline.After(deadline) {
		q.waiters++
		return q
	}
	if qs.byKey == nil {
		qs.byKey = map[queryKey]*sharedQuery{}
	}
	ctx, cancel := context.WithCancel(context.Background())
	q := &sharedQuery{key: key, deadline: deadline, waiters: 1, cancel: cancel, done: make(chan struct{})}
	qs.byKey[key] = q
	go func() {
		q.reply, q.err = fetch(ctx)
		qs.mu.Lock()
		defer qs.mu.Unlock()
		qs.remove(q)
		close(q.done)
	}()
	return q
}

// leave cancels the query when its last waiter has gone.
func (qs *sharedQueries) leave(q *sharedQuery) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q.waiters--
	if q.waiters == 0 {
		qs.remove(q)
		q.cancel()
	}
}

// remove needs qs.mu. A query with an earlier deadline may have taken q's place.
func (qs *sharedQueries) remove(q *sharedQuery) {
	if qs.byKey[q.key] == q {
		delete(qs.byKey, q.key)
	}
}
