package client

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/host"
)

// A task that has never run waits saveFailsAfter for the journal. It then fails, so that another node can run it.
const saveFailsAfter = 10 * time.Second

// diskFault says why the node cannot start tasks, or returns "".
func (r *Runner) diskFault() string {
	if err := r.saves.failure(); err != nil {
		return fmt.Sprintf("its state cannot be saved: %v", err)
	}
	if host.Full(r.config.StateDir) {
		return "no space is left on the disk of its state_dir"
	}
	if host.Full(r.config.AllocDir) {
		return "no space is left on the disk of its alloc_dir"
	}
	return ""
}

// Fault says why the node takes no new allocations, or returns "". A nil Runner has none.
func (r *Runner) Fault() string {
	if r == nil {
		return ""
	}
	if refusal := r.self.session.Refusal(); refusal != nil {
		return refusal.Error()
	}
	if fault := r.diskFault(); fault != "" {
		return "The node cannot start tasks: " + fault + "."
	}
	return ""
}

// awaitJournal returns once the journal knows of the task's next run, the task is halted, or ctx ends.
func (t *task) awaitJournal(ctx context.Context) {
	a, began, told := t.a, time.Now(), false
	saved := a.r.saves.mark(a)
	for a.pause(ctx, time.Second, saved, t.halted) && !closed(saved) && !a.holds(t.halted) {
		err := a.r.saves.failure()
		if err == nil {
			continue
		}
		err = fmt.Errorf("the client's state cannot be saved: %w", err)
		a.update(func() {
			if t.Run == 0 && time.Since(began) > saveFailsAfter {
				t.fail(setupFailure(err))
			} else if !told {
				t.record(event(api.TaskSetup, "Waiting: "+err.Error()))
			}
		})
		told = true
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
