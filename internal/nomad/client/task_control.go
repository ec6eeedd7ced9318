package client

import (
	"context"
	"fmt"
	"maps"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/taskenv"
)

// errNotRunning quotes the task's last event, which says what it waits for or how it ended. It takes the lock.
func errNotRunning(t *taskRunner) error {
	var state, last string
	t.alloc.locked(func() {
		state = t.State
		last = t.Events[len(t.Events)-1].DisplayMessage
	})
	return wire.Conflict("Task not running: %q is %s; its last event: %s", t.name, state, last)
}

// signal sends the task's present run a signal.
func (t *taskRunner) signal(name, reason string) error {
	p := t.currentProcess()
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

// signalOrReport is signal for a caller that cannot act on a failure, which becomes a task event instead.
func (t *taskRunner) signalOrReport(signal, reason string) {
	if err := t.signal(signal, reason); err != nil {
		t.emit(event(hookFailed, fmt.Sprintf("%s, but %s could not be sent: %v", reason, signal, err)))
	}
}

// awaitNotStarting waits for the end of a start that is under way. That run may have read
// files which have just changed, and must be told. Any later run reads the new files.
func (t *taskRunner) awaitNotStarting(ctx context.Context) {
	t.alloc.await(ctx, func() bool { return !t.starting })
}

// expand interpolates a command of the job, such as a script or an action. It takes the allocation's lock.
func (t *taskRunner) expand(command string, args []string) []string {
	var env taskenv.Env
	t.alloc.locked(func() { env = t.alloc.env(t.spec(), nil, t.rendered) })
	return env.ExpandAll(append([]string{command}, args...))
}

// exec runs a command beside the task's present run, and ends it with that run.
func (t *taskRunner) exec(ctx context.Context, c driver.Command) (int, error) {
	p := t.currentProcess()
	if p == nil {
		return 0, errNotRunning(t)
	}
	d, run, _, err := t.driverTask()
	if err != nil {
		return 0, err
	}
	if c.Terminal != nil && run.Env["TERM"] == "" { // programs such as top and less need one
		run.Env = maps.Clone(run.Env)
		run.Env["TERM"] = "xterm"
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
