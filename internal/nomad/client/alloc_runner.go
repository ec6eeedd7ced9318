package client

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/semaphore"

	"muster/internal/lib/wait"
	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/nodeapi"
)

// An allocRunner runs one allocation on this node.
type allocRunner struct {
	client               *Client
	id, namespace, jobID string
	dir                  allocdir.Dir
	tasks                []*taskRunner
	hooks                *hookRunner
	saved                *nodeapi.Assignment // the assignment that is in the journal
	loggingIn            *semaphore.Weighted // is held during a login to Consul, and taken before mu

	mu         sync.Mutex  // guards what follows, and the task runners
	changed    wait.Signal // fires on each update
	assignment *nodeapi.Assignment
	allocState
	listedIn           *serverEpoch // when the servers last listed the allocation; nil if they have not since the agent started
	unknownToServers   bool         // the servers' latest list lacks it
	stoppedAsUnknown   bool         // the servers were asked about that, and ordered it to stop
	collectedByServers bool         // the servers have garbage collected it
	endReported        bool         // the servers know that it has ended
	awaitsResources    bool         // see resourcesHook
	diskDeleted        bool         // see deleteMigratedDisks
	removed            bool         // this node has garbage collected it

	instances    []nodeapi.ServiceInstance // of its services with the nomad provider
	servicesSent bool                      // the servers have been sent instances
	consul       consulServices            // its services with the consul provider
	checks       map[string]*check         // by ID
}

func (c *Client) newAllocRunner(assignment *nodeapi.Assignment, state allocState) *allocRunner {
	a := &allocRunner{
		client: c, id: assignment.ID, namespace: assignment.Namespace, jobID: assignment.JobID,
		dir:        allocdir.Dir(filepath.Join(c.config.AllocDir, assignment.ID)),
		loggingIn:  semaphore.NewWeighted(1),
		assignment: assignment, allocState: state,
	}
	a.hooks = newHookRunner(c.ctx, allocHooks(a), func(message string) { a.emit(event(api.TaskSetup, message)) })
	if a.Tasks == nil {
		a.Tasks = map[string]*taskState{}
	}
	for _, spec := range a.group().Tasks {
		a.tasks = append(a.tasks, a.newTaskRunner(spec))
	}
	return a
}

// restore takes the allocation back from an earlier agent, before the client runs.
// It returns the IDs of the runs that the drivers must keep.
func (a *allocRunner) restore() (runs []string) {
	for _, t := range a.tasks {
		id := t.runID()
		found := t.restore()
		if found {
			runs = append(runs, id)
		}
	}
	a.locked(func() {
		if err := a.hooks.restore(); err != nil {
			a.failSetup(err)
		}
	})
	return runs
}

// run takes the allocation from its present state to its end, unless ctx ends first.
func (a *allocRunner) run(ctx context.Context) {
	defer a.hooks.stop()
	a.refresh()
	if a.holds(a.ended) {
		return
	}
	a.setUp(ctx)
	if a.holds(a.isSetUp) {
		a.runTasks(ctx)
	}
	if ctx.Err() != nil {
		return
	}
	for _, t := range a.tasks {
		t.hooks.poststop(ctx)
	}
	a.hooks.poststop(ctx)
	if ctx.Err() != nil { // the next agent finishes the undoing
		return
	}
	a.update(func() {
		for _, t := range a.tasks {
			t.markDead(time.Now())
		}
		a.Ending = true
		a.Ended = time.Now()
	})
}

// errAllocStopped ends the set-up of an allocation that the servers have stopped. It fails no task.
var errAllocStopped = errors.New("the allocation has been stopped")

// setUp runs the allocation's prestart hooks, or resumes them if an earlier agent has run them.
func (a *allocRunner) setUp(ctx context.Context) {
	var err error
	if a.holds(a.isSetUp) {
		err = a.hooks.resume(ctx)
	} else if a.awaitServers(ctx, a.stopped) {
		err = a.hooks.prestart(ctx)
		if err == nil {
			a.update(func() { a.SetUp = true })
		}
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, errAllocStopped) {
		a.update(func() { a.failSetup(err) })
	}
}

// runTasks returns when every task is dead for good, or ctx ends.
func (a *allocRunner) runTasks(ctx context.Context) {
	var runners sync.WaitGroup
	for _, t := range a.tasks {
		runners.Go(func() { t.run(ctx) })
	}
	if a.await(ctx, a.shouldShutDown) {
		a.shutDown(ctx)
	}
	runners.Wait()
}

// task returns the runner of the task with that name, or nil. It needs no lock.
func (a *allocRunner) task(name string) *taskRunner {
	if i := slices.IndexFunc(a.tasks, func(t *taskRunner) bool { return t.name == name }); i >= 0 {
		return a.tasks[i]
	}
	return nil
}

// locked calls f with the lock held. A change that anything else depends on needs update instead.
func (a *allocRunner) locked(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f()
}

// holds evaluates condition with the lock held.
func (a *allocRunner) holds(condition func() bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return condition()
}

// update makes a change with the lock held. It then lets the hooks act on the change, wakes the
// goroutines that wait for a condition, and queues the allocation for the journal and the servers.
func (a *allocRunner) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	a.hooks.update()
	a.changed.Fire()
	a.client.saves.mark(a)
	a.client.reports.mark(a)
}

// refresh is an update without a change, for when time has passed.
func (a *allocRunner) refresh() { a.update(func() {}) }

// emit gives every task an event.
func (a *allocRunner) emit(e api.TaskEvent) {
	a.update(func() {
		for _, t := range a.tasks {
			t.record(e)
		}
	})
}

// await reports whether condition, which is called with the lock held, came true before ctx ended.
func (a *allocRunner) await(ctx context.Context, condition func() bool) bool {
	return a.awaitOr(ctx, nil, condition)
}

// awaitOr is like await, but also returns true once other is closed.
func (a *allocRunner) awaitOr(ctx context.Context, other <-chan struct{}, condition func() bool) bool {
	for ctx.Err() == nil {
		a.mu.Lock()
		met := condition()
		changed := a.changed.Next()
		a.mu.Unlock()
		if met {
			return true
		}
		select {
		case <-changed:
		case <-other:
			return true
		case <-ctx.Done():
		}
	}
	return false
}

// pause waits for d, or less if condition comes true or other is closed. It reports false if ctx ended.
func (a *allocRunner) pause(ctx context.Context, d time.Duration, other <-chan struct{}, condition func() bool) bool {
	limited, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	a.awaitOr(limited, other, condition)
	return ctx.Err() == nil
}

// awaitServers waits until this agent has received its allocations from the servers, or unless comes true.
// The journal may be out of date, so nothing starts because of the journal alone.
func (a *allocRunner) awaitServers(ctx context.Context, unless func() bool) bool {
	return a.awaitOr(ctx, a.client.allocsReceived, unless)
}
