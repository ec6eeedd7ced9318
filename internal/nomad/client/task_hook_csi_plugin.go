package client

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/wait"
	"muster/internal/nomad/client/csi"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
)

const (
	// The types of a plugin's events, as in Nomad.
	pluginHealthy   = "Plugin became healthy"
	pluginUnhealthy = "Plugin became unhealthy"
	// unmountWait is how long a stopping plugin waits for the allocations that need it to unmount, beyond max_kill_timeout.
	unmountWait = 2 * time.Minute
)

// A csiPluginHook offers a task with a csi_plugin block as a plugin while it runs, and restarts it if it stays unhealthy.
type csiPluginHook struct {
	noopHook
	task *taskRunner
}

// csiPlugin returns the task as a plugin, if it is one.
func (t *taskRunner) csiPlugin(spec *api.Task) (csi.Task, bool) {
	if spec.CSIPluginConfig == nil {
		return csi.Task{}, false
	}
	plugin := csi.Task{TaskCSIPluginConfig: spec.CSIPluginConfig, AllocID: t.alloc.id, Name: t.name}
	plugin.SeesVolumesAt = t.alloc.client.csi.VolumesDir(plugin.ID)
	if jobspec.Confined(t.driver) {
		plugin.SeesVolumesAt = path.Join("/", plugin.StagePublishBaseDir)
		plugin.MayMount = jobspec.PluginContainerOf(spec).MayMount
	}
	return plugin, true
}

func (h *csiPluginHook) prestart(ctx context.Context, scope *hookScope) error {
	t := h.task
	if plugin, ok := t.csiPlugin(t.currentSpec()); ok {
		scope.stop()
		if err := t.alloc.client.csi.Prepare(plugin); err != nil {
			return driverFailure(fmt.Errorf("%w: make the CSI plugin's directories: %w", driver.ErrTransient, err))
		}
	}
	return h.resume(ctx, scope)
}

func (h *csiPluginHook) resume(_ context.Context, scope *hookScope) error {
	if plugin, ok := h.task.csiPlugin(h.task.currentSpec()); ok {
		scope.background(func(ctx context.Context) { h.serve(ctx, plugin) })
	}
	return nil
}

// serve offers the task's present or next run.
func (h *csiPluginHook) serve(ctx context.Context, plugin csi.Task) {
	t := h.task
	a := t.alloc
	var run driver.Process
	started := a.await(ctx, func() bool {
		run = t.process
		return run != nil
	})
	if !started {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		a.awaitOr(ctx, run.Done(), func() bool { return false })
		cancel()
	})
	err := a.client.csi.Serve(ctx, plugin, func(fault error) {
		if fault == nil {
			t.emit(event(pluginHealthy, "plugin: "+plugin.ID))
		} else {
			t.emit(event(pluginUnhealthy, fault.Error()))
		}
	})
	if err != nil {
		a.update(func() { t.orderRestart(err.Error(), true) })
	}
}

func (h *csiPluginHook) poststop(context.Context) {
	t := h.task
	if t.currentSpec().CSIPluginConfig != nil {
		_ = os.RemoveAll(t.alloc.client.csi.SocketDir(t.alloc.id, t.name))
	}
}

// addCSIPlugin gives a plugin's run its directories.
func (t *taskRunner) addCSIPlugin(run *driver.Task, spec *api.Task) {
	plugin, ok := t.csiPlugin(spec)
	if !ok {
		return
	}
	manager := t.alloc.client.csi
	if jobspec.Confined(t.driver) {
		run.Volumes = append(run.Volumes, driver.Volume{Source: manager.SocketDir(t.alloc.id, t.name), Target: path.Join("/", plugin.MountDir), OfAgent: true})
		container := jobspec.PluginContainerOf(spec)
		if plugin.IsNode() {
			run.Volumes = append(run.Volumes, driver.Volume{Source: manager.VolumesDir(plugin.ID), Target: plugin.SeesVolumesAt, Bidirectional: container.MayMount, OfAgent: true, OfPlugin: true})
		}
		if plugin.IsNode() && container.Privileged && !container.MountsDev { // a privileged container has only the devices that were there at its start
			run.Volumes = append(run.Volumes, driver.Volume{Source: "/dev", Target: "/dev"})
		}
	}
}

// csiEndpoint returns the address of a plugin's socket as its task sees it, or "" if spec is nil or no plugin.
func (a *allocRunner) csiEndpoint(spec *api.Task) string {
	if spec == nil || spec.CSIPluginConfig == nil {
		return ""
	}
	dir := a.client.csi.SocketDir(a.id, spec.Name)
	if jobspec.Confined(spec.Driver) {
		dir = path.Join("/", spec.CSIPluginConfig.MountDir)
	}
	return "unix://" + path.Join(dir, csi.SocketName)
}

// awaitCSIUsers keeps the allocation's plugin running for the node's other allocations
// that are stopping, so that they can unmount their volumes. In a drain, all of them are about to.
func (a *allocRunner) awaitCSIUsers(ctx context.Context) {
	isPlugin := func(t *taskRunner) bool { return t.spec().CSIPluginConfig != nil && t.running() }
	var serves, drained bool
	a.locked(func() {
		serves = a.anyTask(isPlugin)
		drained = isSet(a.assignment.DesiredTransition.Migrate)
	})
	needsIt := func(other *allocRunner) bool {
		return other.holds(func() bool {
			return !other.ended() && (drained || other.leaving()) && len(other.csiVolumes()) > 0 && !other.anyTask(isPlugin)
		})
	}
	if !serves || !slices.ContainsFunc(a.client.all(), needsIt) {
		return
	}
	a.emit(event(api.TaskSetup, "Waiting for stopping allocations to unmount their CSI volumes"))
	ctx, cancel := context.WithTimeout(ctx, a.client.config.MaxKillTimeout+unmountWait)
	defer cancel()
	for slices.ContainsFunc(a.client.all(), needsIt) && ctx.Err() == nil {
		wait.Sleep(ctx, 100*time.Millisecond)
	}
}
