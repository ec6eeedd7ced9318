package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/hostvolume"
	"muster/internal/nomad/nodeapi"
)

// HostVolumeSettings lets Settings embed another type of that name.
type HostVolumeSettings = hostvolume.Settings

func (c *Client) openHostVolumes() error {
	c.hostVolumes = hostvolume.New(c.ctx, hostvolume.Config{
		Settings: c.config.HostVolumeSettings, Link: c.config.Link, Logger: c.logger,
		Private: []string{c.config.StateDir, c.config.AllocDir}, Hidden: c.config.Exec.Hidden,
		InUse: c.usesHostVolume, Publish: c.publishHostVolumePlugins,
	})
	return nil
}

func (c *Client) usesHostVolume(id string) bool {
	return slices.ContainsFunc(c.all(), func(a *allocRunner) bool {
		return a.holds(func() bool { return !a.ended() && a.HostVolumes[id].Path != "" })
	})
}

func (c *Client) publishHostVolumePlugins(versions map[string]string) {
	c.node.mu.Lock()
	defer c.node.mu.Unlock()
	n := *c.node.current.Load()
	known := n.Attributes
	n.Attributes = maps.Clone(known)
	maps.DeleteFunc(n.Attributes, func(name, _ string) bool { return strings.HasPrefix(name, "plugins.host_volume.") })
	for id, version := range versions {
		n.Attributes[nodeapi.HostVolumePluginAttribute(id)] = version
	}
	if c.config.ForgetOnGC {
		n.Attributes[nodeapi.GCVolumesAttribute] = "true"
	}
	if !maps.Equal(n.Attributes, known) {
		c.node.publish(n)
	}
}

// A foundHostVolume is where a dynamic volume was when a task last started, and in which boot of the machine.
type foundHostVolume struct {
	hostvolume.Location
	Boot string
}

// hostVolume returns what the node mounts for a volume block of type host. It needs a.mu.
func (a *allocRunner) hostVolume(asked *api.VolumeRequest) (_ HostVolume, found bool) {
	name := asked.Source
	for _, use := range a.assignment.HostVolumes {
		if use.Block == asked.Name && use.ID != "" {
			return HostVolume{Path: a.HostVolumes[use.ID].Path}, a.HostVolumes[use.ID].Path != ""
		} else if use.Block == asked.Name {
			name = use.Name
		}
	}
	offered, found := a.client.config.HostVolumes[name]
	return offered, found
}

// A singleWriterHook makes an allocation wait until the servers say that its volumes' earlier writers have ended.
// The resourcesHook then waits for those that the servers count as ended, being lost or failed, and that still run.
type singleWriterHook struct {
	noopHook
	alloc *allocRunner
}

func (h *singleWriterHook) prestart(ctx context.Context, scope *hookScope) error {
	a := h.alloc
	over := func() bool { return !a.assignment.AwaitsVolumes || a.stopped() }
	if !a.holds(over) {
		scope.waiting("Waiting for the allocation that writes to its single-writer host volume to stop")
	}
	if !a.await(ctx, over) {
		return ctx.Err()
	}
	if a.holds(a.stopped) {
		return errAllocStopped
	}
	return nil
}

// A hostVolumesHook makes each run of a task wait until the allocation's dynamic volumes are ready on the node.
type hostVolumesHook struct {
	noopHook
	task *taskRunner
}

func (h *hostVolumesHook) prestart(ctx context.Context, scope *hookScope) error {
	a := h.task.alloc
	var uses []nodeapi.HostVolumeUse
	a.locked(func() { uses = a.assignment.HostVolumes })
	for _, use := range uses {
		if use.ID == "" {
			continue
		}
		if err := scope.retry(ctx, func() error { return h.find(use) }); err != nil {
			return err
		}
	}
	return nil
}

func (h *hostVolumesHook) find(use nodeapi.HostVolumeUse) error {
	a := h.task.alloc
	c := a.client
	var last foundHostVolume
	a.locked(func() { last = a.HostVolumes[use.ID] })
	at, err := c.hostVolumes.Find(use.ID)
	// A task restarts without the servers, unless a restart of the machine may have undone a plugin's mount.
	if errors.Is(err, hostvolume.ErrUnknown) && last.Boot != "" && last.Boot == c.bootID {
		at = last.Location
		err = nil
	}
	if err == nil {
		err = c.hostVolumes.Verify(at)
	}
	if err != nil {
		return fmt.Errorf("host volume %q is unavailable: %w", use.Name, err)
	}
	a.update(func() {
		if a.HostVolumes == nil {
			a.HostVolumes = map[string]foundHostVolume{}
		}
		a.HostVolumes[use.ID] = foundHostVolume{at, c.bootID}
	})
	return nil
}
