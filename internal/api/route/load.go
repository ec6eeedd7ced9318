package route

import (
	"context"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"

	"muster/internal/api/link"
	"muster/internal/api/wire"
)

const (
	maxQueuedLists = 16_384
	maxQueueTime   = 10 * time.Second
	// maxUnsentBytes bounds the large replies that wait for slow readers.
	maxUnsentBytes = 1 << 30
)

// A listLimiter lets only a few lists be built at once. Go shares the processors equally
// among goroutines, so a thousand busy handlers would starve Raft of its heartbeats.
type listLimiter struct {
	slots  chan struct{}
	queued atomic.Int64
	unsent *link.ReplyBudget
}

func newListLimiter(unsent *link.ReplyBudget) *listLimiter {
	return &listLimiter{slots: make(chan struct{}, max(2, runtime.GOMAXPROCS(0))), unsent: unsent}
}

func overloaded(why string) error {
	return wire.Errorf(http.StatusServiceUnavailable, "The server is overloaded: %s. Try again later.", why)
}

func (l *listLimiter) acquire(ctx context.Context) error {
	if l.unsent.Exceeded() {
		return overloaded("too many large replies wait for slow readers")
	}
	select {
	case l.slots <- struct{}{}:
		return nil
	default:
	}
	defer l.queued.Add(-1)
	if l.queued.Add(1) > maxQueuedLists {
		return overloaded("too many lists wait to be built")
	}
	select {
	case l.slots <- struct{}{}:
		return nil
	case <-time.After(maxQueueTime):
		return overloaded("this list waited too long to be built")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *listLimiter) release() { <-l.slots }

// evaluateList is evaluate for a handler whose work grows with the state. Such a handler waits for nothing.
func evaluateList(r *Request) (*answer, error) {
	if err := r.router.lists.acquire(r.Context()); err != nil {
		return nil, err
	}
	defer r.router.lists.release()
	return evaluate(r)
}
