package local

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"

	"muster/internal/consul/catalog"
)

// This file serves a proxy's Expose.Checks. The proxy listens on a port for each HTTP or gRPC check of its
// service, and the check goes there. The ports are not saved: the proxy follows its registration. All of it needs r.mu.

// withExposedChecks returns a proxy's settings with a path for each check that it exposes.
func (r *Registry) withExposedChecks(proxy *catalog.Service) *catalog.Proxy {
	p := proxy.Proxy
	if p == nil || p.Expose == nil || !p.Expose.Checks {
		return p
	}
	p = new(*p)
	p.Expose = &catalog.Expose{Checks: true, Paths: slices.Clone(p.Expose.Paths)}
	for _, id := range slices.Sorted(maps.Keys(r.checks)) {
		chk := r.checks[id]
		path, ok := chk.ExposedPath()
		if !ok || !r.exposes(proxy, chk) {
			continue
		}
		if path.ListenerPort = r.exposedPort(id); path.ListenerPort != 0 {
			p.Expose.Paths = append(p.Expose.Paths, path)
		}
	}
	return p
}

// exposes reports whether an instance is a proxy that exposes a check. Anybody's proxy can name any ID, so the service's name must agree too.
func (r *Registry) exposes(proxy *catalog.Service, chk *checkEntry) bool {
	owner := r.services[chk.ServiceID]
	if proxy == nil || proxy.Kind != catalog.ProxyKind || owner == nil || owner.Row == nil {
		return false
	}
	p := proxy.Proxy
	return p.Expose != nil && p.Expose.Checks && p.DestinationServiceID == chk.ServiceID && p.DestinationServiceName == owner.Row.Service
}

// exposedPort returns a check's port, or 0 if none is free.
func (r *Registry) exposedPort(checkID string) int {
	if port := r.exposedPorts[checkID]; port != 0 {
		return port
	}
	maps.DeleteFunc(r.exposedPorts, func(id string, _ int) bool { return r.checks[id] == nil })
	taken := slices.Collect(maps.Values(r.exposedPorts))
	for _, s := range r.services {
		if s.Row != nil && s.Row.Proxy != nil && s.Row.Proxy.Expose != nil {
			for _, path := range s.Row.Proxy.Expose.Paths {
				taken = append(taken, path.ListenerPort)
			}
		}
	}
	for port := r.config.ExposePorts.Min; port != 0 && port <= r.config.ExposePorts.Max; port++ {
		if !slices.Contains(taken, port) {
			r.exposedPorts[checkID] = port
			return port
		}
	}
	r.config.Logger.Warn("a check is not exposed, since no port is free from ports.expose_min_port to ports.expose_max_port", "check", checkID)
	return 0
}

// exposedAddress returns where a proxy serves a check, or "".
func (r *Registry) exposedAddress(chk *checkEntry) string {
	for _, s := range r.services {
		if !r.exposes(s.Row, chk) {
			continue
		}
		if port := r.exposedPort(chk.ID); port != 0 {
			return net.JoinHostPort(cmp.Or(listeningHost(s.Row.Proxy, s.Row.Address), loopback), strconv.Itoa(port))
		}
	}
	return ""
}
