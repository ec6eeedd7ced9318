package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// withdrawTime is how long a stop waits for the servers to drop the services, before the delay begins anyway.
const withdrawTime = 2 * time.Second

// run takes the allocation from wherever it stands to its end.
func (a *allocation) run(ctx context.Context) {
	if a.update(func() {}); a.holds(a.ended) {
		return
	}
	if a.holds(func() bool { return a.Admitted }) || a.admit(ctx) {
		for _, t := range a.tasks {
			a.r.spawn(t.run)
		}
		if !a.await(ctx, a.done) || !a.shutDown(ctx) || !a.await(ctx, func() bool { return !a.any((*task).alive) }) {
			return
		}
	} else if ctx.Err() != nil {
		return
	}
	for _, t := range a.tasks {
		if err := t.dir(nil).Wipe(); err != nil {
			a.r.logger.Warn("a task's secrets could not be removed", "alloc", a.id, "task", t.name, "error", err)
		}
	}
	a.update(func() {
		for _, t := range a.tasks {
			t.die(time.Now())
		}
		a.Ending, a.Ended = true, time.Now()
	})
}

// admit waits for room and builds the directory. It reports false if the tasks are never to start.
func (a *allocation) admit(ctx context.Context) bool {
	if !a.awaitServers(ctx, a.stopped) {
		return false
	}
	ancestors := a.ancestors()
	for told := false; ; told = true {
		var freed <-chan struct{}
		stopped := a.holds(func() bool {
			if c := claimOf(a.want); !a.stopped() {
				c.displaces = append(c.displaces, ancestors...)
				freed = a.r.room.enter(c)
			}
			return a.stopped()
		})
		if stopped {
			return false
		} else if freed == nil {
			break
		} else if !told {
			a.tell(event(api.TaskSetup, "Waiting for stopping allocations to free their ports, resources or data"))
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
func (a *allocation) awaitServers(ctx context.Context, unless func() bool) bool {
	return a.awaitOr(ctx, a.r.heard, unless)
}

// ancestors returns the allocation that this one replaces, and the ones before
// that up to the first that has run, as far as they are on this node.
func (a *allocation) ancestors() (ids []string) {
	for next, ran := a, false; !ran; {
		var id string
		next.locked(func() { id = next.want.PreviousAllocation })
		if next = a.r.find(id); next == nil || slices.Contains(ids, id) {
			break
		}
		ids, ran = append(ids, id), next.holds(func() bool { return next.Admitted })
	}
	return ids
}

// inherit takes over a sticky disk. As in Nomad, the allocation starts without it if that fails.
func (a *allocation) inherit(ancestors []string) {
	if len(ancestors) == 0 || !a.holds(func() bool { return *a.group().EphemeralDisk.Sticky }) {
		return
	}
	previous := a.r.find(ancestors[len(ancestors)-1])
	if previous == nil || !previous.holds(previous.ended) { // a canary runs beside it
		return
	}
	var names []string
	for _, t := range a.tasks {
		names = append(names, t.name)
	}
	if err := a.dir.Inherit(previous.dir, names); err != nil {
		a.tell(event(api.TaskSetup, fmt.Sprintf("The data of allocation %.8s could not be moved here: %v", previous.id, err)))
	}
}

// tell gives every task an event.
func (a *allocation) tell(e api.TaskEvent) {
	a.update(func() {
		for _, t := range a.tasks {
			t.record(e)
		}
	})
}

// done reports whether it is time to stop whatever still runs. It needs a.mu.
func (a *allocation) done() bool {
	return a.leaving() || a.any((*task).deadLeader) || !a.any(func(t *task) bool { return t.beforeStop() && !t.sidecar })
}

// shutDown withdraws the services, and stops the leader, the other tasks and then the sidecars.
func (a *allocation) shutDown(ctx context.Context) bool {
	var delay time.Duration
	var advertised bool
	a.update(func() {
		if why := a.reasonToEnd(); why != nil && !a.Ending {
			for _, t := range a.tasks {
				if t.beforeStop() {
					t.record(*why)
				}
			}
		}
		if asked := a.group().ShutdownDelay; asked != nil && !a.hurried() && a.any((*task).running) {
			delay = *asked
		}
		a.Ending, advertised = true, a.Advertised
	})
	if advertised {
		a.withdraw(ctx)
	}
	if delay > 0 {
		a.tell(delayEvent(delay))
		a.pause(ctx, delay, nil, func() bool { return a.hurried() || !a.any((*task).beforeStop) })
	}
	return a.kill(ctx, func(t *task) bool { return t.beforeStop() && t.spec().Leader }) &&
		a.kill(ctx, func(t *task) bool { return t.beforeStop() && !t.sidecar }) &&
		a.kill(ctx, (*task).beforeStop)
}

// withdraw gives the servers and Consul a moment to learn which services are gone.
func (a *allocation) withdraw(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, withdrawTime)
	defer cancel()
	a.r.reports.flush(ctx, a)
	a.await(ctx, a.listed)
}

// reasonToEnd needs a.mu. It returns nil if the servers asked for the end.
func (a *allocation) reasonToEnd() *api.TaskEvent {
	if i := slices.IndexFunc(a.tasks, (*task).failed); i >= 0 {
		e := event(api.TaskSiblingFailed, fmt.Sprintf("Task's sibling %q failed", a.tasks[i].name), "failed_sibling", a.tasks[i].name)
		e.FailedSibling = a.tasks[i].name
		return &e
	}
	switch {
	case a.stopped():
		return nil
	case a.any((*task).deadLeader):
		return new(event(api.TaskLeaderDead, "Leader Task in Group dead"))
	}
	return new(event(mainTasksDead, "Main tasks in the group died"))
}

// kill stops the living tasks that pick accepts, and reports whether they died before ctx ended.
func (a *allocation) kill(ctx context.Context, pick func(*task) bool) bool {
	if a.holds(func() bool { return a.any(pick) }) {
		a.update(func() {
			for _, t := range a.tasks {
				t.doomed = t.doomed || pick(t)
			}
		})
	}
	return a.await(ctx, func() bool { return !a.any(pick) })
}

// mayStart reports whether the tasks that go before t have done their part. It needs a.mu.
func (t *task) mayStart() bool {
	switch {
	case t.Began || t.hook == api.TaskLifecycleHookPrestart:
		return true
	case t.hook == api.TaskLifecycleHookPoststop:
		return t.a.Ending && !t.a.any((*task).beforeStop)
	case t.hook == api.TaskLifecycleHookPoststart:
		return !t.a.any(func(other *task) bool { return other.hook == "" && !other.Began })
	}
	return !t.a.any(func(other *task) bool {
		return other.hook == api.TaskLifecycleHookPrestart && (other.Failed || !other.Began || !other.sidecar && other.alive())
	})
}
