package local

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/cluster"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
	"muster/internal/lib/stall"
	"muster/internal/lib/wait"
)

// Config is what a Registry works with for its whole life.
type Config struct {
	NodeName     string
	Datacenter   string
	Dir          string            // for entries from the API; empty keeps them in memory
	Link         *link.Link        // to the catalog
	FileToken    func() acl.Secret // the config_file_service_registration slot
	Scripts      ScriptPolicy
	SidecarPorts PortRange
	ExposePorts  PortRange
	Logger       hclog.Logger

	// CheckTLS, if set, returns new settings for a probe to start from.
	CheckTLS func() *tls.Config
}

// A ScriptPolicy decides whether scripts that came through the API may run.
type ScriptPolicy struct {
	Enabled bool // enable_script_checks
	// Guarded says that a stranger cannot call the API: ACLs deny by default,
	// or the API listens on this machine only, or the agent runs with -dev.
	Guarded bool
}

// refusal says why such scripts may not run, or is empty if they may.
func (p ScriptPolicy) refusal() string {
	switch {
	case !p.Enabled:
		return "Scripts are disabled on this agent for remote calls; to allow them, set enable_script_checks = true"
	case !p.Guarded:
		return "Scripts are disabled on this agent for remote calls, because anyone who can reach its HTTP port could run them; " +
			"turn on ACLs with default_policy = \"deny\", or listen on loopback only"
	}
	return ""
}

// Settings are the part of the configuration that a reload can change.
type Settings struct {
	Node     catalog.Node // this node's row
	Services []Definition // normalized
	Checks   []check.Definition

	OutputMaxSize  int           // check_output_max_size
	DiscardOutput  bool          // discard_check_output
	UpdateInterval time.Duration // check_update_interval
}

// A Registry is the authority on this agent's services and checks.
type Registry struct {
	config  Config
	disk    disk
	catalog catalogClient
	wake    chan struct{} // asks for a pass of the sync

	running   context.Context
	stop      context.CancelFunc
	group     sync.WaitGroup
	clock     stall.Clock
	stopClock func()

	// mu guards what follows, and the entries' fields. A handler holds it from
	// its permission check to its write, and so during the write to disk.
	mu       sync.Mutex
	settings Settings
	*entries
	changed      wait.Signal             // an entry or a status has changed
	aliased      map[string]*wait.Signal // by the ID of a service that alias checks wait on
	progress     syncProgress
	unsaved      saveQueue
	exposedPorts map[string]int // by check
	opened       bool           // Open has applied the settings
}

// Open restores the saved entries, adds those of the settings, and starts the
// checks and the sync, which run until Close.
func Open(config Config, settings Settings) (*Registry, error) {
	r := &Registry{config: config, catalog: catalogClient{config.Link}, disk: disk{config.Dir}, wake: make(chan struct{}, 1)}
	r.exposedPorts = map[string]int{}
	r.aliased = map[string]*wait.Signal{}
	r.progress.changes = newChanges()
	saved, err := r.disk.load(config.Logger)
	if err != nil {
		return nil, err
	}
	r.running, r.stop = context.WithCancel(context.Background())
	r.entries = saved
	r.unsaved = saveQueue{files: map[fileKey]bool{}, failing: r.disk.outdated(), wake: make(chan struct{}, 1)}
	r.stopClock = r.clock.Start()
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.apply(settings); err != nil {
		r.stop()
		r.stopClock()
		return nil, err
	}
	for id, chk := range r.checks {
		if chk.mayBeStale || saved.checks[id] == nil {
			chk.mayBeStale = true
			r.saveLater(fileKeyOf(chk))
		}
	}
	r.opened = true
	r.group.Go(r.keepSaved)
	r.group.Go(r.keepInSync)
	return r, nil
}

// Reload applies new settings. Entries from the API stay, and checks keep their
// results. After an error nothing has changed.
func (r *Registry) Reload(settings Settings) error {
	return r.locked(r.running, func() error { return r.apply(settings) })
}

func (r *Registry) apply(settings Settings) error {
	parts, err := r.completeParts(settings.Services...)
	if err != nil {
		return err
	}
	old := r.settings
	next := r.clone()
	next.loadFiles(parts, settings.Checks)
	r.settings = settings
	if err := r.commit(next); err != nil {
		r.settings = old
		return err
	}
	r.progress.full = true
	return nil
}

// Services returns the agent's instances, in no order.
func (r *Registry) Services() (rows []*catalog.Service) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.services {
		rows = append(rows, s.row())
	}
	return rows
}

// Close stops the checks and the sync, and waits for them. The catalog keeps the entries.
func (r *Registry) Close() {
	r.mu.Lock()
	r.stop()
	for _, chk := range r.checks {
		chk.stopRunning()
	}
	r.mu.Unlock()
	r.group.Wait()
	r.stopClock()
}

// edit lets change work on a clone of the entries, under the lock, and commits
// it. Then it waits briefly for the catalog to follow.
func (r *Registry) edit(ctx context.Context, change func(next *entries) error) error {
	return r.locked(ctx, func() error {
		next := r.clone()
		if err := change(next); err != nil {
			return err
		}
		return r.commit(next)
	})
}

// locked runs write under r.mu, and then waits briefly for the sync of what it changed.
func (r *Registry) locked(ctx context.Context, write func() error) error {
	var before, after uint64
	err := func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.running.Err() != nil {
			return cluster.ErrStopped
		}
		before = r.progress.wanted
		defer func() { after = r.progress.wanted }()
		return write()
	}()
	if err == nil && after > before {
		r.awaitSync(ctx, after)
	}
	return err
}

// commit saves next and makes it current.
func (r *Registry) commit(next *entries) error {
	if err := next.index(); err != nil {
		return err
	}
	for key := range changedFiles(r.entries, next) {
		// Only a change that a restart would undo has to be on disk first.
		rec := next.record(key)
		if !r.opened || rec.sameEntries(r.record(key)) {
			r.saveLater(key)
			continue
		}
		if err := r.disk.write(key, rec); err != nil {
			return fmt.Errorf("save the agent's services and checks: %w", err)
		}
	}
	for id, chk := range r.checks {
		if next.checks[id] != chk {
			chk.stopRunning()
		}
	}
	r.noteChanges(next)
	r.entries = next
	for _, chk := range r.checks {
		if chk.stop == nil {
			r.start(chk)
		}
	}
	r.changed.Fire()
	r.requestSync()
	return nil
}

// Remove deregisters the service of a task that has ended, for this agent's own scheduler. That is housekeeping, and needs no token.
func (r *Registry) Remove(ctx context.Context, id string) error {
	return r.edit(ctx, func(next *entries) error {
		next.dropService(id)
		return nil
	})
}
