package client

import (
	"context"
	"fmt"
	"time"
)

// A task that has never run waits saveFailsAfter for the journal. It then fails, so that another node can run it.
const saveFailsAfter = 10 * time.Second

// A journalHook holds a run back until the journal knows of the run and of what the hooks
// before this one have done. Without that, the next agent would not find the run.
type journalHook struct {
	noopHook
	task *taskRunner
}

// prestart lets the later hooks work during the sync of the disk.
func (h *journalHook) prestart(ctx context.Context, scope *hookScope) error {
	a := h.task.alloc
	saved := a.client.saves.mark(a)
	scope.inParallel(func() { h.await(ctx, scope, saved) })
	return nil
}

// await returns once saved is closed, the task must stop, or ctx ends.
func (h *journalHook) await(ctx context.Context, scope *hookScope, saved <-chan struct{}) {
	t := h.task
	a := t.alloc
	began := time.Now()
	reported := false
	for {
		a.pause(ctx, time.Second, saved, t.mustStop)
		if ctx.Err() != nil || isClosed(saved) || a.holds(t.mustStop) {
			return
		}
		err := a.client.saves.failure()
		if err == nil {
			continue
		}
		err = fmt.Errorf("the client's state cannot be saved: %w", err)
		if time.Since(began) > saveFailsAfter && a.holds(func() bool { return t.Run == 0 }) {
			a.update(func() { t.fail(setupFailure(err)) })
		} else if !reported {
			scope.waitingOn(err)
			reported = true
		}
	}
}
