// Package client is the client: it describes its node to the servers, runs the
// allocations that they give it, and tells them how those stand.
//
// An allocation has one lock, and every change to it goes through update, which
// settles what follows (services, checks, health) and queues it for the journal
// and the servers. Its goroutines, one for itself and one for each task, wait for
// conditions on that state. When the agent stops they return and change nothing,
// so the next agent goes on from the journal.
package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/api/link"
	"muster/internal/lib/wait"
	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/host"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// Config is what a Client works with.
type Config struct {
	Link    *link.Link // its NodeName is the node's ID
	Servers *nodeapi.Servers
	Logger  hclog.Logger

	Name, Region, Datacenter string
	HTTPAddr                 string
	HTTPS                    bool
	// Dev ends the tasks with the agent.
	Dev bool
	// StateDir and AllocDir of the Settings must exist.
	Settings
	Consul Consul
}

// A Client is the client of one node.
type Client struct {
	config       Config
	logger       hclog.Logger
	drivers      map[string]driver.Driver // all that this system has, so that a disabled one's tasks can still be ended
	journal      *journal
	node         *localNode
	meter        *host.Meter
	resources    *resourceTracker
	openRequests atomic.Int64 // see maxCalls

	saves, reports    *batcher
	allocsReceived    chan struct{} // closed once the servers have said what is to run
	wakeGC            chan struct{} // wakes the collector
	wakeUnlisted      chan struct{} // wakes reportUnlisted
	canReportLost     atomic.Bool   // the servers take a report that an allocation is lost
	bootID            string        // the machine's BootID
	mountsHidden      bool          // see allocdir.MountsAreHidden
	warnSecretsOnDisk sync.Once     // that secrets are kept there

	ctx      context.Context // ends with Run
	stop     context.CancelFunc
	spawning sync.RWMutex
	work     sync.WaitGroup

	mu     sync.Mutex // taken before any allocation's
	allocs map[string]*allocRunner
	// collected are gone from here and still known to the servers, who may send them again.
	collected map[string]bool
	epoch     serverEpoch // of the servers' latest answer
}

// Open measures the node and takes back the tasks of an earlier agent. Call Run next, and Close in any case.
func Open(cfg Config) (_ *Client, err error) {
	if cfg.AllocDir, err = filepath.Abs(cfg.AllocDir); err != nil {
		return nil, err
	}
	c := &Client{
		config: cfg, logger: cfg.Logger, drivers: map[string]driver.Driver{}, allocsReceived: make(chan struct{}), wakeGC: make(chan struct{}, 1),
		wakeUnlisted: make(chan struct{}, 1), bootID: host.BootID(), mountsHidden: allocdir.MountsAreHidden(cfg.AllocDir),
		allocs: map[string]*allocRunner{}, collected: map[string]bool{},
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.saves = newBatcher(c.save, 0)
	c.reports = newBatcher(c.report, reportGap)
	if c.journal, err = openJournal(cfg.StateDir); err != nil {
		return nil, err
	}
	for _, step := range []func() error{c.openDrivers, c.fingerprint, c.restore} {
		if err := step(); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

func (c *Client) openDrivers() error {
	cfg := c.config
	cfg.Exec.Enabled = cfg.allowsDriver("exec")
	cfg.Exec.Private = []string{cfg.StateDir, cfg.AllocDir}
	cfg.Docker.Enabled = cfg.allowsDriver("docker")
	cfg.Docker.NodeID = c.NodeID()
	cfg.Docker.StateDir = cfg.StateDir
	raw := driver.RawExecConfig{Dir: filepath.Join(cfg.StateDir, "supervisor"), Withheld: cfg.Options.EnvDenylist, Denied: cfg.RawExec.DeniedEnvvars}
	drivers, err := driver.Open(driver.Config{RawExec: raw, Exec: cfg.Exec, Docker: cfg.Docker}, c.logger)
	maps.Copy(c.drivers, drivers)
	if err == nil {
		c.drivers[jobspec.ProxyDriver] = driver.NewProxy(c.drivers["raw_exec"])
	}
	return err
}

// enabledDriver returns the driver with that name, if it may start anything.
func (c *Client) enabledDriver(name string) (driver.Driver, error) {
	if d := c.drivers[name]; d != nil && (c.config.allowsDriver(name) || name == jobspec.ProxyDriver) {
		return d, nil
	}
	return nil, fmt.Errorf("the driver %q is not enabled on this node", name)
}

func (c *Client) restore() error {
	records, err := c.journal.allocations()
	if err != nil {
		return err
	}
	runs := map[string]bool{}
	for _, record := range records {
		a := c.newAllocRunner(record.assignment, record.state)
		c.allocs[a.id] = a
		for _, t := range a.tasks {
			runs[t.runID()] = t.recover()
		}
		if a.Admitted && !a.ended() {
			c.resources.add(claimOf(a.assignment), a.leaving())
		}
	}
	for _, d := range c.drivers {
		d.Prune(runs)
	}
	return nil
}

// Run works until ctx ends.
func (c *Client) Run(ctx context.Context) error {
	for _, a := range c.all() {
		c.spawn(a.run)
	}
	if c.fingerprintConsul(ctx) {
		c.spawn(c.watchConsul)
	}
	c.spawn(c.node.session.Run)
	c.spawn(func(ctx context.Context) { c.saves.run(ctx, c.logger, "the client's state could not be saved") })
	c.spawn(c.collectGarbage)
	c.spawn(c.watchDrivers)
	select {
	case <-c.node.session.Registered():
		c.spawn(func(ctx context.Context) { c.reports.run(ctx, c.logger, "the servers did not take the node's report") })
		c.spawn(c.watchAllocations)
		c.spawn(c.reportUnlisted)
	case <-ctx.Done():
	}
	<-ctx.Done()
	c.stopSpawning()
	return nil
}

func (c *Client) stopSpawning() {
	c.spawning.Lock()
	defer c.spawning.Unlock()
	c.stop()
}

// Close leaves the tasks running and their secrets mounted, unless Config.Dev is set.
func (c *Client) Close() error {
	c.stopSpawning()
	c.work.Wait()
	unsaved, _ := c.saves.take()
	err := c.save(c.ctx, unsaved)
	for _, d := range c.drivers {
		d.Close()
	}
	if c.config.Dev {
		for _, a := range c.all() {
			err = errors.Join(err, a.dir.UnmountSecrets())
		}
	}
	return errors.Join(err, c.journal.db.Close())
}

// spawn runs f, unless the runner is closing, and has Close wait for it.
func (c *Client) spawn(f func(context.Context)) {
	c.spawning.RLock()
	defer c.spawning.RUnlock()
	if c.ctx.Err() == nil {
		c.work.Go(func() { f(c.ctx) })
	}
}

// Has reports whether the node holds that allocation, running or not. A nil Client holds none.
func (c *Client) Has(allocID string) bool { return c.find(allocID) != nil }

// hasLiveAllocs reports whether the node has allocations that another cluster would stop.
// A -dev agent's ended with the last agent, as did its servers' state.
func (c *Client) hasLiveAllocs() bool {
	return !c.config.Dev && slices.ContainsFunc(c.all(), func(a *allocRunner) bool { return !a.holds(a.ended) })
}

// NodeID returns the node's ID, or "" for a nil Client.
func (c *Client) NodeID() string {
	if c == nil {
		return ""
	}
	return c.config.Link.NodeName
}

func (c *Client) find(id string) *allocRunner {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.allocs[id]
}

func (c *Client) all() []*allocRunner {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.allocs))
}

// The pause after a failure doubles from the first to the last.
const (
	firstPause = 100 * time.Millisecond
	lastPause  = 5 * time.Second
)

// retry calls try until it succeeds, and then reports true, or until ctx ends.
func retry(ctx context.Context, try func() error, failed func(error)) bool {
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		err := try()
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		failed(err)
		if !wait.Sleep(ctx, pause) {
			return false
		}
	}
}

func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
