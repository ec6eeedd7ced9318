package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// deregisterTimeout is how long a stop waits for the servers to drop the services, before the delay begins anyway.
const deregisterTimeout = 2 * time.Second

// run takes the allocation from wherever it stands to its end.
func (a *allocRunner) run(ctx context.Context) {
	a.update(func() {})
	if a.holds(a.ended) {
		return
	}
	if a.holds(func() bool { return a.Admitted }) || a.admit(ctx) {
		for _, t := range a.tasks {
			a.client.spawn(t.run)
		}
		if !a.await(ctx, a.shouldShutDown) || !a.shutDown(ctx) || !a.await(ctx, func() bool { return !a.anyTask((*taskRunner).alive) }) {
			return
		}
	} else if ctx.Err() != nil {
		return
	}
	for _, t := range a.tasks {
		if err := t.dir(nil).Wipe(); err != nil {
			a.client.logger.Warn("a task's secrets could not be removed", "alloc", a.id, "task", t.name, "error", err)
		}
	}
	a.update(func() {
		for _, t := range a.tasks {
			t.markDead(time.Now())
		}
		a.Ending = true
		a.Ended = time.Now()
	})
}

// admit waits for room and builds the directory. It reports false if the tasks are never to start.
func (a *allocRunner) admit(ctx context.Context) bool {
	if !a.awaitServers(ctx, a.stopped) {
		return false
	}
	ancestors := a.ancestors()
	for told := false; ; told = true {
		var freed <-chan struct{}
		stopped := a.holds(func() bool {
			if c := claimOf(a.assignment); !a.stopped() {
				c.displaces = append(c.displaces, ancestors...)
				freed = a.client.resources.tryClaim(c)
			}
			return a.stopped()
		})
		if stopped {
			return false
		} else if freed == nil {
			break
		} else if !told {
			a.emit(event(api.TaskSetup, "Waiting for stopping allocations to free their ports, resources or data"))
		}
		if !a.awaitOr(ctx, freed, a.stopped) {
			return false
		}
	}
	a.inherit(ancestors)
	err := a.dir.Build()
	a.update(func() {
		for _, t := range a.tasks {
			if err != nil {
				t.fail(setupFailure(err))
			}
		}
		a.Admitted = err == nil
	})
	return err == nil
}

// awaitServers waits until this agent has heard from the servers, or unless comes true.
// What the journal says may be out of date, so nothing starts on its word alone.
func (a *allocRunner) awaitServers(ctx context.Context, unless func() bool) bool {
	return a.awaitOr(ctx, a.client.allocsReceived, unless)
}

// ancestors returns the allocation that this one replaces, and the ones before
// that up to the first that has run, as far as they are on this node.
func (a *allocRunner) ancestors() (ids []string) {
	for next, ran := a, false; !ran; {
		var id string
		next.locked(func() { id = next.assignment.PreviousAllocation })
		next = a.client.find(id)
		if next == nil || slices.Contains(ids, id) {
			break
		}
		ids = append(ids, id)
		ran = next.holds(func() bool { return next.Admitted })
	}
	return ids
}

// inherit takes over a sticky disk. As in Nomad, the allocation starts without it if that fails.
func (a *allocRunner) inherit(ancestors []string) {
	if len(ancestors) == 0 || !a.holds(func() bool { return *a.group().EphemeralDisk.Sticky }) {
		return
	}
	previous := a.client.find(ancestors[len(ancestors)-1])
	if previous == nil || !previous.holds(previous.ended) { // a canary runs beside it
		return
	}
	var names []string
	for _, t := range a.tasks {
		names = append(names, t.name)
	}
	if err := a.dir.Inherit(previous.dir, names); err != nil {
		a.emit(event(api.TaskSetup, fmt.Sprintf("The data of allocation %.8s could not be moved here: %v", previous.id, err)))
	}
}

// emit gives every task an event.
func (a *allocRunner) emit(e api.TaskEvent) {
	a.update(func() {
		for _, t := range a.tasks {
			t.record(e)
		}
	})
}

// shouldShutDown reports whether it is time to stop whatever still runs. It needs a.mu.
func (a *allocRunner) shouldShutDown() bool {
	return a.leaving() || a.anyTask((*taskRunner).deadLeader) || !a.anyTask(func(t *taskRunner) bool { return t.blocksPoststop() && !t.sidecar })
}

// shutDown withdraws the services, and stops the leader, the other tasks and then the sidecars.
func (a *allocRunner) shutDown(ctx context.Context) bool {
	var delay time.Duration
	var advertised bool
	a.update(func() {
		if why := a.shutdownEvent(); why != nil && !a.Ending {
			for _, t := range a.tasks {
				if t.blocksPoststop() {
					t.record(*why)
				}
			}
		}
		if asked := a.group().ShutdownDelay; asked != nil && !a.skipsShutdownDelay() && a.anyTask((*taskRunner).running) {
			delay = *asked
		}
		a.Ending = true
		advertised = a.Advertised
	})
	if advertised {
		a.awaitDeregistration(ctx)
	}
	if delay > 0 {
		a.emit(delayEvent(delay))
		a.pause(ctx, delay, nil, func() bool { return a.skipsShutdownDelay() || !a.anyTask((*taskRunner).blocksPoststop) })
	}
	return a.kill(ctx, func(t *taskRunner) bool { return t.blocksPoststop() && t.spec().Leader }) &&
		a.kill(ctx, func(t *taskRunner) bool { return t.blocksPoststop() && !t.sidecar }) &&
		a.kill(ctx, (*taskRunner).blocksPoststop)
}

// awaitDeregistration gives the servers and Consul a moment to learn which services are gone.
func (a *allocRunner) awaitDeregistration(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, deregisterTimeout)
	defer cancel()
	a.client.reports.flush(ctx, a)
	a.await(ctx, a.listed)
}

// shutdownEvent needs a.mu. It returns nil if the servers asked for the end.
func (a *allocRunner) shutdownEvent() *api.TaskEvent {
	if i := slices.IndexFunc(a.tasks, (*taskRunner).failed); i >= 0 {
		e := event(api.TaskSiblingFailed, fmt.Sprintf("Task's sibling %q failed", a.tasks[i].name), "failed_sibling", a.tasks[i].name)
		e.FailedSibling = a.tasks[i].name
		return &e
	}
	switch {
	case a.stopped():
		return nil
	case a.anyTask((*taskRunner).deadLeader):
		return new(event(api.TaskLeaderDead, "Leader Task in Group dead"))
	}
	return new(event(mainTasksDead, "Main tasks in the group died"))
}

// kill stops the living tasks that pick accepts, and reports whether they died before ctx ended.
func (a *allocRunner) kill(ctx context.Context, pick func(*taskRunner) bool) bool {
	if a.holds(func() bool { return a.anyTask(pick) }) {
		a.update(func() {
			for _, t := range a.tasks {
				t.killRequested = t.killRequested || pick(t)
			}
		})
	}
	return a.await(ctx, func() bool { return !a.anyTask(pick) })
}

// mayStart reports whether the tasks that go before t have done their part. It needs a.mu.
func (t *taskRunner) mayStart() bool {
	switch {
	case t.Began || t.lifecycle == api.TaskLifecycleHookPrestart:
		return true
	case t.lifecycle == api.TaskLifecycleHookPoststop:
		return t.alloc.Ending && !t.alloc.anyTask((*taskRunner).blocksPoststop)
	case t.lifecycle == api.TaskLifecycleHookPoststart:
		return !t.alloc.anyTask(func(other *taskRunner) bool { return other.lifecycle == "" && !other.Began })
	}
	return !t.alloc.anyTask(func(other *taskRunner) bool {
		return other.lifecycle == api.TaskLifecycleHookPrestart && (other.Failed || !other.Began || !other.sidecar && other.alive())
	})
}
