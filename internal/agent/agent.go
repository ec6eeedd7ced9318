// Package agent wires the features into one running process, and ends it.
package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/auth/decisions"
	"muster/internal/auth/identity"
	"muster/internal/auth/usage"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/consul/catalog"
	"muster/internal/consul/event"
	"muster/internal/consul/local"
	"muster/internal/lib/tlsconf"
	"muster/internal/ops/autopilot"
	"muster/internal/ops/federation"
	"muster/internal/ops/join"
	"muster/internal/ops/keyring"
	"muster/internal/ops/member"
	"muster/internal/ops/replica"
	"muster/internal/ops/telemetry"
	"muster/internal/ops/upgrade"
	"muster/internal/store"
)

// An Agent is a running Muster.
type Agent struct {
	program    config.Program
	args       []string                      // read again at each reload
	config     atomic.Pointer[config.Config] // the latest that loaded
	logger     hclog.InterceptLogger
	nodeID     string
	nodeSecret acl.Secret // new at each start; gossip carries its digest

	server *cluster.Server // nil on a client agent
	quorum *autopilot.Keeper
	levels *upgrade.Tracker // nil on a client agent
	dialer cluster.Dialer

	plainText *upgrade.PlainText // nil without a gossip key

	// These are for servers with the Consul half. wanPool may be turned off.
	wan        *federation.WAN
	wanPool    *cluster.Pool
	replicator *replica.Replicator

	autoEncrypt tlsconf.Mesh

	// A scheduler client without the Consul half does not gossip, and has none of the next four, nor router.
	directory *member.Directory
	link      *link.Link
	pool      *cluster.Pool
	finder    *join.Finder
	keyring   keyring.API
	metrics   *telemetry.Metrics
	identity  *identity.Service
	decisions *decisions.Log
	usage     *usage.Tracker
	auditor   route.Auditor // nil without an audit log
	events    *event.Log
	registry  *local.Registry // nil without the Consul half
	router    *route.Router   // without the Consul half, only what servers ask of each other
	nomad     nomadHalf

	// The steps of Start fill these in.
	duties        []cluster.LeaderTask
	reloaders     []func(*config.Config) error
	afterRestore  []func()
	closers       []func() error
	localServices atomic.Pointer[func() []*catalog.Service]

	ctx       context.Context // ends when the agent must stop; its cause says why
	stop      context.CancelCauseFunc
	group     sync.WaitGroup
	reloading sync.Mutex
	systemd   notifier
	leaving   sync.Once
}

// errStopped is the cause of an orderly stop.
var errStopped = errors.New("stopped")

// Start runs an agent with the arguments of the agent command, and returns once
// it listens. It logs to out.
func Start(program config.Program, args []string, out io.Writer) (*Agent, error) {
	c, warnings, err := program.Load(args)
	if err != nil {
		return nil, err
	}
	if err := refuseForeignData(c); err != nil {
		return nil, err
	}
	a := &Agent{program: program, args: args}
	a.ctx, a.stop = context.WithCancelCause(context.Background())
	if err := a.openLog(c, out); err != nil {
		return nil, err
	}
	a.config.Store(c)
	a.nodeSecret = acl.Secret(rand.Text())
	a.warn(warnings)
	for _, notice := range c.Notices {
		a.logger.Info(notice)
	}
	for _, step := range a.steps(c) {
		if !step.wanted {
			continue
		}
		if err := step.run(c); err != nil {
			a.stop(err)
			return nil, a.Close()
		}
	}
	a.takePart(c)
	a.group.Go(func() { a.notifyReady(c) })
	return a, nil
}

type step struct {
	wanted bool
	run    func(*config.Config) error
}

// steps lists what a start consists of, in order. Routes are added before their port is served.
func (a *Agent) steps(c *config.Config) []step {
	consul, nomad := !c.NomadOnly, c.Scheduler != nil
	gossips := consul || c.Server
	return []step{
		{gossips, a.openDataDir},
		{c.Audit != nil, a.openAudit},
		{true, a.openTLS},
		{c.Server, a.openServer},
		{consul && c.Server, a.openWAN},
		{gossips, a.openPool},
		{c.HasGossipKey, a.openPortKeys},
		{gossips, a.openLink},
		{nomad, a.openNomadLink},
		{true, a.openIdentity},
		{gossips, a.openRouter},
		{nomad, a.openNomadRouter},
		{true, a.startTelemetry},
		{consul, a.addFeatures},
		{consul, a.addGossipFeatures},
		{consul, a.addMesh},
		{consul, a.addReplication},
		{true, a.keepQuorum},
		{nomad, a.addNomadOperations},
		{nomad, a.addWorkload},
		{nomad && c.Server && c.LoopbackOnly, a.refuseToStrandNodes},
		{c.Server, a.scheduleSnapshots},
		{consul, a.startLocal},
		{consul, a.startDNS},
		{nomad, a.startRunner},
		{true, a.addDoctor},
		{consul, a.serveHTTP},
		{nomad, a.serveNomadHTTP},
		{true, a.writePidFile},
	}
}

func (a *Agent) warn(warnings []config.Warning) {
	for _, warning := range warnings {
		a.logger.Warn(warning.String())
	}
}

// spawn runs work until its context ends. An error from it stops the agent.
func (a *Agent) spawn(work func(context.Context) error) {
	a.group.Go(func() {
		if err := work(a.ctx); err != nil {
			a.stop(err)
		}
	})
}

// Routes returns the HTTP API's table.
func (a *Agent) Routes() []route.Route { return a.router.Table() }

// NomadRoutes returns the table of the scheduler's API.
func (a *Agent) NomadRoutes() []route.Route { return a.nomad.router.Table() }

// State returns a server's latest state.
func (a *Agent) State() *store.Snapshot { return a.server.Store().Snapshot() }

// Done is closed when the agent has left or failed, and must be closed.
func (a *Agent) Done() <-chan struct{} { return a.ctx.Done() }

// Close stops the agent without leaving the cluster, and returns what made it fail, if anything did.
func (a *Agent) Close() error {
	a.stop(errStopped)
	a.notifyStopping()
	errs := []error{a.failure()}
	a.group.Wait()
	for _, closer := range slices.Backward(a.closers) {
		errs = append(errs, closer())
	}
	a.closers = nil
	return errors.Join(errs...)
}

// failure returns what stopped the agent, unless that was orderly.
func (a *Agent) failure() error {
	if cause := context.Cause(a.ctx); !errors.Is(cause, errStopped) {
		return cause
	}
	return nil
}
