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
	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/host"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// Config is what a Runner works with.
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

// A Runner is the client of one node.
type Runner struct {
	config  Config
	logger  hclog.Logger
	drivers map[string]driver.Driver // all that this system has, so that a disabled one's tasks can still be ended
	journal *journal
	self    *self
	meter   *host.Meter
	room    *room
	calls   atomic.Int64 // see maxCalls

	saves, reports *batcher
	heard          chan struct{} // closed once the servers have said what is to run
	crowded        chan struct{} // wakes the collector
	unlisted       chan struct{} // wakes reportUnlisted
	reportsLoss    atomic.Bool   // the servers take a report that an allocation is lost
	boot           string        // the machine's BootID
	mountsHidden   bool          // see allocdir.MountsAreHidden
	toldOfDisk     sync.Once     // that secrets are kept there

	ctx      context.Context // ends with Run
	stop     context.CancelFunc
	spawning sync.RWMutex
	work     sync.WaitGroup

	mu     sync.Mutex // taken before any allocation's
	allocs map[string]*allocation
	// collected are gone from here and still known to the servers, who may send them again.
	collected map[string]bool
	history   history // of the servers' latest answer
}

// Open measures the node and takes back the tasks of an earlier agent. Call Run next, and Close in any case.
func Open(c Config) (_ *Runner, err error) {
	if c.AllocDir, err = filepath.Abs(c.AllocDir); err != nil {
		return nil, err
	}
	r := &Runner{
		config: c, logger: c.Logger, drivers: map[string]driver.Driver{}, heard: make(chan struct{}), crowded: make(chan struct{}, 1),
		unlisted: make(chan struct{}, 1), boot: host.BootID(), mountsHidden: allocdir.MountsAreHidden(c.AllocDir),
		allocs: map[string]*allocation{}, collected: map[string]bool{},
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.saves, r.reports = newBatcher(r.save, 0), newBatcher(r.report, reportGap)
	if r.journal, err = openJournal(c.StateDir); err != nil {
		return nil, err
	}
	for _, step := range []func() error{r.openDrivers, r.describe, r.restore} {
		if err := step(); err != nil {
			return nil, errors.Join(err, r.Close())
		}
	}
	return r, nil
}

func (r *Runner) openDrivers() error {
	c := r.config
	c.Exec.Enabled, c.Exec.Private = c.allowsDriver("exec"), []string{c.StateDir, c.AllocDir}
	c.Docker.Enabled, c.Docker.NodeID = c.allowsDriver("docker"), r.NodeID()
	c.Docker.StateDir = c.StateDir
	raw := driver.RawExecConfig{Dir: filepath.Join(c.StateDir, "supervisor"), Withheld: c.Options.EnvDenylist, Denied: c.RawExec.DeniedEnvvars}
	drivers, err := driver.Open(driver.Config{RawExec: raw, Exec: c.Exec, Docker: c.Docker}, r.logger)
	if maps.Copy(r.drivers, drivers); err == nil {
		r.drivers[jobspec.ProxyDriver] = driver.NewProxy(r.drivers["raw_exec"])
	}
	return err
}

// enabled returns the driver with that name, if it may start anything.
func (r *Runner) enabled(name string) (driver.Driver, error) {
	if d := r.drivers[name]; d != nil && (r.config.allowsDriver(name) || name == jobspec.ProxyDriver) {
		return d, nil
	}
	return nil, fmt.Errorf("the driver %q is not enabled on this node", name)
}

func (r *Runner) restore() error {
	records, err := r.journal.allocations()
	if err != nil {
		return err
	}
	runs := map[string]bool{}
	for _, record := range records {
		a := r.newAllocation(record.want, record.progress)
		r.allocs[a.id] = a
		for _, t := range a.tasks {
			runs[t.runID()] = t.recover()
		}
		if a.Admitted && !a.ended() {
			r.room.take(claimOf(a.want), a.leaving())
		}
	}
	for _, d := range r.drivers {
		d.Prune(runs)
	}
	return nil
}

// Run works until ctx ends.
func (r *Runner) Run(ctx context.Context) error {
	for _, a := range r.all() {
		r.spawn(a.run)
	}
	if r.findConsul(ctx) {
		r.spawn(r.followConsul)
	}
	r.spawn(r.self.session.Run)
	r.spawn(func(ctx context.Context) { r.saves.run(ctx, r.logger, "the client's state could not be saved") })
	r.spawn(r.collectGarbage)
	r.spawn(r.watchDrivers)
	select {
	case <-r.self.session.Registered():
		r.spawn(func(ctx context.Context) { r.reports.run(ctx, r.logger, "the servers did not take the node's report") })
		r.spawn(r.follow)
		r.spawn(r.reportUnlisted)
	case <-ctx.Done():
	}
	<-ctx.Done()
	r.halt()
	return nil
}

func (r *Runner) halt() {
	r.spawning.Lock()
	defer r.spawning.Unlock()
	r.stop()
}

// Close leaves the tasks running and their secrets mounted, unless Config.Dev is set.
func (r *Runner) Close() error {
	r.halt()
	r.work.Wait()
	unsaved, _ := r.saves.take()
	err := r.save(r.ctx, unsaved)
	for _, d := range r.drivers {
		d.Close()
	}
	if r.config.Dev {
		for _, a := range r.all() {
			err = errors.Join(err, a.dir.UnmountSecrets())
		}
	}
	return errors.Join(err, r.journal.db.Close())
}

// spawn runs f, unless the runner is closing, and has Close wait for it.
func (r *Runner) spawn(f func(context.Context)) {
	r.spawning.RLock()
	defer r.spawning.RUnlock()
	if r.ctx.Err() == nil {
		r.work.Go(func() { f(r.ctx) })
	}
}

// Has reports whether the node holds that allocation, running or not. A nil Runner holds none.
func (r *Runner) Has(allocID string) bool { return r.find(allocID) != nil }

// holding reports whether the node has allocations that another cluster would stop.
// A -dev agent's ended with the last agent, as did its servers' state.
func (r *Runner) holding() bool {
	return !r.config.Dev && slices.ContainsFunc(r.all(), func(a *allocation) bool { return !a.holds(a.ended) })
}

// NodeID returns the node's ID, or "" for a nil Runner.
func (r *Runner) NodeID() string {
	if r == nil {
		return ""
	}
	return r.config.Link.NodeName
}

func (r *Runner) find(id string) *allocation {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.allocs[id]
}

func (r *Runner) all() []*allocation {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.allocs))
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// The pause after a failure doubles from the first to the last.
const (
	firstPause = 100 * time.Millisecond
	lastPause  = 5 * time.Second
)

// persist calls try until it succeeds, and then reports true, or until ctx ends.
func persist(ctx context.Context, try func() error, failed func(error)) bool {
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		err := try()
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		if failed(err); !sleep(ctx, pause) {
			return false
		}
	}
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
