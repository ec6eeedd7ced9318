package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
	"muster/internal/consul/catalog"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/entry"
)

const (
	// queryTimeout is how long a connection waits for a prepared query whose last result could serve.
	queryTimeout = time.Second
	maxExecuting = 8 // executions of one prepared query at once
	// freshOrLast has the agent execute a prepared query each time, and give its last result while the servers are away.
	freshOrLast = "max-age=0, stale-if-error=259200"
)

// A listing says where a target's instances come from.
type listing uint8

const (
	meshInstances  listing = iota // a service's proxies, native instances and terminating gateways
	plainInstances                // its own instances, outside the mesh
	meshGateways
	preparedQuery
	fixedAddress
)

// A targetSpec is all that makes a target. Routes with the same spec share its instances and connections.
type targetSpec struct {
	listing    listing
	name       string // of the service or query
	subset     chain.Subset
	hasSubset  bool
	datacenter string   // whose catalog lists them; empty for the agent's
	fixed      endpoint // for fixedAddress

	// secured says that the proxy speaks the mesh's TLS to an instance, which must then prove to be name in identityDC.
	secured                bool
	identityDC, serverName string
	// origin holds the files with which a terminating gateway speaks TLS.
	origin entry.LinkedService

	timeout time.Duration // for each instance that is tried
	limits  limits
}

// A target holds the healthy instances of a targetSpec.
type target struct {
	targetSpec
	proxy     *Proxy
	gate      gate
	originTLS func() (*tls.Config, error) // nil without a CAFile
	answered  chan struct{}               // closed once the agent has given a list or an error
	answer    func()
	executing chan struct{}

	mu        sync.Mutex // guards the instances' health too
	instances []*instance
	whyEmpty  error
	next      int
	executed  time.Time
}

// A serviceEntry is the part of a /v1/health entry that the proxy reads.
type serviceEntry struct {
	Node struct {
		Address         string
		TaggedAddresses map[string]string
	}
	Service struct {
		Kind            api.ServiceKind
		Address         string
		Port            int
		Ports           api.ServicePorts
		TaggedAddresses map[string]api.ServiceAddress
	}
	Checks []struct{ Status string }
}

// holdTarget returns a target that is kept current at least until holder ends.
func (p *Proxy) holdTarget(holder context.Context, spec targetSpec) *target {
	return p.targets.hold(holder, p.alive, spec, func(ctx context.Context) *target {
		t := &target{
			targetSpec: spec, proxy: p, answered: make(chan struct{}), executing: make(chan struct{}, maxExecuting),
			whyEmpty: errors.New("the agent has not listed its instances yet"), next: rand.N(1 << 16),
		}
		t.answer = sync.OnceFunc(func() { close(t.answered) })
		t.gate.open(spec.limits)
		if spec.origin.CAFile != "" {
			t.originTLS = reread(func() (*tls.Config, error) { return originConfig(spec.origin) })
		}
		context.AfterFunc(ctx, t.closeIdle)
		switch spec.listing {
		case fixedAddress:
			t.replace([]location{{endpoint: spec.fixed}}, nil)
		case preparedQuery:
		default:
			start(ctx, p, t.watch())
		}
		return t
	})
}

func (t *target) query() url.Values {
	query := url.Values{"stale": {""}, "cached": {""}}
	if t.datacenter != "" {
		query.Set("dc", t.datacenter)
	}
	return query
}

func (t *target) watch() watch[[]serviceEntry] {
	w := watch[[]serviceEntry]{
		what: fmt.Sprintf("the instances of %q", t.name), path: "/v1/health/connect/" + t.name, query: t.query(),
		handle: func(entries []serviceEntry, header http.Header) error {
			t.fill(t.name, t.identityDC, entries, header)
			return nil
		},
		failed: func(err error) bool {
			t.fail(err)
			return false
		},
	}
	switch t.listing {
	case meshGateways:
		w.what = "the mesh gateways of " + cmp.Or(t.datacenter, "this datacenter")
		w.path = catalog.MeshGatewaysPath
		return w
	case plainInstances:
		w.path = "/v1/health/service/" + t.name
	}
	if !t.takesWarning() {
		w.query.Set("passing", "true")
	}
	if t.subset.Filter != "" { // a terminating gateway picks the subset's instances itself
		w.query.Set("filter", fmt.Sprintf("(%s) or Service.Kind == %q", t.subset.Filter, catalog.TerminatingKind))
	}
	return w
}

func (t *target) takesWarning() bool { return t.hasSubset && !t.subset.OnlyPassing }

func (t *target) isHealthy(e serviceEntry) bool {
	return !slices.ContainsFunc(e.Checks, func(c struct{ Status string }) bool {
		return c.Status != api.HealthPassing && (c.Status != api.HealthWarning || !t.takesWarning() && t.listing != preparedQuery)
	})
}

func (t *target) addressOf(e serviceEntry) endpoint {
	host := cmp.Or(e.Service.Address, e.Node.Address)
	port := api.AgentService{Port: e.Service.Port, Ports: e.Service.Ports}.DefaultPort()
	if t.listing == meshGateways && t.datacenter != "" {
		wan := e.Service.TaggedAddresses["wan"]
		host = cmp.Or(wan.Address, e.Service.Address, e.Node.TaggedAddresses["wan"], host)
		port = cmp.Or(wan.Port, port)
	}
	return tcp(host, port)
}

// fill replaces the instances with those of a list, which must prove to be service in datacenter.
func (t *target) fill(service, datacenter string, entries []serviceEntry, header http.Header) {
	var found []location
	for _, e := range entries {
		if t.isHealthy(e) {
			found = append(found, location{t.addressOf(e), service, strings.ToLower(datacenter), e.Service.Kind != ""})
		}
	}
	var why error
	if len(found) == 0 {
		why = t.explainEmpty(service, header)
	}
	t.replace(found, why)
}

func (t *target) explainEmpty(service string, header http.Header) error {
	what := fmt.Sprintf("instance of %q", service)
	why := fmt.Errorf("%q has no healthy instance with a proxy or native support", service)
	switch {
	case t.listing == meshGateways:
		what = "mesh gateway of " + cmp.Or(t.datacenter, "this datacenter")
		why = fmt.Errorf("there is no healthy %s", what)
	case t.subset.Filter != "":
		why = fmt.Errorf("%q has no healthy instance that passes its subset's filter, %s", service, t.subset.Filter)
	case t.listing == plainInstances:
		why = fmt.Errorf("%q has no healthy instance", service)
	}
	reads := fmt.Sprintf(`service %q { policy = "read" }`, service)
	if t.listing == meshGateways || t.listing == meshInstances && t.proxy.agent.client.Token != "" { // what is hidden may have another name than the service
		reads = `service_prefix "" { policy = "read" }`
	}
	if note := t.proxy.agent.hiddenNote(header, grant{"node:read", `node_prefix "" { policy = "read" }`}, grant{"service:read", reads}); note != "" {
		why = fmt.Errorf("no healthy %s is visible: %s", what, note)
		t.proxy.log.warn("an upstream has no instances", "upstream", t.name, "error", why)
	}
	return why
}

// replace keeps the health and the connections of the instances that stay.
func (t *target) replace(found []location, whyEmpty error) {
	defer t.answer()
	t.mu.Lock()
	defer t.mu.Unlock()
	old := map[location]*instance{}
	for _, i := range t.instances {
		old[i.location] = i
	}
	t.instances = nil
	t.whyEmpty = whyEmpty
	for _, at := range found {
		i := old[at]
		if i == nil {
			i = newInstance(t, at)
		}
		delete(old, at)
		t.instances = append(t.instances, i)
	}
	for _, gone := range old {
		go gone.closeIdle()
	}
}

func (t *target) closeIdle() {
	t.mu.Lock()
	all := t.instances
	t.mu.Unlock()
	for _, i := range all {
		i.closeIdle()
	}
}

// fail keeps the instances, and notes why there may be none.
func (t *target) fail(err error) {
	defer t.answer()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.whyEmpty = err
}

// prepare waits for the target's first list. A prepared query cannot be watched, so it is executed unless its result is younger than maxAge.
func (t *target) prepare(ctx context.Context, maxAge time.Duration) {
	if t.listing == preparedQuery {
		t.execute(ctx, maxAge)
	} else {
		await(ctx, t.answered, t.timeout)
	}
}

// await waits for done to be closed, for up to limit.
func await(ctx context.Context, done <-chan struct{}, limit time.Duration) {
	select {
	case <-done:
		return
	default:
	}
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(limit):
	}
}

func (t *target) execute(ctx context.Context, maxAge time.Duration) {
	timeout := t.timeout
	t.mu.Lock()
	known := len(t.instances) > 0
	fresh := known && time.Since(t.executed) < maxAge
	if !fresh {
		t.executed = time.Now()
	}
	t.mu.Unlock()
	if fresh {
		return
	}
	if known {
		timeout = min(timeout, queryTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case t.executing <- struct{}{}:
		defer func() { <-t.executing }()
	case <-ctx.Done():
		return
	}
	var result struct {
		Service, Datacenter string
		Nodes               []serviceEntry
	}
	query := t.query()
	query.Set("connect", "true")
	header, err := t.proxy.agent.call(ctx, request{path: "/v1/query/" + t.name + "/execute", query: query, cacheControl: freshOrLast}, &result)
	switch {
	case err == nil:
		t.fill(result.Service, result.Datacenter, result.Nodes, header)
	case client.Status(err) == http.StatusNotFound:
		t.replace(nil, err)
	default:
		t.proxy.log.warn("cannot execute a prepared query, and will use its last result", "upstream", t.name, "error", err)
		t.fail(err)
	}
}
