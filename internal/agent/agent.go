// Package agent wires the features into one running process, and ends it. Agent.start has the order.
package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/auth/enrol"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/ops/snapshot"
	"muster/internal/ops/why"
	"muster/internal/store"
)

// An Agent is a running Muster.
type Agent struct {
	*lifecycle
	program config.Program
	args    []string                      // read again at each reload
	config  atomic.Pointer[config.Config] // the latest that loaded
	logger  hclog.InterceptLogger

	nodeID     string
	nodeSecret acl.Secret // new at each start; gossip carries its digest
	// credentials and follower are nil unless the cluster is managed.
	credentials *enrol.Credentials
	follower    *enrol.Follower
	tls         *agentTLS
	cluster     membership // zero on a scheduler client without the Consul API, which does not gossip
	auth        *accessControl
	why         *why.Agent

	// router serves the Consul API or, on a Nomad server without that, only what servers ask of each other.
	// It is nil if the agent does not gossip.
	router *route.Router
	consul *consulParts // nil without the Consul API
	nomad  *nomadParts  // nil without the scheduler

	backups         *snapshot.Schedule
	leaderTasks     []cluster.LeaderTask
	stopAdvertising atomic.Pointer[func()] // see withdraw

	reloading sync.Mutex
	leaving   sync.Once
	systemd   notifier

	drainCtx     context.Context // of the wait for drain_on_shutdown
	abandonDrain context.CancelCauseFunc
}

// Start runs an agent with the arguments of the agent command, and returns once
// it listens. It logs to out.
func Start(program config.Program, args []string, out io.Writer) (*Agent, error) {
	c, warnings, err := program.Load(args)
	if err != nil {
		return nil, err
	}
	if err := switchUser(c); err != nil {
		return nil, err
	}
	if err := refuseForeignData(c); err != nil {
		return nil, err
	}
	a := &Agent{lifecycle: newLifecycle(), program: program, args: args, nodeSecret: acl.Secret(rand.Text())}
	a.drainCtx, a.abandonDrain = context.WithCancelCause(a.ctx)
	a.config.Store(c)
	if err := a.openLog(c, out); err != nil {
		return nil, err
	}
	a.warn(warnings)
	for _, notice := range c.Notices {
		a.logger.Info(notice)
	}
	if err := a.start(c); err != nil {
		a.stop(err)
		return nil, a.Close()
	}
	a.background(func(context.Context) { a.notifyReady(c) })
	return a, nil
}

// start adds every route to its router before any port is served. The scheduler comes last, because its client
// calls the Consul API's router at once. Leader tasks are prepared in the order in which they are added.
func (a *Agent) start(c *config.Config) error {
	if err := a.seed(c); err != nil {
		return err
	}
	metrics, err := a.openMetrics(c) // before Raft, which reports its restore and its first election
	if err != nil {
		return err
	}
	if err := a.openBase(c); err != nil {
		return err
	}
	a.addOperations(c, metrics)
	diagnostics := a.addDoctor(c)
	if !c.NomadOnly {
		a.addMembership(c)
		if a.consul, err = a.addConsul(c); err != nil {
			return err
		}
	}
	if c.Scheduler != nil {
		if err := a.addScheduler(c, metrics); err != nil {
			return err
		}
	}
	metrics.Use(a.metricSources(c, diagnostics))
	a.addWhyNode()
	if err := a.serveHTTP(c); err != nil {
		return err
	}
	if err := a.writePidFile(c); err != nil {
		return err
	}
	a.joinCluster(c)
	if c.Scheduler != nil {
		a.useConsul(c)
	}
	if a.consul != nil {
		a.runWatches()
	}
	if !c.Server {
		a.background(func(ctx context.Context) { diagnostics.Report(ctx, a.ownLink()) })
	}
	return nil
}

// openBase opens what every feature depends on: the data directory, certificates, Raft and gossip, the links to the servers, ACLs and the routers.
func (a *Agent) openBase(c *config.Config) (err error) {
	gossips := c.Server || !c.NomadOnly
	if a.credentials, err = openCredentials(c); err != nil {
		return err
	}
	if gossips {
		if a.nodeID, err = openDataDir(c, a.credentials, a.logger); err != nil {
			return err
		}
	}
	auditor, err := a.openAudit(c)
	if err != nil {
		return err
	}
	if a.tls, err = openTLS(c, a.credentials, a.logger); err != nil {
		return err
	}
	if a.credentials != nil {
		if err := a.startFollower(c); err != nil {
			return err
		}
	}
	if gossips {
		if err := a.openCluster(c); err != nil {
			return err
		}
	}
	if c.Scheduler != nil {
		if a.nomad, err = a.openNode(c); err != nil {
			return err
		}
	}
	if a.auth, err = a.openAccessControl(c); err != nil {
		return err
	}
	if gossips {
		a.router = a.newConsulRouter(c, auditor)
	}
	if c.Scheduler != nil {
		a.nomad.router = a.newNomadRouter(c, auditor)
	}
	a.openWhy(c)
	return nil
}

// add takes in a feature whose routes belong to router.
func (a *Agent) add(router *route.Router, feature route.Feature) {
	router.Add(feature.Routes...)
	a.leaderTasks = append(a.leaderTasks, feature.LeaderTasks...)
	a.background(feature.Background...)
	if feature.Close != nil {
		a.onClose(feature.Close)
	}
}

func (a *Agent) warn(warnings []config.Warning) {
	for _, warning := range warnings {
		a.logger.Warn(warning.String())
	}
}

// Routes returns the table of the Consul API.
func (a *Agent) Routes() []route.Route { return a.router.Table() }

// NomadRoutes returns the table of the Nomad API.
func (a *Agent) NomadRoutes() []route.Route { return a.nomad.router.Table() }

// State returns a server's latest state.
func (a *Agent) State() *store.Snapshot { return a.cluster.server.Store().Snapshot() }

// Close stops the agent without leaving the cluster, and returns what made it fail, if anything did.
func (a *Agent) Close() error {
	a.withdraw()
	a.stop(errStopped)
	a.notifyStopping()
	return errors.Join(a.failure(), a.finish())
}
