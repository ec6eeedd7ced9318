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
func (c *Client) diskFault() string {
	if err := c.saves.failure(); err != nil {
		return fmt.Sprintf("its state cannot be saved: %v", err)
	}
	if host.Full(c.config.StateDir) {
		return "no space is left on the disk of its state_dir"
	}
	if host.Full(c.config.AllocDir) {
		return "no space is left on the disk of its alloc_dir"
	}
	return ""
}

// Fault says why the node takes no new allocations, or returns "". A nil Client has none.
func (c *Client) Fault() string {
	if c == nil {
		return ""
	}
	if refusal := c.node.session.Refusal(); refusal != nil {
		return refusal.Error()
	}
	if fault := c.diskFault(); fault != "" {
		return "The node cannot start tasks: " + fault + "."
	}
	return ""
}

// awaitJournal returns once the journal knows of the task's next run, the task is halted, or ctx ends.
func (t *taskRunner) awaitJournal(ctx context.Context) {
	a := t.alloc
	began := time.Now()
	told := false
	saved := a.client.saves.mark(a)
	for a.pause(ctx, time.Second, saved, t.mustStop) && !isClosed(saved) && !a.holds(t.mustStop) {
		err := a.client.saves.failure()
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

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
