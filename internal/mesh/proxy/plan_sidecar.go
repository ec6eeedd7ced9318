package proxy

import (
	"cmp"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/consul/catalog"
	"muster/internal/lib/proxyconf"
)

func (b *builder) sidecar() error {
	p := b.proxy
	if port := cmp.Or(b.own.BindPort, b.registration.Port); port != 0 {
		b.public[tcp(b.bindHost(), port)] = p.serveInbound
	}
	var local endpoint
	switch {
	case b.own.LocalServiceAddress != "":
		local = endpoint{network: "tcp", address: b.own.LocalServiceAddress}
	case b.spec.LocalServiceSocketPath != "":
		local = endpoint{network: "unix", address: b.spec.LocalServiceSocketPath}
	case b.spec.LocalServicePort != 0:
		local = tcp(cmp.Or(b.spec.LocalServiceAddress, loopback), b.spec.LocalServicePort)
	}
	b.meshTLS = b.credentials.server
	in := b.newInbound(b.services[b.ownService()], b.localResolver(local))
	in.protocol = cmp.Or(b.own.Protocol, in.protocol)
	b.inbound = map[string]*inbound{"": in}
	b.addExposed()
	portless, err := b.addUpstreams()
	if err == nil && b.isTransparent() {
		b.addTransparent(portless)
	}
	return err
}

func (b *builder) bindHost() string {
	return cmp.Or(b.own.BindAddress, b.global.config.BindAddress, b.registration.Address)
}

func (b *builder) localResolver(at endpoint) func() *resolver {
	timeout := milliseconds(b.own.LocalConnectTimeoutMs, b.defaults.LocalConnectTimeoutMs, b.global.config.LocalConnectTimeoutMs, defaultLocalTimeoutMs)
	return b.lazyResolver(targetSpec{listing: fixedAddress, fixed: at, timeout: timeout})
}

// addUpstreams returns the settings of those that have no listener, which are for a transparent proxy.
func (b *builder) addUpstreams() (portless map[string]upstreamSpec, _ error) {
	p := b.proxy
	b.upstreams = map[endpoint]*upstream{}
	portless = map[string]upstreamSpec{}
	for _, u := range b.spec.Upstreams {
		config, _, badConfig := proxyconf.ParseUpstream(encode(u.Config))
		mode, badMode := strconv.ParseUint(cmp.Or(u.LocalBindSocketMode, "0"), 8, 9)
		if err := cmp.Or(badConfig, badMode); err != nil {
			return nil, fmt.Errorf("upstream %q: %w", u.DestinationName, err)
		}
		d := destination{u.DestinationName, u.DestinationType == api.UpstreamDestTypePreparedQuery, strings.ToLower(u.Datacenter)}
		spec := b.upstreamSpec(d, config, string(u.MeshGateway.Mode))
		bound := tcp(cmp.Or(u.LocalBindAddress, loopback), u.LocalBindPort)
		if u.LocalBindSocketPath != "" {
			bound = endpoint{"unix", u.LocalBindSocketPath, fs.FileMode(mode)}
		} else if u.LocalBindPort == 0 {
			portless[d.name] = spec
			continue
		}
		b.upstreams[bound] = p.holdUpstream(b.ctx, spec)
		b.private[bound] = func(conn net.Conn) {
			p.serveUpstream(conn, func(latest *plan) *upstream { return latest.upstreams[bound] })
		}
	}
	return portless, nil
}

func (b *builder) addTransparent(portless map[string]upstreamSpec) {
	port := cmp.Or(b.spec.TransparentProxy, new(api.TransparentProxyConfig)).OutboundListenerPort
	for _, central := range []*catalog.TransparentProxy{b.defaults.TransparentProxy, b.global.TransparentProxy} {
		port = cmp.Or(port, cmp.Or(central, new(catalog.TransparentProxy)).OutboundListenerPort)
	}
	b.private[tcp(loopback, cmp.Or(port, DefaultOutboundPort))] = b.proxy.serveRedirected
	b.virtual = map[netip.Addr]func() *upstream{}
	b.virtualNames = map[string]netip.Addr{}
	for _, v := range *b.virtualIPs {
		spec, own := portless[v.Service]
		if !own {
			spec = b.upstreamSpec(destination{name: v.Service}, proxyconf.Upstream{}, "")
		}
		u := b.lazyUpstream(spec)
		for _, text := range append(slices.Clip(v.Manual), v.Address) { // the last is the one for DNS
			if address, err := netip.ParseAddr(text); err == nil {
				b.virtual[address] = u
				b.virtualNames[strings.ToLower(v.Service)] = address
			}
		}
	}
	if b.own.DNSPort != 0 {
		b.recursors = b.own.DNSRecursors
		b.proxy.holdDNS(b.ctx, b.own.DNSPort)
	}
}
