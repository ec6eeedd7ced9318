package csi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/wait"
	"muster/internal/nomad/csiplugin"
	"muster/internal/nomad/nodeapi"
)

// SocketName is the name of a plugin's socket, in its SocketDir.
const SocketName = "csi.sock"

const (
	probeInterval = 10 * time.Second // while a plugin is healthy
	probeTimeout  = 10 * time.Second
	// pluginWait is how long a call waits for a plugin that is not healthy, as one may be starting.
	pluginWait = 5 * time.Second
)

// A Task is the task of a plugin.
type Task struct {
	*api.TaskCSIPluginConfig
	AllocID, Name string
	// SeesVolumesAt is the path of the plugin's VolumesDir in the task.
	SeesVolumesAt string
	MayMount      bool // it is a container that is privileged, or has the capability sys_admin
}

// IsController reports whether the plugin serves as a controller.
func (t Task) IsController() bool { return t.Type != api.CSIPluginTypeNode }

// IsNode reports whether the plugin mounts volumes.
func (t Task) IsNode() bool { return t.Type != api.CSIPluginTypeController }

// Plugins are a node's plugins, by ID.
type Plugins struct {
	Controllers, Nodes map[string]*api.CSIInfo
	Identities         map[string]csiplugin.Identity
}

// An instance is one run of a plugin's task.
type instance struct {
	Task
	plugin *csiplugin.Plugin
	// The Manager's lock guards the rest. What info points to is replaced, never modified.
	identity csiplugin.Identity
	info     api.CSIInfo
}

// Prepare makes the directories for a run of a plugin's task, and removes the last run's socket.
func (m *Manager) Prepare(t Task) error {
	sockets := m.SocketDir(t.AllocID, t.Name)
	if err := os.MkdirAll(sockets, 0o700); err != nil {
		return err
	}
	m.markUsed()
	if err := os.Chmod(sockets, 0o777); err != nil { // for a container's user; its parent keeps others out
		return err
	}
	if err := os.RemoveAll(filepath.Join(sockets, SocketName)); err != nil || !t.IsNode() {
		return err
	}
	return os.MkdirAll(m.VolumesDir(t.ID), 0o700)
}

// Serve offers one run of a plugin to the node and the leader until ctx ends, and tells onHealth of each
// change to its health. It returns an error once the plugin has been unhealthy for its health_timeout.
func (m *Manager) Serve(ctx context.Context, t Task, onHealth func(fault error)) error {
	dial := func() (net.Conn, error) { return dialSocket(filepath.Join(m.SocketDir(t.AllocID, t.Name), SocketName)) }
	plugin, err := csiplugin.Connect(dial)
	if err != nil {
		return err
	}
	defer plugin.Close()
	p := &instance{Task: t, plugin: plugin, info: api.CSIInfo{
		PluginID: t.ID, AllocID: t.AllocID, HealthDescription: "it is starting", UpdateTime: time.Now().UTC(),
		ControllerInfo: new(api.CSIControllerInfo), NodeInfo: new(api.CSINodeInfo),
	}}
	m.updatePlugins(func() { m.plugins = append(m.plugins, p) })
	defer m.updatePlugins(func() { m.plugins = slices.DeleteFunc(m.plugins, func(other *instance) bool { return other == p }) })

	var tunnel sync.WaitGroup
	defer tunnel.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if t.IsController() {
		tunnel.Go(func() { m.offerController(ctx, t, dial) })
	}
	return m.watchHealth(ctx, p, onHealth)
}

func (m *Manager) watchHealth(ctx context.Context, p *instance, onHealth func(fault error)) error {
	backoff := wait.NewBackoff(20*time.Millisecond, time.Second)
	deadline := time.Now().Add(p.HealthTimeout)
	healthy := false
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		fault := m.probe(ctx, p, healthy)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the task is stopping, which is no fault of its plugin
		}
		if healthy != (fault == nil) {
			healthy = fault == nil
			deadline = time.Now().Add(p.HealthTimeout)
			backoff.Reset()
			onHealth(fault)
		}
		pause = probeInterval
		if fault == nil {
			continue
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the CSI plugin was not healthy within its health_timeout, %v: %w", p.HealthTimeout, fault)
		}
		pause = backoff.Next()
	}
	return nil
}

// probe checks a plugin, and publishes a change to its health. One that was not healthy is asked again what it can do.
func (m *Manager) probe(ctx context.Context, p *instance, wasHealthy bool) error {
	limited, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	fault := p.plugin.Probe(limited)
	if fault == nil && !wasHealthy {
		return m.describe(limited, p)
	}
	if fault != nil && wasHealthy && ctx.Err() == nil {
		m.updatePlugins(func() {
			p.info.Healthy = false
			p.info.HealthDescription = fault.Error()
			p.info.UpdateTime = time.Now().UTC()
		})
	}
	return fault
}

func (m *Manager) describe(ctx context.Context, p *instance) error {
	identity, err := p.plugin.Identity(ctx)
	info := api.CSIInfo{
		PluginID: p.ID, AllocID: p.AllocID, Healthy: true, HealthDescription: "healthy", UpdateTime: time.Now().UTC(),
		RequiresControllerPlugin: identity.HasController, RequiresTopologies: identity.Topology, ControllerInfo: new(api.CSIControllerInfo),
	}
	// Jobs call a plugin a monolith although it has no controller.
	if err == nil && p.IsController() && (identity.HasController || !p.IsNode()) {
		info.ControllerInfo, err = p.plugin.ControllerInfo(ctx)
	}
	if err == nil && p.IsNode() {
		info.NodeInfo, err = p.plugin.NodeInfo(ctx)
	}
	if err != nil {
		return err
	}
	m.updatePlugins(func() {
		p.identity = identity
		p.info = info
	})
	return nil
}

// updatePlugins is update for a change to the plugins. Of two with one ID, the newer counts unless only the older is healthy.
func (m *Manager) updatePlugins(change func()) {
	m.update(func() {
		change()
		var all Plugins
		for _, p := range m.plugins {
			if p.IsController() {
				info := p.info
				info.NodeInfo = nil
				all.Controllers = withPlugin(all.Controllers, &info)
			}
			if p.IsNode() {
				info := p.info
				info.ControllerInfo = nil
				all.Nodes = withPlugin(all.Nodes, &info)
			}
		}
		all.Identities = map[string]csiplugin.Identity{}
		for _, p := range m.plugins {
			if p.identity.Provider != "" {
				all.Identities[p.ID] = p.identity
			}
		}
		m.config.OnPlugins(all)
	})
}

func withPlugin(all map[string]*api.CSIInfo, info *api.CSIInfo) map[string]*api.CSIInfo {
	if all == nil {
		all = map[string]*api.CSIInfo{}
	}
	if older := all[info.PluginID]; older == nil || info.Healthy || !older.Healthy {
		all[info.PluginID] = info
	}
	return all
}

var errNoPlugin = errors.New("is not running on this node, or is not healthy")

// nodePlugin returns a copy of the newest healthy node plugin with that ID.
func (m *Manager) nodePlugin(ctx context.Context, id string) (instance, error) {
	ctx, cancel := context.WithTimeout(ctx, pluginWait)
	defer cancel()
	for {
		changed := m.changed.Next()
		if p, found := m.findNodePlugin(id); found {
			return p, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return instance{}, fmt.Errorf("CSI plugin %q %w", id, errNoPlugin)
		}
	}
}

func (m *Manager) findNodePlugin(id string) (instance, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range slices.Backward(m.plugins) {
		if p.ID == id && p.IsNode() && p.info.Healthy {
			return *p, true
		}
	}
	return instance{}, false
}

// offerController joins a controller's socket to a tunnel to the leader, again and again until ctx ends.
func (m *Manager) offerController(ctx context.Context, t Task, dial func() (net.Conn, error)) {
	backoff := wait.NewBackoff(50*time.Millisecond, time.Second)
	for ; ctx.Err() == nil; backoff.Sleep(ctx) {
		socket, err := dial()
		if err != nil {
			continue
		}
		if tunnel, err := nodeapi.OfferCSIController(ctx, m.config.Servers, t.ID, t.AllocID); err == nil {
			join(socket, tunnel)
		} else {
			m.config.Logger.Debug("the leader did not take a CSI controller's tunnel", "plugin", t.ID, "error", err)
			_ = socket.Close()
		}
	}
}

// join copies between two connections until either ends, and closes both.
func join(a, b net.Conn) {
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
		_ = from.Close()
	}
	var other sync.WaitGroup
	other.Go(func() { pass(a, b) })
	pass(b, a)
	other.Wait()
}
