// Package csi is a node's side of CSI. It watches the plugins that run as tasks (plugin.go), has them mount
// allocations' volumes (mount.go), and unmounts and releases what no allocation needs any more (release.go).
//
// Volumes are mounted below its directory, so nothing here removes a directory that is not empty.
package csi

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/go-hclog"

	"muster/internal/api/link"
	"muster/internal/lib/wait"
	"muster/internal/nomad/nodeapi"
)

// Config is what a Manager works with.
type Config struct {
	Dir     string // made when the first plugin starts; its parent must exist
	Servers *link.Link
	Logger  hclog.Logger
	BootID  string
	// OnPlugins is given the node's plugins after each change, one call at a time. It must not call the Manager.
	OnPlugins func(Plugins)
}

// A Manager is CSI on one node.
type Manager struct {
	config  Config
	claims  wait.Locks[nodeapi.CSIClaimRef] // is held while a claim is taken, mounted or released
	staging wait.Locks[string]              // by mount.stagingKey; taken after claims
	used    chan struct{}                   // closed once a plugin has run on this node
	useOnce sync.Once
	changed wait.Signal // fires after a change to what mu guards

	mu      sync.Mutex
	plugins []*instance // the newest last
	mounts  map[nodeapi.CSIClaimRef]mount
	live    map[string]bool // the allocations whose tasks may yet run
	// held is the node's claims, as the servers last listed them. It is nil until they have.
	held map[nodeapi.CSIClaimRef]nodeapi.CSIHeldClaim
}

// Open reads what an earlier agent has mounted. Call Keep for each allocation that has not ended, and then Run.
func Open(config Config) (*Manager, error) {
	parent, err := filepath.Abs(filepath.Dir(config.Dir))
	if err == nil {
		parent, err = filepath.EvalSymlinks(parent) // as the table of mounts spells it
	}
	if err != nil {
		return nil, err
	}
	config.Dir = filepath.Join(parent, filepath.Base(config.Dir))
	m := &Manager{config: config, used: make(chan struct{}), mounts: map[nodeapi.CSIClaimRef]mount{}, live: map[string]bool{}}
	if _, err := os.Stat(config.Dir); errors.Is(err, fs.ErrNotExist) {
		return m, nil
	}
	m.markUsed()
	return m, m.readRecords()
}

func (m *Manager) markUsed() { m.useOnce.Do(func() { close(m.used) }) }

// update makes a change with the lock held.
func (m *Manager) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.changed.Fire()
}

// Keep says that an allocation's tasks may run, so that its volumes stay mounted until Release.
func (m *Manager) Keep(allocID string) { m.update(func() { m.live[allocID] = true }) }

// VolumesDir returns the directory in which a node plugin mounts volumes. It outlasts the plugin's allocations.
func (m *Manager) VolumesDir(pluginID string) string {
	return filepath.Join(m.config.Dir, "volumes", pluginID)
}

// SocketDir returns the directory for the socket of a plugin's task. Its name is short, since a socket's path has a low limit.
func (m *Manager) SocketDir(allocID, task string) string {
	return filepath.Join(m.config.Dir, "sockets", shortName(allocID, task))
}
