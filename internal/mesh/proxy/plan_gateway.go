package proxy

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"iter"
	"maps"
	"net"
	"slices"
	"time"

	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/gateway"
)

// gatewayAddresses returns where a gateway listens: at its registration's address, unless its Config says otherwise, and at any others there.
func (b *builder) gatewayAddresses() (all []proxyconf.Address) {
	global := b.global.config
	if !b.own.GatewayNoDefaultBind && !global.GatewayNoDefaultBind {
		all = append(all, proxyconf.Address{Address: b.bindHost(), Port: cmp.Or(b.own.BindPort, b.registration.Port)})
	}
	if b.own.GatewayBindTaggedAddresses || global.GatewayBindTaggedAddresses {
		for _, tagged := range b.registration.TaggedAddresses {
			all = append(all, proxyconf.Address(tagged))
		}
	}
	named := b.own.GatewayBindAddresses
	if len(named) == 0 {
		named = global.GatewayBindAddresses
	}
	return slices.AppendSeq(all, maps.Values(named))
}

// listenAt serves addresses. Where one of them is every address of its port, the others of that port are left out.
func (b *builder) listenAt(addresses []proxyconf.Address, serve frontend) {
	isAny := func(a proxyconf.Address) bool { return a.Address == "" || net.ParseIP(a.Address).IsUnspecified() }
	for _, a := range addresses {
		if slices.ContainsFunc(addresses, func(other proxyconf.Address) bool { return other.Port == a.Port && isAny(other) }) {
			a.Address = ""
		}
		if a.Port != 0 {
			b.public[tcp(a.Address, a.Port)] = serve
		}
	}
}

func (b *builder) ingressGateway() error {
	p := b.proxy
	b.entrances = map[int]*entrance{}
	for _, l := range b.gateway.Listeners {
		e, err := b.entrance(l)
		if err != nil {
			return fmt.Errorf("the listener on port %d: %w", l.Port, err)
		}
		b.entrances[l.Port] = e
		addresses := b.gatewayAddresses()
		for i := range addresses {
			addresses[i].Port = l.Port
		}
		b.listenAt(addresses, func(conn net.Conn) { p.serveEntrance(conn, l.Port) })
	}
	// The registration's own port only lets a TCP check see that the gateway runs.
	b.listenAt(slices.DeleteFunc(b.gatewayAddresses(), func(a proxyconf.Address) bool { return b.entrances[a.Port] != nil }), func(net.Conn) {})
	return nil
}

// subsetsOf yields the server name and the target of a service, and of each of its subsets.
func (b *builder) subsetsOf(s gateway.Service, from listing) iter.Seq2[string, targetSpec] {
	spec := targetSpec{listing: from, name: s.Name, origin: s.LinkedService, timeout: b.gatewayTimeout(), limits: newLimits(proxyconf.Limits{})}
	nameOf := func(subset string) string {
		return chain.ServerName(chain.Reference{Service: s.Name, ServiceSubset: subset, Datacenter: b.datacenters[0]}, b.trust.domain)
	}
	return func(yield func(string, targetSpec) bool) {
		more := yield(nameOf(""), spec)
		for name, subset := range s.Subsets {
			spec.subset = subset
			spec.hasSubset = true
			more = more && yield(nameOf(name), spec)
		}
	}
}

func (b *builder) gatewayTimeout() time.Duration {
	return milliseconds(b.own.ConnectTimeoutMs, b.global.config.ConnectTimeoutMs, defaultConnectTimeoutMs)
}

// terminatingGateway serves those linked services whose certificates and settings have come, so that one that its token lacks holds up no other.
func (b *builder) terminatingGateway() {
	b.inbound = map[string]*inbound{}
	for _, linked := range b.gateway.Services {
		s := b.services[linked.Name]
		if !s.complete() {
			continue
		}
		for serverName, spec := range b.subsetsOf(linked, plainInstances) {
			b.inbound[serverName] = b.newInbound(s, b.lazyResolver(spec))
			if len(b.gateway.Services) == 1 && !spec.hasSubset {
				b.inbound[""] = b.inbound[serverName]
			}
		}
	}
	next := b.plan
	b.meshTLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if in := next.inboundFor(hello.ServerName); in != nil {
			return in.credentials.server.GetConfigForClient(hello)
		}
		return nil, fmt.Errorf("the gateway has no linked service, or no certificate, for the server name %.300q", hello.ServerName)
	}}
	b.listenAt(b.gatewayAddresses(), b.proxy.serveInbound)
}

func (b *builder) meshGateway() {
	b.transit = map[string]func() *resolver{}
	b.otherDatacenters = map[string]func() *resolver{}
	for _, s := range b.gateway.Services {
		for serverName, spec := range b.subsetsOf(s, meshInstances) {
			b.transit[serverName] = b.lazyResolver(spec)
		}
	}
	for _, datacenter := range b.datacenters[1:] {
		spec := targetSpec{listing: meshGateways, name: datacenter, datacenter: datacenter, timeout: b.gatewayTimeout()}
		b.otherDatacenters[chain.DatacenterSuffix(datacenter, b.trust.domain)] = b.lazyResolver(spec)
	}
	b.listenAt(b.gatewayAddresses(), b.proxy.serveTransit)
}
