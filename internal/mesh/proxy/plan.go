package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/entry"
)

const (
	loopback = "127.0.0.1"

	defaultMaxInbound         = 10_000
	defaultHandshakeTimeoutMs = 10_000
	defaultLocalTimeoutMs     = 1000
	defaultConnectTimeoutMs   = 5000
)

// An endpoint is where to listen or to dial. The zero endpoint is nowhere.
type endpoint struct {
	network, address string
	mode             fs.FileMode // of a Unix socket to create
}

func tcp(host string, port int) endpoint {
	return endpoint{network: "tcp", address: net.JoinHostPort(host, strconv.Itoa(port))}
}

// A plan is what the proxy does with new connections and requests. It is immutable.
type plan struct {
	kind            api.ServiceKind
	credentials     *credentials // of its own service; nil for a terminating or mesh gateway
	public, private map[endpoint]frontend

	mesh             *entry.MeshSettings
	normalization    *entry.Normalization
	handshakeTimeout time.Duration
	maxHeaderBytes   int
	metrics          *metrics   // nil unless they are served
	accessLog        *accessLog // nil unless it is on
	quietListeners   bool

	meshTLS *tls.Config         // for connections from the mesh
	inbound map[string]*inbound // by server name; "" is the one for a caller that gives none

	// These are a sidecar's.
	upstreams    map[endpoint]*upstream
	exposed      map[int]exposedPath // by port
	virtual      map[netip.Addr]func() *upstream
	virtualNames map[string]netip.Addr // by service, in lower case
	recursors    []string

	entrances map[int]*entrance // of an ingress or API gateway, by port

	// These are a mesh gateway's, by server name and by its suffix.
	transit, otherDatacenters map[string]func() *resolver
}

// A builder makes a plan from the inputs. The registration's settings come before service-defaults, and those before proxy-defaults.
type builder struct {
	*plan
	*inputs
	proxy    *Proxy
	ctx      context.Context // ends when the plan is replaced
	spec     *api.AgentServiceConnectProxyConfig
	own      proxyconf.Config       // from the registration
	defaults *entry.ServiceSettings // of the proxy's own service
}

func (p *Proxy) newPlan(ctx context.Context) (*plan, error) {
	in := &p.inputs
	b := &builder{inputs: in, proxy: p, ctx: ctx, spec: in.registration.Proxy, defaults: new(entry.ServiceSettings)}
	var err error
	if b.own, _, err = proxyconf.Parse(encode(b.spec.Config)); err != nil {
		return nil, fmt.Errorf("in Proxy.Config, %w", err)
	}
	b.plan = &plan{
		kind: in.registration.Kind, public: map[endpoint]frontend{}, private: map[endpoint]frontend{}, mesh: in.meshEntry.MeshSettings, normalization: in.meshEntry.Normalization(),
		handshakeTimeout: milliseconds(b.own.HandshakeTimeoutMs, in.global.config.HandshakeTimeoutMs, defaultHandshakeTimeoutMs),
	}
	if own := in.services[in.ownService()]; own != nil {
		b.credentials = b.credentialsOf(own)
		b.defaults = own.defaults
	}
	b.maxHeaderBytes = b.headerLimit(b.defaults)
	b.addRecords()
	switch b.kind {
	case api.ServiceKindConnectProxy:
		err = b.sidecar()
	case api.ServiceKindTerminatingGateway:
		b.terminatingGateway()
	case api.ServiceKindMeshGateway:
		b.meshGateway()
	default:
		err = b.ingressGateway()
	}
	return b.plan, err
}

func (b *builder) headerLimit(defaults *entry.ServiceSettings) int {
	return cmp.Or(b.own.MaxRequestHeadersKB, defaults.MaxRequestHeadersKB, b.global.config.MaxRequestHeadersKB, defaultHeadersKB) << 10
}

// credentialsOf keeps a service's credentials, and so its TLS sessions, for as long as their parts stay the same.
func (b *builder) credentialsOf(s *serviceInputs) *credentials {
	parts := credentialParts{b.trust, s.leaf, b.meshEntry.incoming, b.meshEntry.outgoing}
	if s.credentials == nil || s.credentials.credentialParts != parts {
		s.credentials = newCredentials(parts)
	}
	return s.credentials
}

func (b *builder) addRecords() {
	p := b.proxy
	if address := cmp.Or(p.config.MetricsAddress, b.own.MetricsAddress, b.global.config.MetricsAddress); address != "" {
		b.metrics = p.metrics()
		b.private[endpoint{network: "tcp", address: address}] = p.serveMetrics
	}
	place := p.config.AccessLog
	if logs := b.global.AccessLogs; logs != nil && logs.Enabled {
		place = cmp.Or(place, logs.Path, logs.Type, toStdout)
		b.quietListeners = logs.DisableListenerLogs
	}
	if place != "" {
		b.accessLog = p.holdAccessLog(b.ctx, place)
	}
}

// newInbound returns the settings for the mesh's connections to a service.
func (b *builder) newInbound(s *serviceInputs, local func() *resolver) *inbound {
	global := b.global.config
	return &inbound{
		credentials: b.credentialsOf(s), intentions: s.intentions, local: local,
		protocol:       cmp.Or(s.defaults.Protocol, global.Protocol),
		maxConns:       cmp.Or(b.own.MaxInboundConnections, s.defaults.MaxInboundConnections, global.MaxInboundConnections, defaultMaxInbound),
		maxHeaderBytes: b.headerLimit(s.defaults),
		requestTimeout: milliseconds(b.own.LocalRequestTimeoutMs, s.defaults.LocalRequestTimeoutMs, global.LocalRequestTimeoutMs),
		idleTimeout:    milliseconds(b.own.LocalIdleTimeoutMs, global.LocalIdleTimeoutMs),
	}
}

// upstreamSpec merges the settings for a destination. config and gatewayMode are the upstream's own.
func (b *builder) upstreamSpec(d destination, config proxyconf.Upstream, gatewayMode string) upstreamSpec {
	central := b.defaults.Upstream(d.name)
	if d.isQuery {
		central = b.defaults.Upstream("")
	}
	merged := proxyconf.MergeLimits(&proxyconf.Limits{PassiveHealthCheck: config.PassiveHealthCheck}, config.Limits,
		&proxyconf.Limits{PassiveHealthCheck: central.PassiveHealthCheck}, central.Limits)
	return upstreamSpec{
		destination: d, self: b.credentials.leaf.identity, protocol: cmp.Or(config.Protocol, central.Protocol), limits: newLimits(merged),
		timeout:        milliseconds(config.ConnectTimeoutMs, b.own.ConnectTimeoutMs, central.ConnectTimeoutMs),
		defaultTimeout: milliseconds(b.global.config.ConnectTimeoutMs, defaultConnectTimeoutMs),
		gatewayMode:    cmp.Or(gatewayMode, central.MeshGateway.Mode, string(b.spec.MeshGateway.Mode), b.defaults.MeshGateway.Mode),
	}
}

// lazyUpstream returns an upstream that is watched from its first use, since a proxy that may reach every service uses few.
func (b *builder) lazyUpstream(spec upstreamSpec) func() *upstream {
	p, ctx := b.proxy, b.ctx
	return sync.OnceValue(func() *upstream { return p.holdUpstream(ctx, spec) })
}

// lazyResolver is lazyUpstream for a single target.
func (b *builder) lazyResolver(spec targetSpec) func() *resolver {
	p, ctx := b.proxy, b.ctx
	return sync.OnceValue(func() *resolver { return &resolver{targets: []*target{p.holdTarget(ctx, spec)}} })
}

// milliseconds returns the first of counts that is set.
func milliseconds(counts ...int) time.Duration {
	return time.Duration(cmp.Or(counts...)) * time.Millisecond
}

func encode(config map[string]any) []byte {
	object, _ := json.Marshal(config) // it was decoded from JSON
	return object
}
