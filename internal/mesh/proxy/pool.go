package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
)

const (
	// failurePenalty is how long an instance that failed is tried only after the others.
	failurePenalty = 10 * time.Second
	// queryTimeout is how long a connection waits for a prepared query whose last result could serve.
	queryTimeout = time.Second
	maxExecuting = 8 // executions of one prepared query at once
	// freshOrLast has the agent execute a prepared query each time, and give its last result while the servers are away.
	freshOrLast = "max-age=0, stale-if-error=259200"
)

// A destination is a service or a prepared query.
type destination struct {
	name       string
	isQuery    bool
	datacenter string // empty for the agent's
}

func (d destination) query(flag string) url.Values {
	query := url.Values{flag: {"true"}, "stale": {""}, "cached": {""}}
	if d.datacenter != "" {
		query.Set("dc", d.datacenter)
	}
	return query
}

// An instance is a proxy or a native service, and the service that it must prove to be.
type instance struct {
	address, service string
	datacenter       string // empty for the proxy's own
	isProxy          bool
}

// A pool holds the healthy instances of a destination.
type pool struct {
	destination
	stop      context.CancelFunc // ends the watch of a service
	answered  chan struct{}      // closed once the agent has given a list or an error
	answer    func()
	executing chan struct{}

	mu        sync.Mutex
	instances []instance
	whyEmpty  error
	next      int
	failedAt  map[instance]time.Time
}

// A serviceEntry is the part of a /v1/health entry that the proxy reads.
type serviceEntry struct {
	Node    struct{ Address string }
	Service struct {
		Kind    api.ServiceKind
		Address string
		Port    int
		Ports   api.ServicePorts
	}
}

func (p *Proxy) openPool(d destination) *pool {
	ctx, stop := context.WithCancel(p.alive)
	o := &pool{
		destination: d, stop: stop, answered: make(chan struct{}), executing: make(chan struct{}, maxExecuting),
		whyEmpty: errors.New("the agent has not listed its instances yet"), next: rand.N(1 << 16), failedAt: map[instance]time.Time{},
	}
	o.answer = sync.OnceFunc(func() { close(o.answered) })
	if !d.isQuery {
		p.workers.Go(func() {
			watch[[]serviceEntry]{
				what: fmt.Sprintf("the instances of %q", d.name), path: "/v1/health/connect/" + d.name, query: d.query("passing"),
				handle: func(entries []serviceEntry, header http.Header) error {
					o.fill(p, d.name, d.datacenter, entries, header)
					return nil
				},
				failed: func(err error) bool {
					o.fail(err)
					return false
				},
			}.follow(ctx, p)
		})
	}
	return o
}

// fill replaces the instances.
func (o *pool) fill(p *Proxy, service, datacenter string, entries []serviceEntry, header http.Header) {
	defer o.answer()
	var instances []instance
	listed := map[instance]bool{}
	for _, l := range entries {
		port := api.AgentService{Port: l.Service.Port, Ports: l.Service.Ports}.DefaultPort()
		i := instance{
			address:    net.JoinHostPort(cmp.Or(l.Service.Address, l.Node.Address), strconv.Itoa(port)),
			service:    service,
			datacenter: strings.ToLower(datacenter),
			isProxy:    l.Service.Kind == api.ServiceKindConnectProxy,
		}
		instances = append(instances, i)
		listed[i] = true
	}
	why := fmt.Errorf("%q has no healthy instance with a proxy or native support", service)
	if len(instances) == 0 {
		reads := fmt.Sprintf(`service %q { policy = "read" }`, service)
		if !o.isQuery && p.agent.client.Token != "" { // the token reads the service, or the list would have been refused; so a proxy with another name may be hidden
			reads = `service_prefix "" { policy = "read" }`
		}
		if note := p.agent.hiddenNote(header, grant{"node:read", `node_prefix "" { policy = "read" }`}, grant{"service:read", reads}); note != "" {
			why = fmt.Errorf("no healthy instance of %q is visible: %s", service, note)
			p.log.warn("an upstream has no instances", "upstream", o.name, "error", why)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.instances = instances
	o.whyEmpty = why
	maps.DeleteFunc(o.failedAt, func(i instance, _ time.Time) bool { return !listed[i] })
}

// fail keeps the instances, and notes why there may be none.
func (o *pool) fail(err error) {
	defer o.answer()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.whyEmpty = err
}

// prepare readies the pool for a connection. A prepared query cannot be watched, so it is executed each time.
func (o *pool) prepare(ctx context.Context, p *Proxy, timeout time.Duration) error {
	o.mu.Lock()
	known := len(o.instances) > 0
	o.mu.Unlock()
	if known && !o.isQuery {
		return nil
	}
	if known {
		timeout = min(timeout, queryTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if !o.isQuery {
		select {
		case <-o.answered:
		case <-ctx.Done():
		}
		return nil
	}
	select {
	case o.executing <- struct{}{}:
		defer func() { <-o.executing }()
	case <-ctx.Done():
		return nil
	}
	var result struct {
		Service, Datacenter string
		Nodes               []serviceEntry
	}
	header, err := p.agent.call(ctx, request{path: "/v1/query/" + o.name + "/execute", query: o.query("connect"), cacheControl: freshOrLast}, &result)
	switch {
	case err == nil:
		o.fill(p, result.Service, result.Datacenter, result.Nodes, header)
	case client.Status(err) == http.StatusNotFound:
		o.fill(p, o.name, "", nil, nil)
		return err
	default:
		p.log.warn("cannot execute a prepared query, and will use its last result", "upstream", o.name, "error", err)
		o.fail(err)
	}
	return nil
}

// pick returns an instance that has not been tried. It takes a service's instances round-robin, and a
// prepared query's in the query's order. Instances that failed within failurePenalty come last.
func (o *pool) pick(tried map[instance]bool) (instance, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.isQuery {
		o.next = 0
	}
	for _, includeFailed := range []bool{false, true} {
		for step := range o.instances {
			at := (o.next + step) % len(o.instances)
			if i := o.instances[at]; !tried[i] && (includeFailed || time.Since(o.failedAt[i]) > failurePenalty) {
				o.next = at + 1
				return i, nil
			}
		}
	}
	return instance{}, o.whyEmpty
}

func (o *pool) markFailed(i instance) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.failedAt[i] = time.Now()
}
