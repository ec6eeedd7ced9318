package client

import (
	"context"
	"fmt"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/client/driver"
)

// errNotRunning quotes the task's last event, which says what it waits for or how it ended. It takes the lock.
func errNotRunning(t *task) error {
	var state, last string
	t.a.locked(func() { state, last = t.State, t.Events[len(t.Events)-1].DisplayMessage })
	return wire.Conflict("Task not running: %q is %s; its last event: %s", t.name, state, last)
}

// signal sends the task's present run a signal.
func (t *task) signal(name, reason string) error {
	var p driver.Process
	if t.a.locked(func() { p = t.process }); p == nil {
		return errNotRunning(t)
	}
	if err := p.Signal(name); err != nil {
		return err
	}
	e := event(api.TaskSignaling, fmt.Sprintf("Task being sent signal %s: %s", name, reason), "task_signal", name, "task_signal_reason", reason)
	e.TaskSignal, e.TaskSignalReason = name, reason
	t.tell(e)
	return nil
}

// exec runs a command beside the task's present run, and ends it with that run.
func (t *task) exec(ctx context.Context, c driver.Command) (int, error) {
	var p driver.Process
	if t.a.locked(func() { p = t.process }); p == nil {
		return 0, errNotRunning(t)
	}
	d, run, _, err := t.resolve()
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-p.Done():
		case <-t.a.r.ctx.Done():
		case <-ctx.Done():
		}
		cancel()
	}()
	return d.Exec(ctx, run, c)
}
