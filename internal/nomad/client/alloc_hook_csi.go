package client

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// A csiVolumesHook claims and mounts the allocation's CSI volumes, and releases them once its tasks have ended.
type csiVolumesHook struct {
	noopHook
	alloc *allocRunner
}

// csiVolumes returns the labels of the allocation's CSI volume blocks, in order. It needs a.mu.
func (a *allocRunner) csiVolumes() []string {
	volumes := a.group().Volumes
	return slices.DeleteFunc(slices.Sorted(maps.Keys(volumes)), func(name string) bool { return volumes[name].Type != jobspec.CSIVolume })
}

func (h *csiVolumesHook) restore() error {
	if a := h.alloc; !a.ended() && len(a.csiVolumes()) > 0 {
		a.client.csi.Keep(a.id)
	}
	return nil
}

func (h *csiVolumesHook) prestart(ctx context.Context, scope *hookScope) error {
	a := h.alloc
	var names []string
	a.locked(func() { names = a.csiVolumes() })
	if len(names) == 0 {
		return nil
	}
	a.client.csi.Keep(a.id)
	wanted, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		a.await(wanted, a.stopped)
		cancel()
	})
	err := a.mountCSIVolumes(wanted, scope, names)
	if err != nil && a.holds(a.stopped) {
		return errAllocStopped
	}
	return err
}

func (a *allocRunner) mountCSIVolumes(ctx context.Context, scope *hookScope, names []string) error {
	for _, name := range names {
		waiting := func(why error) { scope.waiting(fmt.Sprintf("Waiting for volume %q: %v", name, why)) }
		if err := a.client.csi.Mount(ctx, nodeapi.CSIClaimRef{AllocID: a.id, Name: name}, waiting); err != nil {
			return fmt.Errorf("mount volume %q: %w", name, err)
		}
	}
	return nil
}

func (h *csiVolumesHook) poststop(ctx context.Context) {
	a := h.alloc
	var names []string
	a.locked(func() { names = a.csiVolumes() })
	if len(names) == 0 {
		return
	}
	if err := a.client.csi.Release(ctx, a.id, names); err != nil && ctx.Err() == nil {
		a.emit(event(hookFailed, fmt.Sprintf("A CSI volume is not released yet, which is tried again: %v", err)))
	}
}

// A csiMountsHook mounts a task's CSI volumes again if they have gone, as they do when the machine restarts.
type csiMountsHook struct {
	noopHook
	task *taskRunner
}

func (h *csiMountsHook) prestart(ctx context.Context, scope *hookScope) error {
	t := h.task
	var names []string
	t.alloc.locked(func() {
		names = slices.DeleteFunc(t.alloc.csiVolumes(), func(name string) bool {
			return !slices.ContainsFunc(t.spec().VolumeMounts, func(m *api.VolumeMount) bool { return *m.Volume == name })
		})
	})
	return t.alloc.mountCSIVolumes(ctx, scope, names)
}

// csiVolumePath returns where the node has the volume of one of the allocation's volume blocks.
func (a *allocRunner) csiVolumePath(name string) (string, error) {
	path, mounted := a.client.csi.Path(nodeapi.CSIClaimRef{AllocID: a.id, Name: name})
	if !mounted {
		return "", fmt.Errorf("%w: the CSI volume %q is no longer mounted", driver.ErrTransient, name)
	}
	return path, nil
}
