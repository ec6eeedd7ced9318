package client

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/lib/wait"
)

// A batcher delivers the latest state of the allocations that have changed, to the journal or to the servers.
// All allocations that change during one delivery share the next, and so one disk sync or one request.
type batcher struct {
	deliver func(context.Context, []*allocRunner) error
	gap     time.Duration // the least time between deliveries
	wake    chan struct{}

	mu    sync.Mutex
	dirty map[*allocRunner]bool
	done  chan struct{} // closed once dirty has been delivered
	err   error         // of the latest delivery
}

func newBatcher(deliver func(context.Context, []*allocRunner) error, gap time.Duration) *batcher {
	return &batcher{deliver: deliver, gap: gap, wake: make(chan struct{}, 1), dirty: map[*allocRunner]bool{}, done: make(chan struct{})}
}

// mark queues a. The result is closed once a state no older than the present one has been delivered.
func (b *batcher) mark(a *allocRunner) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dirty[a] = true
	wake(b.wake)
	return b.done
}

// flush reports whether a's present state was delivered before ctx ended.
func (b *batcher) flush(ctx context.Context, a *allocRunner) bool {
	select {
	case <-b.mark(a):
		return true
	case <-ctx.Done():
		return false
	}
}

func (b *batcher) take() ([]*allocRunner, chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	batch := slices.Collect(maps.Keys(b.dirty))
	done := b.done
	b.dirty = map[*allocRunner]bool{}
	b.done = make(chan struct{})
	return batch, done
}

func (b *batcher) try(ctx context.Context, batch []*allocRunner) error {
	err := b.deliver(ctx, batch)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = err
	return err
}

// failure returns the error of the latest delivery, which is being tried again.
func (b *batcher) failure() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err
}

func (b *batcher) run(ctx context.Context, logger hclog.Logger, warning string) {
	for {
		select {
		case <-b.wake:
		case <-ctx.Done():
			return
		}
		batch, done := b.take()
		delivered := retry(ctx, func() error { return b.try(ctx, batch) }, func(err error) { logger.Warn(warning, "error", err) })
		if !delivered {
			for _, a := range batch {
				b.mark(a)
			}
			return
		}
		close(done)
		wait.Sleep(ctx, b.gap)
	}
}
