package client

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"muster/internal/api/link"
	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/client/csi"
	"muster/internal/nomad/client/device"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/host"
	"muster/internal/nomad/client/hostvolume"
	"muster/internal/nomad/client/network"
	"muster/internal/nomad/client/taskapi"
	"muster/internal/nomad/client/vault"
	"muster/internal/nomad/nodeapi"
)

// Config is what a Client works with.
type Config struct {
	Link    *link.Link // its NodeName is the node's ID
	Servers *nodeapi.Servers
	TaskAPI *taskapi.Server
	Logger  hclog.Logger

	Name, Region, Datacenter string
	HTTPAddr                 string
	HTTPS                    bool
	// Dev ends the tasks with the agent.
	Dev bool
	// StateDir and AllocDir of the Settings must exist.
	Settings
	Consul Consul
	Vault  *vault.Client // nil unless it is enabled
}

// A Client runs the allocations of one node.
type Client struct {
	config       Config
	logger       hclog.Logger
	drivers      map[string]driver.Driver // includes disabled drivers, so that their tasks can still be stopped
	networks     *network.Manager
	csi          *csi.Manager
	hostVolumes  *hostvolume.Manager
	devices      *device.Manager
	journal      *journal
	node         *localNode
	meter        *host.Meter
	resources    *resourceTracker
	openRequests atomic.Int64        // see maxOpenRequests
	measuring    *semaphore.Weighted // see maxMeasurements
	migrations   atomic.Int64        // the allocations that wait for their previous disk, or copy it

	saves, reports    *batcher      // send changed allocations to the journal and to the servers
	allocsReceived    chan struct{} // closed once the servers have said what is to run
	wakeGC            chan struct{} // wakes collectGarbage
	wakeUnlisted      chan struct{} // wakes reportUnlisted
	canReportLost     atomic.Bool   // the servers take a report that an allocation is lost
	bootID            string        // see host.BootID
	runID             string        // see nodeapi.RunParameter
	mountsHidden      bool          // see allocdir.MountsAreHidden
	warnSecretsOnDisk sync.Once

	ctx      context.Context // ends with Run
	cancel   context.CancelFunc
	spawning sync.RWMutex // keeps spawn from adding work once ctx has ended
	work     sync.WaitGroup

	mu     sync.Mutex // guards what follows, and is taken before any allocation's lock
	allocs map[string]*allocRunner
	// collected holds the allocations that were garbage collected here, and that the servers still know and may send again.
	collected map[string]bool
	epoch     serverEpoch // of the servers' latest answer
}

// Open fingerprints the node and takes back the tasks of an earlier agent. Call Run next, and Close in any case.
func Open(config Config) (_ *Client, err error) {
	if config.AllocDir, err = filepath.Abs(config.AllocDir); err != nil {
		return nil, err
	}
	c := &Client{
		config:         config,
		logger:         config.Logger,
		measuring:      semaphore.NewWeighted(maxMeasurements),
		allocsReceived: make(chan struct{}),
		wakeGC:         make(chan struct{}, 1),
		wakeUnlisted:   make(chan struct{}, 1),
		bootID:         host.BootID(),
		runID:          uuid.NewString(),
		mountsHidden:   allocdir.MountsAreHidden(config.AllocDir),
		allocs:         map[string]*allocRunner{},
		collected:      map[string]bool{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.networks = c.newNetworkManager()
	c.devices = device.NewManager(config.Devices, config.NVIDIA, c.logger)
	c.saves = newBatcher(c.save, 0)
	c.reports = newBatcher(c.report, reportGap)
	if c.journal, err = openJournal(config.StateDir); err != nil {
		return nil, err
	}
	for _, step := range []func() error{c.openDrivers, c.fingerprint, c.openHostVolumes, c.openCSI, c.restore} {
		if err := step(); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

// restore makes a runner for each allocation in the journal, and has the drivers end the runs that belong to none.
func (c *Client) restore() error {
	entries, err := c.journal.allocations()
	if err != nil {
		return err
	}
	keep := map[string]bool{}
	for _, entry := range entries {
		a := c.newAllocRunner(entry.assignment, entry.state)
		c.allocs[a.id] = a
		for _, run := range a.restore() {
			keep[run] = true
		}
	}
	for _, d := range c.drivers {
		d.Prune(keep)
	}
	return nil
}

// Run works until ctx ends.
func (c *Client) Run(ctx context.Context) error {
	c.fingerprintVault()
	for _, a := range c.all() {
		c.spawn(a.run)
	}
	mayChange := c.fingerprintConsul(ctx)
	if mayChange {
		c.spawn(c.watchConsul)
	}
	c.spawn(c.node.session.Run)
	c.spawn(func(ctx context.Context) { c.saves.run(ctx, c.logger, "the client's state could not be saved") })
	c.spawn(c.collectGarbage)
	c.spawn(c.watchDrivers)
	c.spawn(c.watchNetworks)
	c.spawn(c.csi.Run)
	c.spawn(c.watchGPUs)
	c.spawn(c.keepOffReservedCores)
	c.spawn(c.watchListedDevices)
	select {
	case <-c.node.session.Registered():
		c.spawn(func(ctx context.Context) { c.reports.run(ctx, c.logger, "the servers did not take the node's report") })
		c.spawn(c.watchAllocations)
		c.spawn(c.reportUnlisted)
		c.spawn(c.undoLastDrain)
		c.spawn(c.hostVolumes.Run)
	case <-ctx.Done():
	}
	<-ctx.Done()
	c.stop()
	return nil
}

// stop tells the client's goroutines to return.
func (c *Client) stop() {
	c.spawning.Lock()
	defer c.spawning.Unlock()
	c.cancel()
}

// Close leaves the tasks running, with their networks and secrets, unless Config.Dev is set.
func (c *Client) Close() error {
	c.stop()
	c.work.Wait()
	unsaved, _ := c.saves.take()
	err := c.save(c.ctx, unsaved)
	for _, d := range c.drivers {
		d.Close()
	}
	if c.config.Dev && c.csi != nil {
		err = errors.Join(err, c.csi.DetachAll())
	}
	if c.config.Dev {
		for _, a := range c.all() {
			err = errors.Join(err, a.dir.UnmountSecrets())
		}
	}
	return errors.Join(err, c.networks.Close(), c.journal.db.Close())
}

// spawn runs f, unless the client is stopping, and has Close wait for it.
func (c *Client) spawn(f func(context.Context)) {
	c.spawning.RLock()
	defer c.spawning.RUnlock()
	if c.ctx.Err() == nil {
		c.work.Go(func() { f(c.ctx) })
	}
}

// Has reports whether the node holds that allocation, running or not. A nil Client holds none.
func (c *Client) Has(allocID string) bool { return c.find(allocID) != nil }

// Busy reports whether any allocation has yet to end. A nil Client has none.
func (c *Client) Busy() bool {
	return c != nil && slices.ContainsFunc(c.all(), func(a *allocRunner) bool { return !a.holds(a.ended) })
}

// StopAll stops every allocation, as the servers order of one that they do not know, and returns once all have ended or ctx has.
func (c *Client) StopAll(ctx context.Context) {
	all := c.all()
	for _, a := range all {
		a.stopUnknown()
	}
	for _, a := range all {
		a.await(ctx, a.ended)
	}
}

// hasLiveAllocs reports whether the node has allocations that another cluster would stop.
// Those of a -dev agent ended with the last agent, as did its servers' state.
func (c *Client) hasLiveAllocs() bool { return !c.config.Dev && c.Busy() }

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
