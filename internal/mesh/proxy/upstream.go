package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/mesh/chain"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/match"
)

// A destination is a service or a prepared query.
type destination struct {
	name       string
	isQuery    bool
	datacenter string // empty for the agent's
}

// An upstreamSpec is a destination with the caller's own settings for it. Those that are set come before the chain's.
type upstreamSpec struct {
	destination
	self        identity
	protocol    string
	timeout     time.Duration // for each instance that is tried
	gatewayMode string
	limits      limits
	// defaultTimeout comes after the chain's.
	defaultTimeout time.Duration
}

// An upstream follows a destination's discovery chain.
type upstream struct {
	upstreamSpec
	proxy    *Proxy
	routing  atomic.Pointer[routing]
	failure  atomic.Pointer[error] // why there is no routing
	answered chan struct{}         // closed once there is one of the two
}

// A routing is a chain in the form in which the proxy walks it.
type routing struct {
	protocol string
	routes   []route // the last matches every request
}

type route struct {
	matcher    *match.Matcher
	conditions *match.HTTP
	chain.Destination
	splits []split
}

type split struct {
	chain.Split
	resolver *resolver
}

func (p *Proxy) holdUpstream(holder context.Context, spec upstreamSpec) *upstream {
	return p.upstreams.hold(holder, p.alive, spec, func(ctx context.Context) *upstream {
		u := &upstream{upstreamSpec: spec, proxy: p, answered: make(chan struct{})}
		if !spec.isQuery {
			start(ctx, p, u.watch(ctx))
			return u
		}
		t := p.holdTarget(ctx, targetSpec{
			listing: preparedQuery, name: u.name, datacenter: u.datacenter, secured: true, timeout: cmp.Or(u.timeout, u.defaultTimeout), limits: u.limits,
		})
		u.routing.Store(&routing{cmp.Or(u.protocol, chain.TCP), []route{{matcher: new(match.Matcher), splits: []split{{resolver: &resolver{targets: []*target{t}}}}}}})
		close(u.answered)
		return u
	})
}

func (u *upstream) watch(ctx context.Context) watch[entry.ChainReply] {
	query := url.Values{"stale": {""}, "cached": {""}}
	if u.datacenter != "" {
		query.Set("compile-dc", u.datacenter)
	}
	answer := sync.OnceFunc(func() { close(u.answered) })
	releaseLast := func() {}
	return watch[entry.ChainReply]{
		what: fmt.Sprintf("the discovery chain of %q", u.name), path: entry.ChainPath + u.name, query: query, absent: isAbsent,
		handle: func(reply entry.ChainReply, _ http.Header) error {
			holder, release := context.WithCancel(ctx)
			next, err := u.compile(holder, cmp.Or(reply.Chain, u.plainChain()))
			if err != nil {
				release()
				return err
			}
			u.routing.Store(next)
			releaseLast()
			releaseLast = release
			answer()
			return nil
		},
		failed: func(err error) bool {
			u.failure.Store(&err)
			answer()
			return false
		},
	}
}

// plainChain stands in for the chain under an agent that has none to give.
func (u *upstream) plainChain() *chain.Chain {
	request := chain.Request{Service: u.name, Datacenter: cmp.Or(u.datacenter, u.self.datacenter), TrustDomain: u.self.trustDomain}
	plain, _ := chain.Compile(request, func(string) chain.Service { return chain.Service{Protocol: chain.TCP} }) // without entries nothing can conflict
	return plain
}

// current returns the routing, and waits for the first.
func (u *upstream) current(ctx context.Context) (*routing, error) {
	await(ctx, u.answered, cmp.Or(u.timeout, u.defaultTimeout))
	if r := u.routing.Load(); r != nil {
		return r, nil
	}
	if failure := u.failure.Load(); failure != nil {
		return nil, *failure
	}
	return nil, errors.New("the agent has not given its discovery chain yet")
}

var errBrokenChain = errors.New("the chain names a node or a target that it lacks")

// compile returns the routing of a chain, whose targets are watched until holder ends.
func (u *upstream) compile(holder context.Context, c *chain.Chain) (*routing, error) {
	written := []chain.NodeRoute{{NextNode: c.StartNode}}
	if first := c.Nodes[c.StartNode]; first != nil && len(first.Routes) > 0 {
		written = first.Routes
	}
	r := &routing{protocol: cmp.Or(u.protocol, c.Protocol)}
	for _, w := range written {
		conditions := w.Definition.Conditions()
		matcher, badMatch := conditions.Compile(match.Plain)
		splits, badSplits := u.splits(holder, c, w.NextNode)
		if err := cmp.Or(badMatch, badSplits); err != nil {
			return nil, err
		}
		r.routes = append(r.routes, route{matcher, conditions, *cmp.Or(w.Definition.Destination, new(chain.Destination)), splits})
	}
	return r, nil
}

func (u *upstream) splits(holder context.Context, c *chain.Chain, name string) (splits []split, _ error) {
	written := []chain.NodeSplit{{NextNode: name}}
	if node := c.Nodes[name]; node != nil && len(node.Splits) > 0 {
		written = node.Splits
	}
	for _, w := range written {
		node := c.Nodes[w.NextNode]
		if node == nil || node.Resolver == nil {
			return nil, errBrokenChain
		}
		r := &resolver{balancer: node.LoadBalancer, requestTimeout: time.Duration(node.Resolver.RequestTimeout)}
		for _, id := range append([]string{node.Resolver.Target}, cmp.Or(node.Resolver.Failover, new(chain.NodeFailover)).Targets...) {
			if c.Targets[id] == nil {
				return nil, errBrokenChain
			}
			r.targets = append(r.targets, u.proxy.holdTarget(holder, u.specOf(c.Targets[id])))
		}
		w.Definition.Weight = w.Weight
		splits = append(splits, split{w.Definition, r})
	}
	return splits, nil
}

func (u *upstream) specOf(t *chain.Target) targetSpec {
	spec := targetSpec{
		name: t.Service, subset: t.Subset, hasSubset: t.ServiceSubset != "", secured: true, identityDC: t.Datacenter, serverName: t.SNI,
		timeout: cmp.Or(u.timeout, u.defaultTimeout), limits: u.limits,
	}
	if u.timeout == 0 && t.ConnectTimeout != 0 && t.ConnectTimeout != chain.DefaultConnectTimeout {
		spec.timeout = time.Duration(t.ConnectTimeout)
	}
	if strings.EqualFold(t.Datacenter, u.self.datacenter) {
		return spec
	}
	spec.datacenter = t.Datacenter
	switch strings.ToLower(cmp.Or(u.gatewayMode, t.MeshGateway.Mode)) {
	case "local":
		spec.listing = meshGateways
		spec.datacenter = ""
	case "remote":
		spec.listing = meshGateways
	}
	return spec
}

// pickWeighted returns one of items, of which there is at least one, with a chance in proportion to its weight.
func pickWeighted[T any](items []T, weight func(*T) float64) *T {
	picked := &items[0]
	if len(items) == 1 {
		return picked
	}
	total := 0.0
	for i := range items {
		w := weight(&items[i])
		total += w
		if rand.Float64()*total < w {
			picked = &items[i]
		}
	}
	return picked
}

func (r *route) pickSplit() *split {
	return pickWeighted(r.splits, func(s *split) float64 { return float64(s.Weight) })
}

// serveRequest sends a request along the chain.
func (u *upstream) serveRequest(x *exchange) {
	x.destination = u.name
	routing, err := u.current(x.ctx)
	if err != nil {
		x.fail(stepChain, err)
		return
	}
	r := &routing.routes[len(routing.routes)-1]
	for i := range routing.routes {
		if routing.routes[i].matcher.Matches(&x.request) {
			r = &routing.routes[i]
			break
		}
	}
	if r.PrefixRewrite != "" && !x.rewrite(r.conditions, r.PrefixRewrite) {
		return
	}
	s := r.pickSplit()
	x.change(r.RequestHeaders, r.ResponseHeaders)
	x.change(s.RequestHeaders, s.ResponseHeaders)
	x.requestTimeout = cmp.Or(x.requestTimeout, time.Duration(r.RequestTimeout), s.resolver.requestTimeout)
	x.idleTimeout = cmp.Or(x.idleTimeout, time.Duration(r.IdleTimeout))
	x.retries = cmp.Or(x.retries, &r.Retries)
	x.forward(s.resolver, routing.protocol)
}
