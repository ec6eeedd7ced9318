package client

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
)

// A taskRunner runs one task of an allocation, through all its restarts. A run is one start of the task, up to its exit.
type taskRunner struct {
	alloc      *allocRunner
	name       string
	lifecycle  string // the hook of the task's lifecycle block; empty for a main task
	driver     string
	sidecar    bool
	hooks      *hookRunner
	identities identities
	vault      *taskVault // nil unless the task has a vault block
	move       move       // see moveOff

	// The allocation's lock guards the rest.
	*taskState
	runs          runCounts
	process       driver.Process    // nil unless the task is running
	rendered      map[string]string // the variables that templates and identities gave this run
	secrets       map[string]string // the values of its secret blocks, or nil until they are read; replaced, never modified
	inPaths       []string          // the secrets that its templates have asked for other things by; see withhold
	awaitsServers bool              // the task was not running when the agent started, so the servers may no longer want it
	awaitsSpace   bool              // its last start failed on a full disk, which does not count against the restart policy
	runLost       bool              // the present run ended with the machine, though its engine has yet to say so
	delayed       bool              // it waits for its restart delay or for the servers; an operator's restart clears this
	starting      bool              // its prestart hooks are over, and its driver is starting it
	listening     bool              // it is a sidecar proxy, and the present run has opened its listeners
	stopping      bool              // the present run is being stopped
	killRequested bool              // the task is to be stopped for good
}

func (a *allocRunner) newTaskRunner(spec *api.Task) *taskRunner {
	t := &taskRunner{alloc: a, name: spec.Name, driver: spec.Driver, taskState: a.Tasks[spec.Name]}
	t.hooks = newHookRunner(a.client.ctx, taskHooks(t), func(message string) { t.emit(event(api.TaskSetup, message)) })
	if spec.Lifecycle != nil {
		t.lifecycle = spec.Lifecycle.Hook
		t.sidecar = spec.Lifecycle.Sidecar && !t.isPoststop()
	}
	if t.taskState == nil {
		t.taskState = &taskState{TaskState: api.TaskState{State: pending}}
		t.record(event(api.TaskReceived, "Task received by client"))
		a.Tasks[t.name] = t.taskState
	}
	t.openVault(spec)
	return t
}

func (t *taskRunner) isMain() bool     { return t.lifecycle == "" }
func (t *taskRunner) isPrestart() bool { return t.lifecycle == api.TaskLifecycleHookPrestart }
func (t *taskRunner) isPoststop() bool { return t.lifecycle == api.TaskLifecycleHookPoststop }

// currentSpec is spec for a caller that does not hold the allocation's lock.
func (t *taskRunner) currentSpec() (spec *api.Task) {
	t.alloc.locked(func() { spec = t.spec() })
	return spec
}

// currentProcess returns the present run, or nil. It takes the allocation's lock.
func (t *taskRunner) currentProcess() (p driver.Process) {
	t.alloc.locked(func() { p = t.process })
	return p
}

// restore takes the task back from an earlier agent, before the client runs.
// It reports whether the driver has the present run, which may have exited meanwhile.
func (t *taskRunner) restore() bool {
	c := t.alloc.client
	if d := c.drivers[t.driver]; d != nil && t.alive() {
		t.process = d.Recover(t.runID())
	}
	// An engine that sees the task's tmpfs is on this machine.
	t.runLost = t.process != nil && t.running() && t.Tmpfs && t.Boot != "" && t.Boot != c.bootID
	t.awaitsServers = !t.hasLiveProcess()
	t.listening = t.hasLiveProcess() // a proxy reports that only once
	t.alloc.locked(func() {
		if err := t.hooks.restore(); err != nil {
			t.fail(setupFailure(err))
		}
	})
	if t.process == nil {
		if t.running() {
			t.handleExit(driver.Exit{Time: time.Now(), Lost: true})
		}
		return false
	}
	if !t.awaitsServers {
		t.Boot = c.bootID
	}
	t.rendered, _ = t.variables(t.spec())
	if !t.running() { // the last agent stopped before it could record the start
		t.Container = nil
		t.markRunning(t.process)
	}
	t.runs.started = 1
	return true
}

// hasLiveProcess reports whether the task has a run that has not exited. It needs the allocation's lock.
func (t *taskRunner) hasLiveProcess() bool {
	return t.process != nil && !t.runLost && !isClosed(t.process.Done())
}

// run starts the task whenever it should run. It returns when the task is dead and the allocation is ending, or ctx ends.
func (t *taskRunner) run(ctx context.Context) {
	a := t.alloc
	defer t.hooks.stop()
	for {
		// A dead task waits, since a restart of all the allocation's tasks runs it again.
		a.await(ctx, func() bool { return t.alive() || a.Ending })
		if ctx.Err() != nil || !a.holds(t.alive) {
			return
		}
		if p := t.currentProcess(); p != nil {
			t.watchRestored(ctx, p)
		} else if p := t.start(ctx); p != nil {
			t.watch(ctx, p)
		}
		// Otherwise the hooks keep identities and templates current from one run to the next.
		if a.holds(func() bool { return !t.alive() || t.rerendersTemplates() }) {
			t.hooks.stop()
		}
	}
}

// watchRestored is watch for a run that an earlier agent started. The hooks
// resume meanwhile, since they may have to wait and the run must stay under control.
func (t *taskRunner) watchRestored(ctx context.Context, p driver.Process) {
	resuming, cancel := context.WithCancel(ctx)
	var work sync.WaitGroup
	// After a run that is over the hooks start with prestart, as the templates' sources may have to be downloaded first.
	if t.alloc.holds(t.hasLiveProcess) {
		work.Go(func() {
			if err := t.hooks.resume(resuming); err != nil && resuming.Err() == nil {
				t.kill(err)
			}
		})
	}
	t.watch(ctx, p)
	cancel()
	work.Wait()
}

// watch waits for a run to exit, and stops it if the task is to be killed or restarted.
func (t *taskRunner) watch(ctx context.Context, p driver.Process) {
	a := t.alloc
	if jobspec.InContainer(t.driver) {
		finding, cancel := context.WithCancel(ctx)
		var finder sync.WaitGroup
		finder.Go(func() { t.awaitAddress(finding, p) })
		defer finder.Wait()
		defer cancel()
	}
	if !a.awaitOr(ctx, p.Done(), func() bool { return t.killRequested || t.Failed || t.Restart != nil }) {
		return
	}
	if !isClosed(p.Done()) {
		exited := t.stop(ctx, p)
		if !exited {
			return
		}
	}
	a.update(func() { t.handleExit(p.Exit()) })
	a.client.spawn(func(ctx context.Context) {
		// Until the journal has the exit, only the driver knows that this run took place.
		saved := a.client.saves.flush(ctx, a)
		if saved {
			p.Forget()
		}
	})
}

// stop deregisters the task's services, waits for its shutdown_delay and signals the run.
// It reports whether the run exited before ctx ended.
func (t *taskRunner) stop(ctx context.Context, p driver.Process) bool {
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
	if delayed {
		a.pause(ctx, spec.ShutdownDelay, p.Done(), a.skipsShutdownDelay)
		if ctx.Err() != nil {
			return false
		}
	}
	timeout := min(*spec.KillTimeout, a.client.config.MaxKillTimeout)
	a.update(func() {
		if t.mustStop() {
			t.record(killingEvent(timeout))
		}
	})
	signal := spec.KillSignal
	for ctx.Err() == nil {
		if err := p.Signal(signal); err != nil {
			a.client.logger.Warn("a task could not be signalled", "alloc", a.id, "task", t.name, "error", err)
		}
		select {
		case <-p.Done():
			return true
		case <-time.After(timeout):
		case <-ctx.Done():
		}
		signal = "SIGKILL"
		timeout = time.Second
	}
	return false
}

// kill fails the task, which may be running, because something that it needs has failed. It takes the allocation's lock.
func (t *taskRunner) kill(cause error) {
	t.alloc.update(func() { t.fail(killEvent(cause.Error())) })
}
