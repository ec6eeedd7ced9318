package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// errStopped is the cause of an orderly stop.
var errStopped = errors.New("stopped")

// A lifecycle owns an agent's goroutines and whatever must be closed after them.
type lifecycle struct {
	ctx     context.Context // ends when the agent must stop; its cause says why
	stop    context.CancelCauseFunc
	group   sync.WaitGroup
	closers []func() error // added to only while the agent starts
}

func newLifecycle() *lifecycle {
	ctx, stop := context.WithCancelCause(context.Background())
	return &lifecycle{ctx: ctx, stop: stop}
}

// background runs each function in a goroutine of its own, with a context that ends when the agent stops.
func (l *lifecycle) background(functions ...func(context.Context)) {
	for _, run := range functions {
		l.group.Go(func() { run(l.ctx) })
	}
}

// essential is background for a function whose error stops the agent.
func (l *lifecycle) essential(run func(context.Context) error) {
	l.background(func(ctx context.Context) {
		if err := run(ctx); err != nil {
			l.stop(err)
		}
	})
}

// onClose adds a function for finish, which calls the last one first.
func (l *lifecycle) onClose(closer func() error) { l.closers = append(l.closers, closer) }

// Done is closed when the agent has left or failed, and must be closed.
func (l *lifecycle) Done() <-chan struct{} { return l.ctx.Done() }

// failure returns what stopped the agent, unless that was orderly.
func (l *lifecycle) failure() error {
	if cause := context.Cause(l.ctx); !errors.Is(cause, errStopped) {
		return cause
	}
	return nil
}

// finish waits for the goroutines of an agent that has been stopped, and then closes everything.
func (l *lifecycle) finish() error {
	l.group.Wait()
	var errs []error
	for _, closer := range slices.Backward(l.closers) {
		errs = append(errs, closer())
	}
	l.closers = nil
	return errors.Join(errs...)
}
