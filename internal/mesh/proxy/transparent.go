package proxy

import (
	"net"
	"net/netip"
	"time"

	"muster/internal/consul/catalog"
)

// DefaultOutboundPort is where a transparent proxy takes the connections that are redirected to it.
const DefaultOutboundPort = 15001

// serveRedirected takes a connection that the application opened to another address.
func (p *Proxy) serveRedirected(conn net.Conn) {
	wanted, err := originalDestination(conn)
	if err != nil || wanted.String() == conn.LocalAddr().String() {
		p.log.warn("refused a connection that was not redirected to the transparent proxy", "error", err)
		return
	}
	current := p.plan.Load()
	switch {
	case current.virtual[wanted.Addr()] != nil:
		p.serveUpstream(conn, func(latest *plan) *upstream {
			if u := latest.virtual[wanted.Addr()]; u != nil {
				return u()
			}
			return nil
		})
	case catalog.VirtualRange.Contains(wanted.Addr()):
		p.log.warn("refused a connection to a virtual IP of no service that the proxy's token may read", "address", wanted.Addr())
	case current.mesh.TransparentProxy.MeshDestinationsOnly:
		p.log.warn("refused a connection to an address outside the mesh, as the mesh entry's MeshDestinationsOnly says", "address", wanted.Addr())
	default:
		p.passThrough(conn, wanted)
	}
}

// passThrough takes a connection to where the application wanted it.
func (p *Proxy) passThrough(local net.Conn, wanted netip.AddrPort) {
	allowed, uncount := p.countOutbound()
	defer uncount()
	if !allowed {
		return
	}
	v := visit{direction: outbound, source: p.plan.Load().credentials.leaf.service, peer: local.RemoteAddr().String(), instance: wanted.String(), began: time.Now()}
	defer p.record(&v)
	dialer := net.Dialer{Timeout: defaultConnectTimeoutMs * time.Millisecond}
	remote, err := dialer.DialContext(p.alive, "tcp", wanted.String())
	if err != nil {
		v.step = stepConnect
		reset(local)
		return
	}
	closeRemote := p.closeOnAbort(remote)
	defer closeRemote()
	pipe(local, remote)
}
