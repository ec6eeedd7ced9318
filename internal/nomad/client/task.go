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

// taskProgress is how far a task has come. It is stored.
type taskProgress struct {
	api.TaskState // its Events are replaced, never modified

	Run        int    // counts the runs that are over, and so names the present one
	Built      bool   // its directory is there
	Downloaded int    `json:",omitempty"` // how many of its artifacts are there too
	Began      bool   // it has started, since the whole allocation was last restarted
	Boot       string `json:",omitempty"` // the machine's BootID when it last ran
	Attempts   attempts
	NotBefore  time.Time
	Renewals   map[string]time.Time `json:",omitempty"` // when each identity is next due

	Tmpfs         bool  `json:",omitempty"` // its secrets directory is one
	LostArtifacts []int `json:",omitempty"` // those of Downloaded that went with an earlier tmpfs, by index

	Samples map[string]template.Samples `json:",omitempty"` // by each template's destination; replaced, never modified

	// The present run is owed these.
	Restart *restartOrder `json:",omitempty"`
	Untold  []string      `json:",omitempty"` // the destinations of templates that have changed
}

// A task is one task of an allocation, through all its runs.
type task struct {
	a          *allocation
	name, hook string // hook is empty for a main task
	driver     string
	sidecar    bool
	identities identities
	feed       *feed // only its own goroutine touches this

	// The allocation's lock guards the rest.
	*taskProgress
	process   driver.Process    // nil unless it is running
	rendered  map[string]string // the variables that templates and identities gave this run
	doubtful  bool              // it was not running when the agent started
	waiting   bool              // for its restart delay or the servers; an operator's restart clears this
	fed       bool              // its templates and identities are in place
	launching bool              // it has read them, and is about to run
	stopping  bool              // this run is being ended
	doomed    bool              // it is to be stopped for good
}

func (a *allocation) newTask(spec *api.Task) *task {
	t := &task{a: a, name: spec.Name, driver: spec.Driver, taskProgress: a.Tasks[spec.Name]}
	if spec.Lifecycle != nil {
		t.hook, t.sidecar = spec.Lifecycle.Hook, spec.Lifecycle.Sidecar && spec.Lifecycle.Hook != api.TaskLifecycleHookPoststop
	}
	if t.taskProgress == nil {
		t.taskProgress = &taskProgress{TaskState: api.TaskState{State: pending}}
		t.record(event(api.TaskReceived, "Task received by client"))
		a.Tasks[t.name] = t.taskProgress
	}
	return t
}

// recover takes back the present run, before the runner starts, and reports whether there is one.
func (t *task) recover() bool {
	t.doubtful = true
	d := t.a.r.drivers[t.driver]
	if d != nil && t.alive() {
		t.process = d.Recover(t.runID())
	}
	if t.process == nil || closed(t.process.Done()) {
		t.remountSecrets()
	}
	if t.process == nil {
		if t.running() {
			t.conclude(driver.Exit{Time: time.Now(), Lost: true})
		}
		return false
	}
	select {
	case <-t.process.Done():
	default:
		t.doubtful, t.Boot = false, t.a.r.boot
	}
	if t.rendered, _ = t.variables(t.spec()); !t.running() { // the last agent did not live to record the start
		t.begin(t.process)
	}
	return true
}

// run starts the task whenever it should run. One that is dead waits, since a restart of all tasks revives it.
func (t *task) run(ctx context.Context) {
	defer t.stopFeed()
	for t.a.await(ctx, func() bool { return t.alive() || t.a.Ending }) && t.a.holds(t.alive) {
		var p driver.Process
		if t.a.locked(func() { p = t.process }); p == nil {
			p = t.launch(ctx)
		} else if !closed(p.Done()) { // after a run that is over, the templates' sources may have to be downloaded first
			t.startFeed(ctx)
		}
		if p != nil {
			t.watch(ctx, p)
		}
		if t.a.holds(func() bool { return !t.alive() || *t.spec().RestartPolicy.RenderTemplates }) {
			t.stopFeed()
		}
	}
}

// watch sees a run to its end, which it brings about if it is told to.
func (t *task) watch(ctx context.Context, p driver.Process) {
	if !t.a.awaitOr(ctx, p.Done(), func() bool { return t.doomed || t.Failed || t.Restart != nil }) {
		return
	}
	select {
	case <-p.Done():
	default:
		if !t.end(ctx, p) {
			return
		}
	}
	t.a.update(func() { t.conclude(p.Exit()) })
	t.a.r.spawn(func(ctx context.Context) {
		if t.a.r.saves.flush(ctx, t.a) { // until then, only the driver knows that this run took place
			p.Forget()
		}
	})
}

// end stops a run, and reports whether it was over before ctx ended.
func (t *task) end(ctx context.Context, p driver.Process) bool {
	a := t.a
	var spec *api.Task
	var delayed, advertised bool
	a.update(func() {
		spec, t.stopping, advertised = t.spec(), true, a.Advertised && !a.Ending
		if delayed = spec.ShutdownDelay > 0 && !a.hurried(); delayed {
			t.record(delayEvent(spec.ShutdownDelay))
		}
	})
	if advertised {
		a.withdraw(ctx)
	}
	if delayed && !a.pause(ctx, spec.ShutdownDelay, p.Done(), a.hurried) {
		return false
	}
	timeout := min(*spec.KillTimeout, a.r.config.MaxKillTimeout)
	a.update(func() {
		if t.halted() {
			t.record(killingEvent(timeout))
		}
	})
	for signal := spec.KillSignal; ctx.Err() == nil; signal, timeout = "SIGKILL", time.Second {
		if err := p.Signal(signal); err != nil {
			a.r.logger.Warn("a task could not be signalled", "alloc", a.id, "task", t.name, "error", err)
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
func (t *task) spec() *api.Task { return taskNamed(t.a.group(), t.name) }

func (t *task) runID() string    { return fmt.Sprintf("%s/%s/%d", t.a.id, t.name, t.Run) }
func (t *task) alive() bool      { return t.State != dead }
func (t *task) running() bool    { return t.State == running }
func (t *task) serving() bool    { return t.running() && !t.stopping }
func (t *task) failed() bool     { return t.Failed && !t.alive() }
func (t *task) deadLeader() bool { return !t.alive() && t.spec().Leader }

// beforeStop reports whether the poststop tasks are waiting for this one.
func (t *task) beforeStop() bool { return t.alive() && t.hook != api.TaskLifecycleHookPoststop }

// halted reports whether it must not start again.
func (t *task) halted() bool {
	return t.doomed || t.Failed || t.a.leaving() && t.hook != api.TaskLifecycleHookPoststop
}

// meantToEnd reports whether exit code 0 finishes the task, rather than being a failure like any other.
func (t *task) meantToEnd() bool {
	return !t.sidecar && (t.hook != "" || jobspec.IsBatch(*t.a.want.Job.Type))
}

func (t *task) begin(p driver.Process) {
	t.process, t.State, t.StartedAt, t.Began = p, running, p.Started(), true
	t.Boot, t.doubtful = t.a.r.boot, false
	t.record(event(api.TaskStarted, "Task started by client"))
}

func (t *task) die(at time.Time) {
	if t.alive() {
		t.State, t.FinishedAt = dead, at
	}
}

// fail has the task stopped, and its allocation with it.
func (t *task) fail(why api.TaskEvent) {
	if t.alive() && !t.Failed {
		why.FailsTask, t.Failed = true, true
		t.record(why)
	}
}
