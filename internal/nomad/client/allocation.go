package client

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/nodeapi"
)

// allocState is how far an allocation has come. It is stored.
type allocState struct {
	Admitted    bool      // it has its room and its directory
	Ending      bool      // its tasks are being stopped, for good
	Ended       time.Time // all of them have, its poststop tasks too
	Advertised  bool      // it has had a service
	StopOrdered bool      `json:",omitempty"` // the servers stopped it, and it did not end by itself
	Tasks       map[string]*taskState
	Health      allocHealth `json:"Verdict"`
	// InConsul holds the name of each instance that may be there, by ID.
	InConsul     map[string]string     `json:",omitempty"`
	ConsulTokens map[tokenOwner]string `json:",omitempty"` // empty for one that was given none
}

// An allocRunner is one instance of a group, on this node.
type allocRunner struct {
	client               *Client
	id, namespace, jobID string
	dir                  allocdir.Dir
	tasks                []*taskRunner
	saved                *nodeapi.Assignment // the one in the journal
	loggingIn            sync.Mutex          // to Consul; taken before mu

	mu         sync.Mutex    // guards what follows, and the tasks
	changed    chan struct{} // closed and replaced by each update
	assignment *nodeapi.Assignment
	allocState
	listedIn           *serverEpoch // when the servers last listed it; nil if they have not to this agent
	unknownToServers   bool         // their latest list lacks it
	stoppedAsUnknown   bool         // they have answered that with an order to stop
	collectedByServers bool         // they have collected it
	endReported        bool
	removed            bool

	instances    []nodeapi.ServiceInstance
	servicesSent bool // the servers have been sent instances
	listing      listing
	checks       map[string]*check
	alarm        *time.Timer // for the next verdict
}

func (c *Client) newAllocRunner(want *nodeapi.Assignment, p allocState) *allocRunner {
	a := &allocRunner{
		client: c, id: want.ID, namespace: want.Namespace, jobID: want.JobID, dir: allocdir.Dir(allocdir.Dir(c.config.AllocDir).Path(want.ID)),
		changed: make(chan struct{}), assignment: want, allocState: p,
	}
	if a.Tasks == nil {
		a.Tasks = map[string]*taskState{}
	}
	for _, spec := range a.group().Tasks {
		a.tasks = append(a.tasks, a.newTask(spec))
	}
	return a
}

func (a *allocRunner) locked(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f()
}

// update makes a change, and all that follows from it.
func (a *allocRunner) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	a.advertise()
	a.judge()
	a.client.resources.update(a.id, a.assignment.Load, a.leaving(), a.ended())
	close(a.changed)
	a.changed = make(chan struct{})
	a.client.saves.mark(a)
	a.client.reports.mark(a)
}

// await reports whether condition, which is called with the lock held, came true before ctx ended.
func (a *allocRunner) await(ctx context.Context, condition func() bool) bool {
	return a.awaitOr(ctx, nil, condition)
}

// awaitOr is await, and also returns true once other is closed.
func (a *allocRunner) awaitOr(ctx context.Context, other <-chan struct{}, condition func() bool) bool {
	for ctx.Err() == nil {
		a.mu.Lock()
		met := condition()
		changed := a.changed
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

// holds returns condition's value under the lock.
func (a *allocRunner) holds(condition func() bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return condition()
}

// stopUnknown stops an allocation that the servers do not know, on their order. Its poststop tasks get max_kill_timeout.
func (a *allocRunner) stopUnknown() {
	a.update(func() {
		a.recordStopOrder()
		a.stoppedAsUnknown = true
	})
	a.client.spawn(func(ctx context.Context) {
		if a.await(ctx, func() bool { return a.ended() || !a.anyTask((*taskRunner).blocksPoststop) }) && a.pause(ctx, a.client.config.MaxKillTimeout, nil, a.ended) {
			a.kill(ctx, (*taskRunner).alive)
		}
	})
}

// The methods below need a.mu.

func (a *allocRunner) group() *api.TaskGroup {
	return a.assignment.Job.LookupTaskGroup(a.assignment.TaskGroup)
}

func (a *allocRunner) anyTask(test func(*taskRunner) bool) bool {
	return slices.ContainsFunc(a.tasks, test)
}

// stopped reports whether the servers no longer want it to run.
func (a *allocRunner) stopped() bool {
	return a.StopOrdered || a.stoppedAsUnknown || shouldStop(a.assignment)
}

// recordStopOrder makes a stop final, even if a restore undoes the order.
func (a *allocRunner) recordStopOrder() {
	a.StopOrdered = a.StopOrdered || !a.Ending && !a.anyTask((*taskRunner).failed)
}

// wantedAgain reports whether the servers want it to run after they have stopped it, as they do after a restore.
func (a *allocRunner) wantedAgain() bool {
	return a.StopOrdered && !a.unknownToServers && !shouldStop(a.assignment)
}

// leaving reports whether the servers may have given its room to another.
func (a *allocRunner) leaving() bool {
	return a.Ending || a.stopped() || a.anyTask((*taskRunner).failed)
}

func (a *allocRunner) ended() bool { return !a.Ended.IsZero() }

// skipsShutdownDelay reports whether shutdown_delay is to be skipped.
func (a *allocRunner) skipsShutdownDelay() bool {
	skip := a.assignment.DesiredTransition.NoShutdownDelay
	return skip != nil && *skip
}

// task returns the task with that name, or nil. It needs no lock.
func (a *allocRunner) task(name string) *taskRunner {
	if i := slices.IndexFunc(a.tasks, func(t *taskRunner) bool { return t.name == name }); i >= 0 {
		return a.tasks[i]
	}
	return nil
}
