package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// deregisterTimeout is how long a stop waits for the services to be deregistered, before shutdown_delay begins anyway.
const deregisterTimeout = 2 * time.Second

// shouldShutDown reports whether it is time to stop whatever still runs. It needs a.mu.
func (a *allocRunner) shouldShutDown() bool {
	keepsAlive := func(t *taskRunner) bool { return t.blocksPoststop() && !t.sidecar }
	return a.leaving() || a.anyTask((*taskRunner).deadLeader) || !a.anyTask(keepsAlive)
}

// shutDown deregisters the services, waits for the group's shutdown_delay, and then
// stops the leader, the other tasks and the sidecars, in that order. The poststop tasks start after that.
func (a *allocRunner) shutDown(ctx context.Context) {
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
	a.awaitCSIUsers(ctx)
	a.kill(ctx, func(t *taskRunner) bool { return t.blocksPoststop() && t.spec().Leader })
	a.kill(ctx, func(t *taskRunner) bool { return t.blocksPoststop() && !t.sidecar })
	a.kill(ctx, (*taskRunner).blocksPoststop)
}

// awaitDeregistration gives the servers and Consul a moment to learn which services are gone.
func (a *allocRunner) awaitDeregistration(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, deregisterTimeout)
	defer cancel()
	a.client.reports.flush(ctx, a)
	a.await(ctx, a.consul.synced)
}

// shutdownEvent tells the tasks why they are stopped. It is nil if the servers asked for the stop. It needs a.mu.
func (a *allocRunner) shutdownEvent() *api.TaskEvent {
	if i := slices.IndexFunc(a.tasks, (*taskRunner).failed); i >= 0 {
		sibling := a.tasks[i].name
		e := event(api.TaskSiblingFailed, fmt.Sprintf("Task's sibling %q failed", sibling), "failed_sibling", sibling)
		e.FailedSibling = sibling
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

// kill stops the living tasks that pick accepts, and waits until they are dead. It does nothing once ctx has ended.
func (a *allocRunner) kill(ctx context.Context, pick func(*taskRunner) bool) {
	allDead := func() bool { return !a.anyTask(pick) }
	if ctx.Err() != nil || a.holds(allDead) {
		return
	}
	a.update(func() {
		for _, t := range a.tasks {
			if pick(t) {
				t.killRequested = true
			}
		}
	})
	a.await(ctx, allDead)
}

// stopUnknown stops an allocation that the servers do not know, on their order. Its poststop tasks get max_kill_timeout.
func (a *allocRunner) stopUnknown() {
	a.update(func() {
		a.recordStopOrder()
		a.stoppedAsUnknown = true
	})
	a.client.spawn(func(ctx context.Context) {
		a.await(ctx, func() bool { return a.ended() || !a.anyTask((*taskRunner).blocksPoststop) })
		a.pause(ctx, a.client.config.MaxKillTimeout, nil, a.ended)
		a.kill(ctx, (*taskRunner).alive)
	})
}
