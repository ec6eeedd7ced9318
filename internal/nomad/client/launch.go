package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/client/template"
	"muster/internal/nomad/jobspec"
)

// launch starts the next run, once its time has come. It returns nil if ctx has
// ended, or the task has died or is to be tried again.
func (t *taskRunner) launch(ctx context.Context) driver.Process {
	a := t.alloc
	t.awaitTurn(ctx)
	if a.await(ctx, func() bool { return t.mustStop() || t.mayStart() }) && !a.holds(t.mustStop) {
		if err := t.build(); err != nil {
			a.update(func() { t.fail(setupFailure(err)) })
		} else if ready := t.confirmSecrets() && t.download(ctx); !ready && !a.holds(t.mustStop) {
			return nil
		} else if !a.holds(t.mustStop) {
			t.startFeed(ctx)
			t.awaitJournal(ctx)
			t.awaitFeed(ctx)
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	if !a.holds(func() bool { t.starting = !t.mustStop() && t.mayStart(); return t.starting }) {
		a.update(func() {
			if t.mustStop() {
				t.markDead(time.Now())
			}
		})
		return nil
	}
	d, run, rendered, err := t.driverTask()
	var p driver.Process
	if err == nil {
		wanted, release := t.whileWanted(ctx)
		p, err = d.Start(wanted, run)
		release()
	}
	a.update(func() {
		t.starting = false
		t.rendered = rendered
		if err == nil {
			t.markRunning(p)
		} else if ctx.Err() == nil {
			t.failToStart(err)
		}
	})
	return p
}

// failToStart records a driver's error, and has the task tried again if that is transient. It needs the allocation's lock.
func (t *taskRunner) failToStart(err error) {
	if t.mustStop() {
		return
	}
	failure := event(api.TaskDriverFailure, err.Error(), "driver_error", err.Error())
	failure.DriverError = failure.DisplayMessage
	t.record(failure)
	if errors.Is(err, driver.ErrTransient) {
		t.applyRestartPolicy(time.Now())
	} else {
		t.giveUp(time.Now(), "Error was unrecoverable")
	}
}

// serverWait is how long a task that has run before waits for the servers, before it goes by what it last knew.
const serverWait = 5 * time.Second

// awaitTurn waits out the restart delay and, for a task that a new agent did not find running, waits for the servers.
// After the machine has restarted there is no limit to that: it may have been away so long that the task runs elsewhere.
func (t *taskRunner) awaitTurn(ctx context.Context) {
	a := t.alloc
	var notBefore time.Time
	var doubtful, crashed bool
	a.locked(func() {
		notBefore = t.NotBefore
		doubtful = t.awaitsServers && t.lifecycle != api.TaskLifecycleHookPoststop
		crashed = t.Boot != "" && t.Boot == a.client.bootID
		t.delayed = true
	})
	interrupted := func() bool { return t.mustStop() || !t.delayed }
	if doubtful && crashed {
		a.pause(ctx, serverWait, a.client.allocsReceived, interrupted)
	} else if doubtful {
		a.awaitServers(ctx, interrupted)
	}
	a.pause(ctx, time.Until(notBefore), nil, interrupted)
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

// currentSpec returns the task's block. It takes the allocation's lock.
func (t *taskRunner) currentSpec() (spec *api.Task) {
	t.alloc.locked(func() { spec = t.spec() })
	return spec
}

// user returns the node's account that the task runs as, or nil if that is the agent's or a container's.
func (t *taskRunner) user(spec *api.Task) (user *driver.User, err error) {
	c, name := t.alloc.client.config, spec.User
	switch t.driver {
	case jobspec.DockerDriver:
		name, _, _ = strings.Cut(name, ":")
		if strings.Trim(name, "+-0") == "" { // an image's own user is most often root
			name = "root"
		}
	case jobspec.ExecDriver:
		user, err = driver.LookupUser(cmp.Or(name, "nobody"))
	case jobspec.ProxyDriver:
		if os.Geteuid() == 0 {
			user, err = driver.LookupUser("nobody")
		}
	default:
		user, err = driver.LookupUser(name)
	}
	if user != nil {
		name = user.Name
	}
	if err == nil && slices.Contains(c.Options.UserCheckedDrivers, t.driver) && slices.Contains(c.Options.UserDenylist, name) {
		return nil, fmt.Errorf("running as user %q is disallowed by the client's user.denylist", name)
	}
	return user, err
}

func (t *taskRunner) dir(owner *driver.User) allocdir.Task {
	dir := allocdir.Task{Alloc: t.alloc.dir, Name: t.name, UID: -1, GID: -1, Confined: jobspec.Confined(t.driver), AnyUser: t.driver == jobspec.DockerDriver}
	if owner != nil {
		dir.UID = owner.UID
		dir.GID = owner.GID
	}
	return dir
}

// build makes the task's directory and puts the payload there, once.
func (t *taskRunner) build() error {
	a := t.alloc
	spec := t.currentSpec()
	var built bool
	var payload []byte
	var env taskenv.Env
	a.locked(func() { built, payload, env = t.Built, a.assignment.Job.Payload, a.env(spec, nil, nil) })
	if built {
		return nil
	}
	user, err := t.user(spec)
	if err == nil {
		err = t.dir(user).Build()
	}
	var tmpfs bool
	if err == nil {
		tmpfs, _, err = t.mountSecrets(spec)
	}
	if err == nil {
		err = t.writePayload(spec, env, payload)
	}
	a.update(func() {
		t.Built = err == nil
		t.Tmpfs = tmpfs
		t.record(event(api.TaskSetup, api.TaskBuildingTaskDir, "message", api.TaskBuildingTaskDir))
	})
	return err
}

// env returns what a task's block sees or, for nil, the group's. It needs a.mu.
func (a *allocRunner) env(spec *api.Task, inherited, rendered map[string]string) taskenv.Env {
	return taskenv.New(taskenv.Sources{
		Region: a.client.config.Region, Node: a.client.node.current.Load(), Alloc: a.assignment, Dir: a.dir, Task: spec, Inherited: inherited, Rendered: rendered,
	})
}

// variables returns those that the task's templates and identities give it now.
func (t *taskRunner) variables(spec *api.Task) (map[string]string, error) {
	var env taskenv.Env
	var earlier map[string]string
	t.alloc.locked(func() { env, earlier = t.alloc.env(spec, nil, nil), t.rendered })
	vars, err := template.Variables(spec.Templates, t.dir(nil), env, earlier)
	maps.Copy(vars, t.identities.variables(spec))
	maps.Copy(vars, t.consulVariables())
	return vars, err
}

// driverTask returns the task as its driver needs it now, and the part of its environment that was rendered.
func (t *taskRunner) driverTask() (d driver.Driver, run driver.Task, rendered map[string]string, err error) {
	a := t.alloc
	spec := t.currentSpec()
	if d, err = a.client.enabledDriver(t.driver); err != nil {
		return nil, run, nil, err
	}
	run = driver.Task{
		Name: t.name, Namespace: a.namespace, AllocDir: string(a.dir), KillSignal: spec.KillSignal, StopWithAgent: a.client.config.Dev,
		Logs: driver.Logs{Disabled: *spec.LogConfig.Disabled, MaxFiles: *spec.LogConfig.MaxFiles, MaxBytes: int64(*spec.LogConfig.MaxFileSizeMB) << 20},
	}
	if run.User, err = t.user(spec); err != nil {
		return nil, run, nil, err
	}
	inherited := d.Inherited()
	if u := run.User; u != nil {
		inherited = maps.Clone(inherited)
		inherited["USER"] = u.Name
		inherited["LOGNAME"] = u.Name
		inherited["HOME"] = u.Home
	}
	if rendered, err = t.variables(spec); err != nil {
		return nil, run, nil, fmt.Errorf("read the variables of an env template: %w", err)
	}
	a.locked(func() {
		env := a.env(spec, inherited, rendered)
		run.ID = t.runID()
		run.Env = env.Vars
		run.Config = env.ExpandConfig(spec.Config)
		err = t.addIsolation(&run, spec, env)
	})
	return d, run, rendered, err
}
