package client

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// A batcher delivers the latest state of the allocations that have changed. All
// that change during one delivery share the next, and so one disk sync or one request.
type batcher struct {
	deliver func(context.Context, []*allocation) error
	gap     time.Duration // the least time between deliveries
	wake    chan struct{}

	mu    sync.Mutex
	dirty map[*allocation]bool
	done  chan struct{} // closed once dirty has been delivered
	err   error         // of the latest delivery
}

func newBatcher(deliver func(context.Context, []*allocation) error, gap time.Duration) *batcher {
	return &batcher{deliver: deliver, gap: gap, wake: make(chan struct{}, 1), dirty: map[*allocation]bool{}, done: make(chan struct{})}
}

// mark queues a. The result is closed once a state no older than the present one has been delivered.
func (b *batcher) mark(a *allocation) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dirty[a] = true
	nudge(b.wake)
	return b.done
}

// flush reports whether a's present state was delivered before ctx ended.
func (b *batcher) flush(ctx context.Context, a *allocation) bool {
	select {
	case <-b.mark(a):
		return true
	case <-ctx.Done():
		return false
	}
}

func (b *batcher) take() ([]*allocation, chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	batch, done := slices.Collect(maps.Keys(b.dirty)), b.done
	b.dirty, b.done = map[*allocation]bool{}, make(chan struct{})
	return batch, done
}

func (b *batcher) try(ctx context.Context, batch []*allocation) error {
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

func (b *batcher) run(ctx context.Context, logger hclog.Logger, complaint string) {
	for {
		select {
		case <-b.wake:
		case <-ctx.Done():
			return
		}
		batch, done := b.take()
		if !persist(ctx, func() error { return b.try(ctx, batch) }, func(err error) { logger.Warn(complaint, "error", err) }) {
			for _, a := range batch {
				b.mark(a)
			}
			return
		}
		close(done)
		sleep(ctx, b.gap)
	}
}
