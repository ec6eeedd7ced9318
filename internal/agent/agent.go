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
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/discovery/catalog"
	"muster/internal/discovery/event"
	"muster/internal/discovery/member"
	"muster/internal/discovery/quorum"
	"muster/internal/explain"
	"muster/internal/identity"
	"muster/internal/join"
	"muster/internal/route"
)

// An Agent is a running Muster.
type Agent struct {
	args       []string                      // read again at each reload
	config     atomic.Pointer[config.Config] // the latest that loaded
	logger     hclog.InterceptLogger
	nodeID     string
	nodeSecret acl.Secret // new at each start; gossip carries its digest

	server    *cluster.Server // nil on a client agent
	quorum    *quorum.Keeper
	dialer    cluster.Dialer
	directory *member.Directory
	link      *route.Link
	pool      *cluster.Pool
	finder    *join.Finder
	identity  *identity.Service
	decisions *explain.Log
	events    *event.Log
	router    *route.Router

	// The steps of Start fill these in.
	duties        []cluster.Duty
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
func Start(args []string, out io.Writer) (*Agent, error) {
	c, warnings, err := config.Load(args)
	if err != nil {
		return nil, err
	}
	a := &Agent{args: args}
	a.ctx, a.stop = context.WithCancelCause(context.Background())
	if err := a.openLog(c, out); err != nil {
		return nil, err
	}
	a.config.Store(c)
	a.nodeSecret = acl.Secret(rand.Text())
	a.warn(warnings)
	for _, step := range []func(*config.Config) error{
		a.openDataDir,
		a.openTLS,
		a.openServer,
		a.openPool,
		a.openLink,
		a.openRouter,
		a.startTelemetry,
		a.addFeatures,
		a.addGossipFeatures,
		a.keepQuorum,
		a.scheduleSnapshots,
		a.startLocal,
		a.startDNS,
		a.serveHTTP,
		a.writePidFile,
	} {
		if err := step(c); err != nil {
			a.stop(err)
			return nil, a.Close()
		}
	}
	a.takePart()
	a.spawn(func(ctx context.Context) error { return a.retryJoin(ctx, c) })
	a.group.Go(func() { a.notifyReady(c) })
	return a, nil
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
