// Package proxy is the mesh's built-in proxy: TCP over mutual TLS, between
// services that intentions allow. It knows the agent by its public API only.
package proxy

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"
)

const sidecarSuffix = "-sidecar-proxy"

// Config says which proxy to be. Exactly one of SidecarFor, ProxyID and Static is set.
type Config struct {
	Agent  api.Config // as api.NewClient has completed it
	Logger hclog.Logger

	SidecarFor string            // the ID of a service on the agent
	ProxyID    string            // the ID of a proxy on the agent
	Static     *api.AgentService // stands in for a registration

	// Register has the proxy register Static while it listens, under an ID that ends in RegisterID.
	Register   bool
	RegisterID string

	DrainTimeout time.Duration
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
	fallback          fallback
	inboundConns      inboundConns

	// The goroutine in Run owns these.
	inputs          inputs
	service         string
	unfollow        context.CancelFunc // ends the watches of service
	pools           map[destination]*pool
	public, private listenerSet
}

// Run serves until ctx ends, waiting for the agent whenever it has to. It then
// drains, until the last connection ends, DrainTimeout passes or abort ends,
// which must not be before ctx.
func Run(ctx, abort context.Context, config Config) {
	alive, resetAll := context.WithCancel(abort)
	p := &Proxy{
		config: config, agent: newAgent(config.Agent), log: &logger{Logger: config.Logger}, alive: alive,
		changes: make(chan func(*inputs)), authorizing: semaphore.NewWeighted(maxAuthorizing), unfollow: func() {},
	}
	p.public = listenerSet{name: "the mesh", serve: func(conn net.Conn, _ endpoint) { p.serveInbound(conn) }}
	p.private = listenerSet{name: "an upstream", serve: p.serveOutbound}
	defer p.agent.client.HTTP.CloseIdleConnections()
	defer p.workers.Wait()
	defer resetAll()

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
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if planned := p.replan(); planned {
			if allOpen := p.listen(); !allOpen {
				retry = time.After(lastRetry / 4)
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
	in := &p.inputs
	old := p.plan.Load()
	if in.registration != nil && in.registration.Proxy.DestinationServiceName != p.service {
		p.unfollow()
		ctx, cancel := context.WithCancel(p.alive)
		p.unfollow = cancel
		p.service = in.registration.Proxy.DestinationServiceName
		in.leaf = nil
		in.service = nil
		p.followService(ctx, p.service)
	}
	if !in.complete() {
		return old != nil
	}
	next, err := newPlan(in.registration, in.service, *in.global)
	if err != nil {
		p.log.warn("cannot use the proxy's registration", "error", err)
		return old != nil
	}
	parts := credentialParts{in.trust, in.leaf, in.mesh.incoming, in.mesh.outgoing}
	if old != nil && old.credentials.credentialParts == parts {
		next.credentials = old.credentials
	} else {
		next.credentials = newCredentials(parts)
	}
	pools := map[destination]*pool{}
	for bound, u := range next.upstreams {
		u.pool = cmp.Or(pools[u.destination], p.pools[u.destination])
		if u.pool == nil {
			u.pool = p.openPool(u.destination)
		}
		pools[u.destination] = u.pool
		next.upstreams[bound] = u
	}
	for d, unused := range p.pools {
		if pools[d] == nil {
			unused.stop()
		}
	}
	p.pools = pools
	p.plan.Store(next)
	return true
}

// listen opens and closes listeners to match the plan, and reports whether all are open.
func (p *Proxy) listen() bool {
	plan := p.plan.Load()
	privateOpen := p.open(&p.private, slices.Collect(maps.Keys(plan.upstreams))...)
	if plan.public == (endpoint{}) {
		p.open(&p.public) // closes any that is open
		return privateOpen
	}
	publicOpen := p.open(&p.public, plan.public)
	p.listening.Store(publicOpen)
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
		p.public.connections.Wait()
		p.open(&p.private)
		p.private.connections.Wait()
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
