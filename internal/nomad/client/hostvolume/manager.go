// Package hostvolume provides a node's dynamic host volumes. It carries out the servers' orders
// with plugins, and checks each volume again after the agent has started.
//
// It stores nothing. It deletes data only on an order, never because the servers' list lacks a volume.
package hostvolume

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"muster/internal/api/link"
	"muster/internal/lib/wait"
	"muster/internal/nomad/nodeapi"
)

const (
	// recheckEvery is the time between looks at the plugin directory, and at the volumes that are unavailable.
	recheckEvery = 10 * time.Second
	// watchTimeout is longer than a server holds a query by default.
	watchTimeout = 6 * time.Minute
	maxRunning   = 16 // plugins at once
	maxError     = 2 << 10
)

// Settings are this package's part of Nomad's client block. The paths are absolute. Under -dev they are empty unless configured.
type Settings struct {
	VolumesDir string `key:"host_volumes_dir" json:"HostVolumesDir"`
	PluginDir  string `key:"host_volume_plugin_dir" json:"HostVolumePluginDir"`
	ForgetOnGC bool   `key:"gc_volumes_on_node_gc" json:"GCVolumesOnNodeGC"`
}

// Config is what a Manager works with.
type Config struct {
	Settings
	Link   *link.Link // its NodeName is the node's ID
	Logger hclog.Logger
	// Private are the agent's directories that no volume may overlap. Hidden are
	// further files of the agent, among which VolumesDir may lie.
	Private, Hidden []string
	// InUse reports whether an allocation that has not ended on this node uses a volume.
	InUse func(id string) bool
	// Publish is given the plugins' versions by their IDs, at first and at each change.
	Publish func(versions map[string]string)
}

// A Manager looks after the dynamic host volumes of one node.
type Manager struct {
	config  Config
	plugins *pluginSet
	running *semaphore.Weighted
	changed wait.Signal // the list has changed, or a piece of work has ended

	mu      sync.Mutex
	listed  []nodeapi.HostVolume
	volumes map[string]*volume // by ID
}

// A volume is what this agent has found out about one of the node's volumes.
type volume struct {
	at      Location // has no path unless it is ready
	fault   error
	busy    bool
	handled uint64    // the ModifyIndex at which work on it last began
	retryAt time.Time // of a check that has failed
}

// New finds the plugins, and publishes them.
func New(ctx context.Context, config Config) *Manager {
	m := &Manager{
		config: config, plugins: &pluginSet{dir: config.PluginDir, logger: config.Logger},
		running: semaphore.NewWeighted(maxRunning), volumes: map[string]*volume{},
	}
	config.Publish(m.plugins.scan(ctx))
	return m
}

// Run works until ctx ends. Call it once the node is registered.
func (m *Manager) Run(ctx context.Context) {
	var work sync.WaitGroup
	defer work.Wait()
	work.Go(func() { m.watch(ctx) })
	work.Go(func() {
		for wait.Sleep(ctx, recheckEvery) {
			m.config.Publish(m.plugins.scan(ctx))
			m.changed.Fire()
		}
	})
	for {
		changed := m.changed.Next()
		for _, v := range m.takeDue(time.Now()) {
			work.Go(func() { m.handle(ctx, v) })
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (m *Manager) watch(ctx context.Context) {
	fetch := func(ctx context.Context, since uint64) (uint64, error) {
		ctx, cancel := context.WithTimeout(ctx, watchTimeout)
		defer cancel()
		all, index, err := nodeapi.WatchHostVolumes(ctx, m.config.Link, since)
		if err != nil {
			m.config.Logger.Trace("the servers did not list the node's host volumes", "error", err) // those of Muster 0.1 never do
			return 0, err
		}
		m.setListed(all)
		return index, nil
	}
	_ = link.Follow(ctx, link.Query[uint64]{Fetch: fetch, Retry: newBackoff()}) // it ends only with ctx
}

func newBackoff() *wait.Backoff { return wait.NewBackoff(100*time.Millisecond, 5*time.Second) }

func (m *Manager) setListed(all []nodeapi.HostVolume) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listed = all
	known := m.volumes
	m.volumes = map[string]*volume{}
	for id, local := range known {
		if local.busy {
			m.volumes[id] = local
		}
	}
	for _, v := range all {
		m.volumes[v.ID] = known[v.ID]
		if known[v.ID] == nil {
			m.volumes[v.ID] = new(volume)
		}
	}
	m.changed.Fire()
}

// takeDue marks as busy, and returns, the volumes that have an order or are to be checked.
func (m *Manager) takeDue(now time.Time) (due []nodeapi.HostVolume) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, v := range m.listed {
		if local := m.volumes[v.ID]; !local.busy && local.isDue(v, now) {
			local.busy = true
			local.handled = v.ModifyIndex
			due = append(due, v)
		}
	}
	return due
}

// isDue allows for a list that is older than the node's last report.
func (local *volume) isDue(v nodeapi.HostVolume, now time.Time) bool {
	switch {
	case v.Order != 0:
		return v.ModifyIndex != local.handled
	case v.Path == "": // it was never made, and only another order may try again
		return false
	case !local.retryAt.IsZero():
		return now.After(local.retryAt)
	}
	return v.ModifyIndex != local.handled && (local.at.Path == "" || !v.Ready)
}

// handle carries out a volume's order or checks it, and reports until the servers have heard.
func (m *Manager) handle(ctx context.Context, v nodeapi.HostVolume) {
	if m.running.Acquire(ctx, 1) != nil {
		return
	}
	made, err := m.apply(ctx, v)
	m.running.Release(1)
	if ctx.Err() != nil { // the next agent does it again
		return
	}
	report := nodeapi.HostVolumeReport{ID: v.ID, Order: v.Order, Path: made.Path, Bytes: made.Bytes}
	outcome := volume{at: Location{made.Path, v.PluginID != ""}, busy: true, handled: v.ModifyIndex}
	if err != nil {
		m.config.Logger.Warn("a host volume is unavailable", "volume", v.ID, "name", v.Name, "error", err)
		report.Error = fmt.Sprintf("%.*s", maxError, err)
		outcome.at = Location{}
		outcome.fault = err
		if v.Order == 0 {
			outcome.retryAt = time.Now().Add(recheckEvery / 2)
		}
	}
	m.record(v.ID, outcome)
	for backoff := newBackoff(); nodeapi.ReportHostVolume(ctx, m.config.Link, report) != nil; {
		if !backoff.Sleep(ctx) {
			return
		}
	}
	outcome.busy = false
	m.record(v.ID, outcome)
}

func (m *Manager) record(id string, outcome volume) {
	m.mu.Lock()
	defer m.mu.Unlock()
	*m.volumes[id] = outcome
	m.changed.Fire()
}

// ErrUnknown is the error for a volume that this agent has yet to hear of, or to check.
var ErrUnknown = errors.New("the node has yet to restore it, or the servers no longer list it")

// A Location is a volume's real path, and whether a plugin created it.
type Location struct {
	Path    string
	Created bool
}

// Find returns where a volume is, if it is ready. Pass the result to Verify before each use.
func (m *Manager) Find(id string) (Location, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch local := m.volumes[id]; {
	case local != nil && local.fault != nil:
		return Location{}, local.fault
	case local != nil && local.at.Path != "":
		return local.at, nil
	}
	return Location{}, ErrUnknown
}
