package client

import (
	"context"
	"fmt"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/client/driver"
)

// errNotRunning quotes the task's last event, which says what it waits for or how it ended. It takes the lock.
func errNotRunning(t *taskRunner) error {
	var state, last string
	t.alloc.locked(func() { state, last = t.State, t.Events[len(t.Events)-1].DisplayMessage })
	return wire.Conflict("Task not running: %q is %s; its last event: %s", t.name, state, last)
}

// signal sends the task's present run a signal.
func (t *taskRunner) signal(name, reason string) error {
	var p driver.Process
	t.alloc.locked(func() { p = t.process })
	if p == nil {
		return errNotRunning(t)
	}
	if err := p.Signal(name); err != nil {
		return err
	}
	e := event(api.TaskSignaling, fmt.Sprintf("Task being sent signal %s: %s", name, reason), "task_signal", name, "task_signal_reason", reason)
	e.TaskSignal = name
	e.TaskSignalReason = reason
	t.emit(e)
	return nil
}

// exec runs a command beside the task's present run, and ends it with that run.
func (t *taskRunner) exec(ctx context.Context, c driver.Command) (int, error) {
	var p driver.Process
	t.alloc.locked(func() { p = t.process })
	if p == nil {
		return 0, errNotRunning(t)
	}
	d, run, _, err := t.driverTask()
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-p.Done():
		case <-t.alloc.client.ctx.Done():
		case <-ctx.Done():
		}
		cancel()
	}()
	return d.Exec(ctx, run, c)
}
