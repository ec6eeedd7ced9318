package proxy

import (
	"cmp"
	"net"
	"net/http"
	"slices"

	"muster/internal/consul/catalog"
	"muster/internal/mesh/match"
)

// An exposedPath is one path of the service that callers outside the mesh may reach.
type exposedPath struct {
	path, protocol string
	local          func() *resolver
}

// addExposed takes the paths of the registration or, if that has none, of the first central entry that has.
func (b *builder) addExposed() {
	p := b.proxy
	var paths []catalog.ExposedPath
	for _, path := range b.spec.Expose.Paths {
		paths = append(paths, catalog.ExposedPath(path))
	}
	for _, central := range [][]catalog.ExposedPath{b.defaults.Expose.Paths, b.global.Expose.Paths} {
		if !slices.ContainsFunc(paths, func(path catalog.ExposedPath) bool { return !path.ParsedFromCheck }) {
			paths = append(paths, central...)
		}
	}
	b.exposed = map[int]exposedPath{}
	for _, path := range paths {
		local := tcp(cmp.Or(b.spec.LocalServiceAddress, loopback), path.LocalPathPort)
		b.exposed[path.ListenerPort] = exposedPath{match.Canonical(path.Path), path.Protocol, b.localResolver(local)}
		b.private[tcp(b.bindHost(), path.ListenerPort)] = func(conn net.Conn) { p.serveExposed(conn, path.ListenerPort) }
	}
}

func (p *Proxy) serveExposed(conn net.Conn, port int) {
	allowed, uncount := p.countOutbound()
	defer uncount()
	if !allowed {
		return
	}
	p.serveHTTP(&httpConn{Conn: conn, set: &p.private, direction: exposed, handle: func(latest *plan, x *exchange) bool {
		e, found := latest.exposed[port]
		if !found {
			return false
		}
		x.destination = latest.credentials.leaf.service
		x.dropHeader(clientCertHeader)
		if x.request.Path == e.path {
			x.forward(e.local(), e.protocol)
		} else {
			x.answer(http.StatusNotFound, stepRoute, "The proxy does not expose this path.")
		}
		return true
	}}, defaultHeadersKB<<10)
}
