// Package proxy is the mesh's built-in proxy, for sidecars and gateways alike. It carries TCP and HTTP over
// mutual TLS, between services that intentions allow, and knows the agent by its public API only.
//
// Watches on the agent fill the inputs (inputs.go). After each change a builder makes a new, immutable plan from
// them (plan.go), and each connection and request goes by the latest. An upstream follows a discovery chain to its
// targets, and a target follows the catalog to its instances. Plans share those, so a change drops no connection.
//
// A request passes through server.go, exchange.go, its route or its intentions, forward.go and respond.go.
package proxy

import (
	"context"
	"crypto/tls"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"muster/internal/lib/gcpace"
)

const sidecarSuffix = "-sidecar-proxy"

// Config says which proxy to be. Exactly one of SidecarFor, ProxyID and Static is set.
type Config struct {
	Agent  api.Config // as api.NewClient has completed it
	Logger hclog.Logger

	SidecarFor string            // the ID of a service on the agent
	ProxyID    string            // the ID of a proxy on the agent
	Static     *api.AgentService // stands in for a registration

	// Gateway, if set, is the kind that the registration with ProxyID must have.
	Gateway api.ServiceKind

	// Register has the proxy register Static while it listens, under an ID that ends in RegisterID.
	Register   bool
	RegisterID string
	// DeregisterAfter, if set, has the agent remove that registration once the proxy has been gone for so long.
	DeregisterAfter time.Duration

	// ReportPath, if set, is the path at the agent's address to which the proxy sends a PUT when it first has all its listeners open.
	ReportPath string

	DrainTimeout time.Duration
	// These come before the registration's and the config entries' settings. AccessLog is stdout, stderr or a file.
	MetricsAddress, AccessLog string
}

// A Proxy runs once.
type Proxy struct {
	config  Config
	agent   agent
	log     *logger
	alive   context.Context // its end resets every connection
	workers sync.WaitGroup
	changes chan func(*inputs)

	plan              atomic.Pointer[plan]
	listening         atomic.Bool // for the mesh
	inbound, outbound atomic.Int64
	handshakes        handshakeQueue
	authorizing       *semaphore.Weighted
	requests          atomic.Int64
	agentDown         atomic.Bool // the last question about a connection got no answer
	probing           atomic.Bool // while the agent is down, one connection at a time asks it
	refusals          refusals
	metrics           func() *metrics
	lastSigned        atomic.Pointer[tls.Certificate] // for an ingress gateway's callers

	upstreams  shared[upstreamSpec, *upstream]
	targets    shared[targetSpec, *target]
	signed     shared[signedSpec, certificateSource]
	accessLogs shared[string, *accessLog]
	dns        shared[int, struct{}]

	// The goroutine in Run owns these.
	inputs          inputs
	releasePlan     context.CancelFunc // lets go of what the plan holds
	public, private listenerSet
}

// Run serves until ctx ends, waiting for the agent whenever it has to. It then
// drains, until the last connection ends, DrainTimeout passes or abort ends,
// which must not be before ctx.
func Run(ctx, abort context.Context, config Config) {
	alive, resetAll := context.WithCancel(abort)
	p := &Proxy{
		config: config, agent: newAgent(config.Agent), log: &logger{Logger: config.Logger}, alive: alive,
		changes: make(chan func(*inputs)), authorizing: semaphore.NewWeighted(maxAuthorizing), releasePlan: func() {}, metrics: sync.OnceValue(newMetrics),
		inputs: inputs{services: map[string]*serviceInputs{}, following: map[string]context.CancelFunc{}},
	}
	p.refusals.open()
	p.public.prepare(alive, "the mesh", func(current *plan) map[endpoint]frontend { return current.public })
	p.private.prepare(alive, "upstreams, exposed paths or metrics", func(current *plan) map[endpoint]frontend { return current.private })
	defer p.agent.client.HTTP.CloseIdleConnections()
	defer p.workers.Wait()
	defer resetAll()

	p.workers.Go(func() { gcpace.Follow(alive, gcPercent) })
	var registrar sync.WaitGroup
	defer registrar.Wait()
	if config.Register {
		registrar.Go(func() { p.keepRegistered(ctx, abort) })
	}
	p.inputs.registration = config.Static
	if config.Static == nil {
		p.workers.Go(func() { p.followRegistration(alive) })
	}
	p.followMesh(alive)
	p.workers.Go(func() { p.deliverRefusals(alive) })
	report := sync.OnceFunc(func() { p.workers.Go(func() { p.reportListening(alive) }) })
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if planned := p.replan(); planned {
			if allOpen := p.listen(); !allOpen {
				retry = time.After(lastRetry / 4)
			} else if config.ReportPath != "" {
				report()
			}
		}
		select {
		case change := <-p.changes:
			change(&p.inputs)
		case <-retry:
		case <-ctx.Done():
		}
	}
	p.drain(resetAll)
}

// replan brings the plan up to date with the inputs, if they allow, and reports whether there is one.
func (p *Proxy) replan() bool {
	old := p.plan.Load()
	if p.inputs.registration == nil {
		return false
	}
	p.followWanted()
	if !p.inputs.complete() {
		return old != nil
	}
	ctx, release := context.WithCancel(p.alive)
	next, err := p.newPlan(ctx)
	if err != nil {
		release()
		p.log.warn("cannot use the proxy's registration", "error", err)
		return old != nil
	}
	p.plan.Store(next)
	p.releasePlan()
	p.releasePlan = release
	return true
}

// listen opens and closes listeners to match the plan, and reports whether all are open.
func (p *Proxy) listen() bool {
	current := p.plan.Load()
	privateOpen := p.open(&p.private, slices.Collect(maps.Keys(current.private))...)
	publicOpen := p.open(&p.public, slices.Collect(maps.Keys(current.public))...)
	p.listening.Store(len(p.public.listeners) > 0)
	return publicOpen && privateOpen
}

// drain closes the public listener at once. The upstreams' stay open until the
// inbound connections have ended, since the service may need them to answer those.
func (p *Proxy) drain(resetAll context.CancelFunc) {
	p.open(&p.public)
	p.log.Info("draining", "inbound", p.inbound.Load(), "outbound", p.outbound.Load(), "limit", p.config.DrainTimeout)
	limit := time.AfterFunc(p.config.DrainTimeout, resetAll)
	defer limit.Stop()
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		p.drainSet(&p.public)
		p.drainSet(&p.private)
	}()
	for {
		select {
		case change := <-p.changes: // certificates are still renewed
			change(&p.inputs)
			p.replan()
		case <-drained:
			p.log.Info("stopped", "drained", p.alive.Err() == nil)
			return
		}
	}
}
