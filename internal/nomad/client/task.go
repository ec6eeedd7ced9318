package client

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/template"
	"muster/internal/nomad/jobspec"
)

// The states of a task.
const (
	pending = "pending"
	running = "running"
	dead    = "dead"
)

// taskState is how far a task has come. It is stored.
type taskState struct {
	api.TaskState // its Events are replaced, never modified

	Run        int    // counts the runs that are over, and so names the present one
	Built      bool   // its directory is there
	Downloaded int    `json:",omitempty"` // how many of its artifacts are there too
	Began      bool   // it has started, since the whole allocation was last restarted
	Boot       string `json:",omitempty"` // the machine's BootID when it last ran
	Attempts   restartTracker
	NotBefore  time.Time
	Renewals   map[string]time.Time `json:",omitempty"` // when each identity is next due

	Tmpfs         bool  `json:",omitempty"` // its secrets directory is one
	LostArtifacts []int `json:",omitempty"` // those of Downloaded that went with an earlier tmpfs, by index

	Samples map[string]template.Samples `json:",omitempty"` // by each template's destination; replaced, never modified

	// The present run is owed these.
	Restart        *restartOrder `json:",omitempty"`
	PendingChanges []string      `json:"Untold,omitempty"` // the destinations of templates that have changed
}

// A taskRunner is one task of an allocation, through all its runs.
type taskRunner struct {
	alloc           *allocRunner
	name, lifecycle string // hook is empty for a main task
	driver          string
	sidecar         bool
	identities      identities
	feed            *feed // only its own goroutine touches this

	// The allocation's lock guards the rest.
	*taskState
	process       driver.Process    // nil unless it is running
	rendered      map[string]string // the variables that templates and identities gave this run
	awaitsServers bool              // it was not running when the agent started
	delayed       bool              // for its restart delay or the servers; an operator's restart clears this
	fed           bool              // its templates and identities are in place
	starting      bool              // it has read them, and is about to run
	stopping      bool              // this run is being ended
	killRequested bool              // it is to be stopped for good
}

func (a *allocRunner) newTask(spec *api.Task) *taskRunner {
	t := &taskRunner{alloc: a, name: spec.Name, driver: spec.Driver, taskState: a.Tasks[spec.Name]}
	if spec.Lifecycle != nil {
		t.lifecycle = spec.Lifecycle.Hook
		t.sidecar = spec.Lifecycle.Sidecar && spec.Lifecycle.Hook != api.TaskLifecycleHookPoststop
	}
	if t.taskState == nil {
		t.taskState = &taskState{TaskState: api.TaskState{State: pending}}
		t.record(event(api.TaskReceived, "Task received by client"))
		a.Tasks[t.name] = t.taskState
	}
	return t
}

// recover takes back the present run, before the runner starts, and reports whether there is one.
func (t *taskRunner) recover() bool {
	t.awaitsServers = true
	d := t.alloc.client.drivers[t.driver]
	if d != nil && t.alive() {
		t.process = d.Recover(t.runID())
	}
	if t.process == nil || isClosed(t.process.Done()) {
		t.remountSecrets()
	}
	if t.process == nil {
		if t.running() {
			t.handleExit(driver.Exit{Time: time.Now(), Lost: true})
		}
		return false
	}
	select {
	case <-t.process.Done():
	default:
		t.awaitsServers = false
		t.Boot = t.alloc.client.bootID
	}
	t.rendered, _ = t.variables(t.spec())
	if !t.running() { // the last agent did not live to record the start
		t.markRunning(t.process)
	}
	return true
}

// run starts the task whenever it should run. One that is dead waits, since a restart of all tasks revives it.
func (t *taskRunner) run(ctx context.Context) {
	defer t.stopFeed()
	for t.alloc.await(ctx, func() bool { return t.alive() || t.alloc.Ending }) && t.alloc.holds(t.alive) {
		var p driver.Process
		t.alloc.locked(func() { p = t.process })
		if p == nil {
			p = t.launch(ctx)
		} else if !isClosed(p.Done()) { // after a run that is over, the templates' sources may have to be downloaded first
			t.startFeed(ctx)
		}
		if p != nil {
			t.watch(ctx, p)
		}
		if t.alloc.holds(func() bool { return !t.alive() || *t.spec().RestartPolicy.RenderTemplates }) {
			t.stopFeed()
		}
	}
}

// watch sees a run to its end, which it brings about if it is told to.
func (t *taskRunner) watch(ctx context.Context, p driver.Process) {
	if !t.alloc.awaitOr(ctx, p.Done(), func() bool { return t.killRequested || t.Failed || t.Restart != nil }) {
		return
	}
	select {
	case <-p.Done():
	default:
		if !t.end(ctx, p) {
			return
		}
	}
	t.alloc.update(func() { t.handleExit(p.Exit()) })
	t.alloc.client.spawn(func(ctx context.Context) {
		if t.alloc.client.saves.flush(ctx, t.alloc) { // until then, only the driver knows that this run took place
			p.Forget()
		}
	})
}

// end stops a run, and reports whether it was over before ctx ended.
func (t *taskRunner) end(ctx context.Context, p driver.Process) bool {
	a := t.alloc
	var spec *api.Task
	var delayed, advertised bool
	a.update(func() {
		spec = t.spec()
		t.stopping = true
		advertised = a.Advertised && !a.Ending
		delayed = spec.ShutdownDelay > 0 && !a.skipsShutdownDelay()
		if delayed {
			t.record(delayEvent(spec.ShutdownDelay))
		}
	})
	if advertised {
		a.awaitDeregistration(ctx)
	}
	if delayed && !a.pause(ctx, spec.ShutdownDelay, p.Done(), a.skipsShutdownDelay) {
		return false
	}
	timeout := min(*spec.KillTimeout, a.client.config.MaxKillTimeout)
	a.update(func() {
		if t.mustStop() {
			t.record(killingEvent(timeout))
		}
	})
	for signal := spec.KillSignal; ctx.Err() == nil; signal, timeout = "SIGKILL", time.Second {
		if err := p.Signal(signal); err != nil {
			a.client.logger.Warn("a task could not be signalled", "alloc", a.id, "task", t.name, "error", err)
		}
		select {
		case <-p.Done():
			return true
		case <-time.After(timeout):
		case <-ctx.Done():
		}
	}
	return false
}

// The methods below need the allocation's lock.

// spec follows the updates in place.
func (t *taskRunner) spec() *api.Task { return taskNamed(t.alloc.group(), t.name) }

func (t *taskRunner) runID() string    { return fmt.Sprintf("%s/%s/%d", t.alloc.id, t.name, t.Run) }
func (t *taskRunner) alive() bool      { return t.State != dead }
func (t *taskRunner) running() bool    { return t.State == running }
func (t *taskRunner) serving() bool    { return t.running() && !t.stopping }
func (t *taskRunner) failed() bool     { return t.Failed && !t.alive() }
func (t *taskRunner) deadLeader() bool { return !t.alive() && t.spec().Leader }

// blocksPoststop reports whether the poststop tasks are waiting for this one.
func (t *taskRunner) blocksPoststop() bool {
	return t.alive() && t.lifecycle != api.TaskLifecycleHookPoststop
}

// mustStop reports whether it must not start again.
func (t *taskRunner) mustStop() bool {
	return t.killRequested || t.Failed || t.alloc.leaving() && t.lifecycle != api.TaskLifecycleHookPoststop
}

// runsToCompletion reports whether exit code 0 finishes the task, rather than being a failure like any other.
func (t *taskRunner) runsToCompletion() bool {
	return !t.sidecar && (t.lifecycle != "" || jobspec.IsBatch(*t.alloc.assignment.Job.Type))
}

func (t *taskRunner) markRunning(p driver.Process) {
	t.process = p
	t.State = running
	t.StartedAt = p.Started()
	t.Began = true
	t.Boot = t.alloc.client.bootID
	t.awaitsServers = false
	t.record(event(api.TaskStarted, "Task started by client"))
}

func (t *taskRunner) markDead(at time.Time) {
	if t.alive() {
		t.State = dead
		t.FinishedAt = at
	}
}

// fail has the task stopped, and its allocation with it.
func (t *taskRunner) fail(why api.TaskEvent) {
	if t.alive() && !t.Failed {
		why.FailsTask = true
		t.Failed = true
		t.record(why)
	}
}
