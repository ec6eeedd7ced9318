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

// progress is how far an allocation has come. It is stored.
type progress struct {
	Admitted    bool      // it has its room and its directory
	Ending      bool      // its tasks are being stopped, for good
	Ended       time.Time // all of them have, its poststop tasks too
	Advertised  bool      // it has had a service
	StopOrdered bool      `json:",omitempty"` // the servers stopped it, and it did not end by itself
	Tasks       map[string]*taskProgress
	Verdict     verdict
	// InConsul holds the name of each instance that may be there, by ID.
	InConsul     map[string]string `json:",omitempty"`
	ConsulTokens map[holder]string `json:",omitempty"` // empty for one that was given none
}

// An allocation is one instance of a group, on this node.
type allocation struct {
	r                    *Runner
	id, namespace, jobID string
	dir                  allocdir.Dir
	tasks                []*task
	saved                *nodeapi.Assignment // the one in the journal
	loggingIn            sync.Mutex          // to Consul; taken before mu

	mu      sync.Mutex    // guards what follows, and the tasks
	changed chan struct{} // closed and replaced by each update
	want    *nodeapi.Assignment
	progress
	listedIn    *history // when the servers last listed it; nil if they have not to this agent
	unlisted    bool     // their latest list lacks it
	disowned    bool     // they have answered that with an order to stop
	forgotten   bool     // they have collected it
	endReported bool
	removed     bool

	instances []nodeapi.ServiceInstance
	offered   bool // the servers have been sent instances
	listing   listing
	checks    map[string]*check
	alarm     *time.Timer // for the next verdict
}

func (r *Runner) newAllocation(want *nodeapi.Assignment, p progress) *allocation {
	a := &allocation{
		r: r, id: want.ID, namespace: want.Namespace, jobID: want.JobID, dir: allocdir.Dir(allocdir.Dir(r.config.AllocDir).Path(want.ID)),
		changed: make(chan struct{}), want: want, progress: p,
	}
	if a.Tasks == nil {
		a.Tasks = map[string]*taskProgress{}
	}
	for _, spec := range a.group().Tasks {
		a.tasks = append(a.tasks, a.newTask(spec))
	}
	return a
}

func (a *allocation) locked(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f()
}

// update makes a change, and all that follows from it.
func (a *allocation) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	a.advertise()
	a.judge()
	a.r.room.note(a.id, a.want.Load, a.leaving(), a.ended())
	close(a.changed)
	a.changed = make(chan struct{})
	a.r.saves.mark(a)
	a.r.reports.mark(a)
}

// await reports whether condition, which is called with the lock held, came true before ctx ended.
func (a *allocation) await(ctx context.Context, condition func() bool) bool {
	return a.awaitOr(ctx, nil, condition)
}

// awaitOr is await, and also returns true once other is closed.
func (a *allocation) awaitOr(ctx context.Context, other <-chan struct{}, condition func() bool) bool {
	for ctx.Err() == nil {
		a.mu.Lock()
		met, changed := condition(), a.changed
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
func (a *allocation) pause(ctx context.Context, d time.Duration, other <-chan struct{}, condition func() bool) bool {
	limited, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	a.awaitOr(limited, other, condition)
	return ctx.Err() == nil
}

// holds returns condition's value under the lock.
func (a *allocation) holds(condition func() bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return condition()
}

// disown stops an allocation that the servers do not know, on their order. Its poststop tasks get max_kill_timeout.
func (a *allocation) disown() {
	a.update(func() {
		a.takeStopOrder()
		a.disowned = true
	})
	a.r.spawn(func(ctx context.Context) {
		if a.await(ctx, func() bool { return a.ended() || !a.any((*task).beforeStop) }) && a.pause(ctx, a.r.config.MaxKillTimeout, nil, a.ended) {
			a.kill(ctx, (*task).alive)
		}
	})
}

// The methods below need a.mu.

func (a *allocation) group() *api.TaskGroup { return a.want.Job.LookupTaskGroup(a.want.TaskGroup) }

func (a *allocation) any(test func(*task) bool) bool { return slices.ContainsFunc(a.tasks, test) }

// stopped reports whether the servers no longer want it to run.
func (a *allocation) stopped() bool { return a.StopOrdered || a.disowned || unwanted(a.want) }

// takeStopOrder makes a stop final, even if a restore undoes the order.
func (a *allocation) takeStopOrder() {
	a.StopOrdered = a.StopOrdered || !a.Ending && !a.any((*task).failed)
}

// revived reports whether the servers want it to run after they have stopped it, as they do after a restore.
func (a *allocation) revived() bool { return a.StopOrdered && !a.unlisted && !unwanted(a.want) }

// leaving reports whether the servers may have given its room to another.
func (a *allocation) leaving() bool { return a.Ending || a.stopped() || a.any((*task).failed) }

func (a *allocation) ended() bool { return !a.Ended.IsZero() }

// hurried reports whether shutdown_delay is to be skipped.
func (a *allocation) hurried() bool {
	skip := a.want.DesiredTransition.NoShutdownDelay
	return skip != nil && *skip
}

// task returns the task with that name, or nil. It needs no lock.
func (a *allocation) task(name string) *task {
	if i := slices.IndexFunc(a.tasks, func(t *task) bool { return t.name == name }); i >= 0 {
		return a.tasks[i]
	}
	return nil
}
