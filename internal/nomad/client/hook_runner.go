package client

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// A hookRunner runs a list of hooks: their set-up in order, and their undoing in reverse order.
// One goroutine at a time may use it, except for update and destroy.
type hookRunner struct {
	hooks  []hook
	scopes []*hookScope // one for each hook

	lifetime  context.Context      // background work ends with it at the latest
	onWaiting func(message string) // is told what a hook is waiting for
	parallel  sync.WaitGroup       // see hookScope.inParallel
}

func newHookRunner(lifetime context.Context, hooks []hook, onWaiting func(message string)) *hookRunner {
	r := &hookRunner{hooks: hooks, lifetime: lifetime, onWaiting: onWaiting}
	for i := range hooks {
		r.scopes = append(r.scopes, &hookScope{runner: r, index: i})
	}
	return r
}

// restore restores every hook, even after one has failed.
func (r *hookRunner) restore() (err error) {
	for _, h := range r.hooks {
		err = errors.Join(err, h.restore())
	}
	return err
}

// prestart runs the hooks that are not done, and stops at the first error.
// Only a hook that has to wait gives up when ctx ends, so work that is finished is always reported as such.
func (r *hookRunner) prestart(ctx context.Context) error { return r.setUp(ctx, hook.prestart) }

// resume is like prestart, for what an earlier agent has set up.
func (r *hookRunner) resume(ctx context.Context) error { return r.setUp(ctx, hook.resume) }

// setUp ends the background work of a hook that fails, so that the next attempt starts that hook afresh.
// The hooks before it stay set up.
func (r *hookRunner) setUp(ctx context.Context, step func(hook, context.Context, *hookScope) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer r.parallel.Wait()
	for i, scope := range r.scopes {
		if scope.done {
			continue
		}
		if err := step(r.hooks[i], ctx, scope); err != nil {
			cancel()
			scope.stop()
			return err
		}
	}
	return nil
}

func (r *hookRunner) update() {
	for _, h := range r.hooks {
		h.update()
	}
}

// stop ends the hooks' background work and undoes nothing else. The next prestart runs every hook again.
func (r *hookRunner) stop() { r.stopFrom(0) }

func (r *hookRunner) stopFrom(first int) {
	for _, scope := range slices.Backward(r.scopes[first:]) {
		scope.stop()
	}
}

// poststop undoes each hook, after ending its background work.
func (r *hookRunner) poststop(ctx context.Context) {
	for i, h := range slices.Backward(r.hooks) {
		r.scopes[i].stop()
		h.poststop(ctx)
	}
}

// destroy stops at the first error, since what an earlier hook made may still be in use then.
func (r *hookRunner) destroy() error {
	for _, h := range slices.Backward(r.hooks) {
		if err := h.destroy(); err != nil {
			return err
		}
	}
	return nil
}

// A hookScope is what the runner offers one hook during its set-up.
type hookScope struct {
	runner *hookRunner
	index  int
	done   bool

	ctx    context.Context // of the background work; nil while there is none
	cancel context.CancelFunc
	work   sync.WaitGroup
}

// markDone has the runner skip the hook before later runs of the task, until the hook is stopped.
func (s *hookScope) markDone() { s.done = true }

// background runs f until the hook is stopped, which may be several runs of the task later.
// It may be called during the set-up, and from the hook's background work.
func (s *hookScope) background(f func(context.Context)) {
	if s.ctx == nil {
		s.ctx, s.cancel = context.WithCancel(s.runner.lifetime)
	}
	ctx := s.ctx
	s.work.Go(func() { f(ctx) })
}

// inParallel runs f while the later hooks are set up. The set-up ends only when f has returned,
// so f must return when the set-up's context ends.
func (s *hookScope) inParallel(f func()) { s.runner.parallel.Go(f) }

// stop ends the hook's background work, and waits for it.
func (s *hookScope) stop() {
	if s.ctx != nil {
		s.cancel()
		s.work.Wait()
		s.ctx = nil
	}
	s.done = false
}

// stopLaterHooks is for a hook that replaces something on which the later hooks have built. They then run again.
func (s *hookScope) stopLaterHooks() { s.runner.stopFrom(s.index + 1) }

// waiting says what the hook is waiting for, in a task event.
func (s *hookScope) waiting(message string) { s.runner.onWaiting(message) }

// waitingOn says that the hook is waiting for an error to pass.
func (s *hookScope) waitingOn(err error) { s.waiting("Waiting: " + err.Error()) }

// retry calls try until it succeeds, and says that the hook is waiting after the first failure.
// It returns an error only if ctx ends.
func (s *hookScope) retry(ctx context.Context, try func() error) error {
	var once sync.Once
	failed := func(err error) {
		once.Do(func() { s.waitingOn(err) })
	}
	if !retry(ctx, try, failed) {
		return ctx.Err()
	}
	return nil
}
