package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
)

// serverWait is how long a task that has run before waits for the servers, before it goes by what it last knew.
const serverWait = 5 * time.Second

// start starts the next run, once its time has come. It returns nil
// if ctx has ended, or the task has died or is to be tried again.
func (t *taskRunner) start(ctx context.Context) driver.Process {
	a := t.alloc
	t.awaitDelay(ctx)
	a.await(ctx, func() bool { return t.mustStop() || t.mayStart() })

	wanted, release := t.whileWanted(ctx)
	defer release()
	prepared := t.prestart(wanted)
	if ctx.Err() != nil {
		return nil
	}
	var starting bool
	a.locked(func() {
		starting = prepared && !t.mustStop() && t.mayStart()
		t.starting = starting
		t.listening = false
	})
	if starting {
		return t.startDriver(ctx, wanted)
	}
	a.update(func() {
		if t.mustStop() {
			t.markDead(time.Now())
		}
	})
	return nil
}

// awaitDelay waits for the restart delay, for space if the last start lacked it and, for a task that a new agent did not find running, for the servers.
// After the machine has restarted there is no limit to that: it may have been away so long that the task runs elsewhere.
func (t *taskRunner) awaitDelay(ctx context.Context) {
	a := t.alloc
	var notBefore time.Time
	var awaitsServers, awaitsSpace, sameBoot bool
	a.locked(func() {
		notBefore = t.NotBefore
		awaitsServers = t.awaitsServers && !t.isPoststop()
		awaitsSpace = t.awaitsSpace
		t.awaitsSpace = false
		sameBoot = t.Boot != "" && t.Boot == a.client.bootID
		t.delayed = true
	})
	interrupted := func() bool { return t.mustStop() || !t.delayed }
	if awaitsServers && sameBoot {
		a.pause(ctx, serverWait, a.client.allocsReceived, interrupted)
	} else if awaitsServers {
		a.awaitServers(ctx, interrupted)
	}
	a.pause(ctx, time.Until(notBefore), nil, interrupted)
	for awaitsSpace && ctx.Err() == nil && !a.holds(interrupted) {
		a.pause(ctx, time.Second, nil, interrupted)
		awaitsSpace = a.client.spaceFault() != ""
	}
	a.locked(func() { t.delayed = false })
}

// whileWanted returns a context that also ends if the task must not start, and the function that releases it.
func (t *taskRunner) whileWanted(ctx context.Context) (context.Context, func()) {
	wanted, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		t.alloc.await(wanted, t.mustStop)
		cancel()
	})
	return wanted, func() {
		cancel()
		watcher.Wait()
	}
}

// prestart runs the task's prestart hooks, and reports whether they all succeeded.
func (t *taskRunner) prestart(wanted context.Context) bool {
	if wanted.Err() != nil || t.alloc.holds(t.mustStop) {
		return false
	}
	err := t.hooks.prestart(wanted)
	if err != nil && wanted.Err() == nil {
		t.alloc.update(func() { t.handleStartError(err) })
	}
	return err == nil
}

func (t *taskRunner) startDriver(ctx, wanted context.Context) driver.Process {
	var p driver.Process
	d, run, rendered, err := t.driverTask()
	if err == nil {
		p, err = d.Start(wanted, run)
	}
	var address *containerAddress
	if err == nil {
		address, _ = t.findAddress(p) // watch asks again
	}
	t.alloc.update(func() {
		t.starting = false
		t.rendered = rendered
		t.Container = address
		if err == nil {
			t.markRunning(p)
			t.noteCores(d, run.OthersCores)
		} else if ctx.Err() == nil {
			t.handleStartError(driverFailure(err))
		}
	})
	return p
}

// A startError is a failure to start a task that has an event of its own.
// If it is recoverable, the restart policy decides whether the task is tried again.
type startError struct {
	event       api.TaskEvent
	recoverable bool
}

func (e startError) Error() string { return e.event.DisplayMessage }

func driverFailure(err error) error {
	e := event(api.TaskDriverFailure, err.Error(), "driver_error", err.Error())
	e.DriverError = e.DisplayMessage
	return startError{event: e, recoverable: errors.Is(err, driver.ErrTransient)}
}

// A killError fails a task with a Killing event. It is for the hooks that keep
// working while the task runs, whose failures read the same before and after its start.
type killError struct{ error }

// handleStartError records the failure of a prestart hook or of the driver. An error that is
// neither a startError nor a killError fails the task with a Setup Failure. It needs the allocation's lock.
func (t *taskRunner) handleStartError(err error) {
	if _, ok := errors.AsType[killError](err); ok {
		t.fail(killEvent(err.Error()))
		return
	}
	failure, ok := errors.AsType[startError](err)
	if !ok {
		t.fail(setupFailure(err))
		return
	}
	if t.mustStop() {
		return
	}
	t.record(failure.event)
	if fault := t.alloc.client.spaceFault(); fault != "" && failure.recoverable && t.Run > 0 {
		t.awaitsSpace = true
		t.record(event(api.TaskSetup, "Waiting: "+fault))
	} else if failure.recoverable {
		t.applyRestartPolicy(time.Now())
	} else {
		t.giveUp(time.Now(), "Error was unrecoverable")
	}
}
