package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
	"muster/internal/consul/catalog"
	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/gateway"
)

// inputs are the agent's latest answers. Each is nil until the first arrives.
type inputs struct {
	registration *api.AgentService
	trust        *trustBundle
	global       *globalInputs
	meshEntry    *meshInputs
	services     map[string]*serviceInputs // those that the proxy stands for

	// A gateway has these. The first datacenter is its own.
	gateway     *gateway.Config
	datacenters []string
	// A transparent proxy has these.
	virtualIPs *[]catalog.VirtualIP

	following map[string]context.CancelFunc // ends each watch that not every proxy has, by its name
}

type globalInputs struct {
	entry.ProxySettings
	config proxyconf.Config
}

type meshInputs struct {
	*entry.MeshSettings
	incoming, outgoing versions
}

// serviceInputs are what the proxy needs to stand for one service.
type serviceInputs struct {
	leaf       *leaf
	defaults   *entry.ServiceSettings
	intentions *intentions
	asked      bool // the agent has given the intentions, or has failed to

	credentials *credentials // as the last plan had them
}

func (s *serviceInputs) complete() bool { return s.leaf != nil && s.defaults != nil && s.asked }

// ownService returns the service as which the proxy calls others, or "" if it does not.
func (in *inputs) ownService() string {
	switch in.registration.Kind {
	case api.ServiceKindIngressGateway, api.ServiceKindAPIGateway:
		return in.registration.Service
	}
	return in.registration.Proxy.DestinationServiceName
}

func (in *inputs) isGateway() bool { return in.registration.Kind != api.ServiceKindConnectProxy }

func (in *inputs) isTransparent() bool {
	own := in.services[in.ownService()]
	if in.isGateway() || own == nil || own.defaults == nil || in.global == nil {
		return false
	}
	return cmp.Or(string(in.registration.Proxy.Mode), own.defaults.Mode, in.global.Mode) == string(api.ProxyModeTransparent)
}

func (in *inputs) complete() bool {
	switch own := in.services[in.ownService()]; {
	case in.trust == nil || in.global == nil || in.meshEntry == nil || own != nil && !own.complete():
		return false
	case in.isGateway():
		return in.gateway != nil && (own != nil || len(in.datacenters) > 0)
	}
	return !in.isTransparent() || in.virtualIPs != nil
}

// update hands a change of the inputs to the goroutine in Run, which owns them.
func (p *Proxy) update(ctx context.Context, change func(*inputs)) error {
	guarded := func(in *inputs) {
		if ctx.Err() == nil { // a watch that was replaced must change nothing more
			change(in)
		}
	}
	select {
	case p.changes <- guarded:
	case <-ctx.Done():
	}
	return nil
}

// followMesh watches what is the same for every proxy.
func (p *Proxy) followMesh(ctx context.Context) {
	var last rootList
	start(ctx, p, watch[rootList]{what: "the mesh's roots", path: "/v1/agent/connect/ca/roots", handle: func(list rootList, _ http.Header) error {
		t, err := newTrustBundle(list)
		if err != nil || reflect.DeepEqual(list, last) {
			return err
		}
		last = list
		return p.update(ctx, func(in *inputs) { in.trust = t })
	}})
	start(ctx, p, entryWatch(api.ProxyDefaults, api.ProxyConfigGlobal, func(settings entry.ProxySettings) error {
		config, _, err := proxyconf.Parse(settings.Config)
		if err != nil {
			return err
		}
		return p.update(ctx, func(in *inputs) { in.global = &globalInputs{settings, config} })
	}))
	start(ctx, p, entryWatch(api.MeshConfig, api.MeshConfigMesh, func(settings entry.MeshSettings) error {
		allowed := cmp.Or(settings.TLS, new(entry.MeshTLS))
		incoming, badIncoming := parseVersions(allowed.Incoming)
		outgoing, badOutgoing := parseVersions(allowed.Outgoing)
		if err := errors.Join(badIncoming, badOutgoing); err != nil {
			return err
		}
		return p.update(ctx, func(in *inputs) { in.meshEntry = &meshInputs{&settings, incoming, outgoing} })
	}))
}

// followWanted starts the watches that the inputs call for, and ends those that they no longer do.
func (p *Proxy) followWanted() {
	in := &p.inputs
	wanted := map[string]bool{}
	want := func(name string, follow func(context.Context)) {
		wanted[name] = true
		if in.following[name] == nil {
			ctx, cancel := context.WithCancel(p.alive)
			in.following[name] = cancel
			follow(ctx)
		}
	}
	wantService := func(name string) {
		want("service "+name, func(ctx context.Context) { in.services[name] = p.followService(ctx, name) })
	}
	kind := in.registration.Kind
	if in.isGateway() {
		path := gateway.ConfigPath + string(kind) + "/" + in.registration.Service
		want(path, func(ctx context.Context) { p.followGateway(ctx, path) })
	}
	if own := in.ownService(); own != "" {
		wantService(own)
	} else {
		want("datacenters", p.followDatacenters)
	}
	if kind == api.ServiceKindTerminatingGateway && in.gateway != nil {
		for _, linked := range in.gateway.Services {
			wantService(linked.Name)
		}
	}
	if in.isTransparent() {
		want("virtual IPs", p.followVirtualIPs)
	}
	for name, cancel := range in.following {
		if !wanted[name] {
			cancel()
			delete(in.following, name)
		}
	}
	maps.DeleteFunc(in.services, func(name string, _ *serviceInputs) bool { return !wanted["service "+name] })
}

// followService watches the intentions, the certificate and the defaults of a service that the proxy stands for.
func (p *Proxy) followService(ctx context.Context, service string) *serviceInputs {
	s := &serviceInputs{intentions: &intentions{service: service}}
	p.followIntentions(ctx, s.intentions, sync.OnceFunc(func() { _ = p.update(ctx, func(*inputs) { s.asked = true }) }))
	var last string
	start(ctx, p, watch[api.LeafCert]{
		what: fmt.Sprintf("the certificate of %q", service), path: "/v1/agent/connect/ca/leaf/" + service,
		handle: func(issued api.LeafCert, _ http.Header) error {
			l, err := newLeaf(issued, service)
			if err != nil || issued.CertPEM == last {
				return err
			}
			last = issued.CertPEM
			p.log.Info("got a certificate", "service", service, "serial", issued.SerialNumber, "expires", l.cert.Leaf.NotAfter)
			return p.update(ctx, func(*inputs) { s.leaf = l })
		},
	})
	start(ctx, p, entryWatch(api.ServiceDefaults, service, func(settings entry.ServiceSettings) error {
		return p.update(ctx, func(*inputs) { s.defaults = &settings })
	}))
	return s
}

// orLast has a client agent give its last answer while the servers are away.
var orLast = url.Values{"stale": {""}, "cached": {""}}

// followChanges is start for a watch whose answer is set in the inputs only if it differs from the last.
func followChanges[T any](ctx context.Context, p *Proxy, w watch[T], set func(*inputs, T)) {
	var last *T
	w.handle = func(value T, header http.Header) error {
		if last != nil && reflect.DeepEqual(*last, value) {
			return nil
		}
		last = &value
		if header.Get("X-Consul-Results-Filtered-By-ACLs") == "true" {
			p.log.Info("ACLs hide some of "+w.what, "note", p.agent.hiddenNote(header, grant{"service:read", `service_prefix "" { policy = "read" }`}))
		}
		return p.update(ctx, func(in *inputs) { set(in, value) })
	}
	start(ctx, p, w)
}

func (p *Proxy) followGateway(ctx context.Context, path string) {
	p.inputs.gateway = nil
	followChanges(ctx, p, watch[gateway.Config]{what: "the gateway's services", path: path, query: orLast}, func(in *inputs, config gateway.Config) {
		for _, fault := range config.Faults {
			p.log.warn("the gateway does not serve all that it might", "cause", fault)
		}
		in.gateway = &config
	})
}

func (p *Proxy) followDatacenters(ctx context.Context) {
	w := watch[[]string]{what: "the datacenters", path: "/v1/catalog/datacenters", query: orLast, cacheControl: freshOrLast}
	followChanges(ctx, p, w, func(in *inputs, all []string) { in.datacenters = all })
}

func (p *Proxy) followVirtualIPs(ctx context.Context) {
	w := watch[[]catalog.VirtualIP]{what: "the virtual IPs", path: gateway.VirtualIPsPath, query: orLast, absent: isAbsent}
	followChanges(ctx, p, w, func(in *inputs, all []catalog.VirtualIP) { in.virtualIPs = &all })
}

func start[T any](ctx context.Context, p *Proxy, w watch[T]) {
	if ctx.Err() == nil {
		p.workers.Go(func() { w.follow(ctx, p) })
	}
}

// isAbsent reports whether the agent lacks what was asked for, or does not know its kind.
func isAbsent(err error) bool {
	status := client.Status(err)
	return status == http.StatusNotFound || status == http.StatusNotImplemented || strings.Contains(err.Error(), "invalid config entry kind")
}

// entryWatch watches a config entry. One that is absent sets nothing.
func entryWatch[T any](kind, name string, handle func(T) error) watch[T] {
	return watch[T]{
		what: fmt.Sprintf("the %s entry %q", kind, name), path: "/v1/config/" + kind + "/" + name, query: orLast, absent: isAbsent,
		handle: func(settings T, _ http.Header) error { return handle(settings) },
	}
}
