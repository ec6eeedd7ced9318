package local

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
	"muster/internal/lib/proxyconf"
)

// Parts returns d and, if it has one, its sidecar.
func (d *Definition) Parts() []*Definition {
	if sidecar := d.Connect.SidecarService; sidecar != nil {
		return []*Definition{d, sidecar}
	}
	return []*Definition{d}
}

// normalizeSidecar fills in the defaults of a normalized definition's sidecar.
// The sidecar's port and default checks are left for Registry.completeParts.
func (d *Definition) normalizeSidecar() error {
	s := d.Connect.SidecarService
	switch {
	case s == nil:
		return nil
	case d.Kind != "" || s.Connect.SidecarService != nil:
		return wire.BadRequest("Service %q gives a proxy a SidecarService: a proxy has no sidecar", d.ID)
	case s.Kind.IsGateway():
		return wire.BadRequest("The SidecarService of %q is a gateway: register that as a service of its own", d.ID)
	case s.ID != "":
		return wire.BadRequest("A SidecarService cannot specify an ID: that of %q is always %q", d.ID, d.ID+acl.SidecarSuffix)
	case len(s.Ports) > 0 || s.SocketPath != "":
		return wire.BadRequest("The SidecarService of %q sets Ports or SocketPath: a proxy listens on one Port", d.ID)
	}
	s.ID = d.ID + acl.SidecarSuffix
	s.Name = cmp.Or(s.Name, d.Name+acl.SidecarSuffix)
	s.Kind = cmp.Or(s.Kind, catalog.ProxyKind)
	s.Address = cmp.Or(s.Address, d.Address)
	s.Token = cmp.Or(s.Token, d.Token)
	s.Locality = cmp.Or(s.Locality, d.Locality)
	if len(s.Tags) == 0 {
		s.Tags = d.Tags
	}
	if len(s.Meta) == 0 {
		s.Meta = d.Meta
	}
	p := &s.Proxy
	p.DestinationServiceName = cmp.Or(p.DestinationServiceName, d.Name)
	p.DestinationServiceID = cmp.Or(p.DestinationServiceID, d.ID)
	if p.LocalServiceAddress == "" && p.LocalServicePort == 0 {
		p.LocalServiceSocketPath = cmp.Or(p.LocalServiceSocketPath, d.SocketPath)
	}
	if p.LocalServiceSocketPath == "" {
		p.LocalServiceAddress = cmp.Or(p.LocalServiceAddress, loopback)
		p.LocalServicePort = cmp.Or(p.LocalServicePort, d.instance().DefaultPort())
	}
	if err := s.normalize(); err != nil {
		return err
	}
	for _, c := range slices.Concat(s.Checks, s.defaultChecks(d.ID)) {
		if slices.ContainsFunc(d.Checks, func(other check.Definition) bool { return other.ID == c.ID }) {
			return wire.BadRequest("Service %q and its sidecar both have a check with the ID %q", d.ID, c.ID)
		}
	}
	return nil
}

// defaultChecks returns the checks of a sidecar that defines none: that it listens, and that its service is healthy.
func (d *Definition) defaultChecks(parent string) []check.Definition {
	if len(d.Checks) > 0 {
		return nil
	}
	config, _, _ := proxyconf.Parse(d.Proxy.Config)
	host := cmp.Or(listeningHost(&d.Proxy, d.Address), d.Proxy.LocalServiceAddress, loopback)
	checks := []check.Definition{
		{Name: "Connect Sidecar Listening", TCP: net.JoinHostPort(host, strconv.Itoa(cmp.Or(config.BindPort, d.Port))), Interval: 10 * time.Second},
		{Name: "Connect Sidecar Aliasing " + parent, AliasService: parent},
	}
	for i := range checks {
		c := &checks[i]
		c.ID = "service:" + d.ID + ":" + strconv.Itoa(i+1)
		c.ServiceID = d.ID
		c.Token = d.Token
	}
	return checks
}

// listeningHost returns the one address on which a proxy that is registered at address listens, or "" if it listens on all.
func listeningHost(p *catalog.Proxy, address string) string {
	config, _, _ := proxyconf.Parse(p.Config)
	host := cmp.Or(config.BindAddress, address)
	if parsed, _ := netip.ParseAddr(host); parsed.IsUnspecified() {
		return ""
	}
	return host
}

// A PortRange is the ports from Min to Max. With a Min of 0 it is empty.
type PortRange struct{ Min, Max int }

// A servicePart is a definition's service or its sidecar, ready to register. A sidecar has its port and its checks.
type servicePart struct {
	*Definition
	parent string // set for a sidecar
}

// completeParts returns the services that definitions stand for, each sidecar after its
// parent. Of two definitions with one ID, the later wins.
func (r *Registry) completeParts(definitions ...Definition) ([]servicePart, error) {
	taken := map[int]bool{}
	for _, s := range r.services {
		if s.Row != nil {
			taken[s.Row.DefaultPort()] = true
		}
	}
	asked := map[int]bool{}  // the ports that the definitions name
	last := map[string]int{} // the last definition with each ID
	for i := range definitions {
		last[definitions[i].ID] = i
		for _, part := range definitions[i].Parts() {
			taken[part.Port] = true
			asked[part.Port] = true
		}
	}
	var parts []servicePart
	for i := range definitions {
		d := &definitions[i]
		if last[d.ID] != i {
			continue
		}
		parts = append(parts, servicePart{Definition: d})
		if d.Connect.SidecarService == nil {
			continue
		}
		sidecar := *d.Connect.SidecarService
		if old := r.sidecarOf(d.ID); sidecar.Port == 0 && old != nil && !asked[old.Row.Port] {
			sidecar.Port = old.Row.Port
		}
		if err := sidecar.complete(d.ID, r.config.SidecarPorts, taken); err != nil {
			return nil, err
		}
		parts = append(parts, servicePart{&sidecar, d.ID})
	}
	return parts, nil
}

// complete gives a sidecar a free port and the default checks, unless it has its own. It adds the port to taken.
func (d *Definition) complete(parent string, ports PortRange, taken map[int]bool) error {
	for port := ports.Min; d.Port == 0; port++ {
		if port == 0 || port > ports.Max {
			return wire.BadRequest("No port is free for the sidecar of %q from ports.sidecar_min_port (%d) to ports.sidecar_max_port (%d): "+
				"widen that range, or give the sidecar a Port", parent, ports.Min, ports.Max)
		}
		if !taken[port] {
			d.Port = port
			taken[port] = true
		}
	}
	for _, c := range d.defaultChecks(parent) {
		if err := c.Normalize(); err != nil {
			return err
		}
		d.Checks = append(d.Checks, c)
	}
	return nil
}

// sidecarOf returns the sidecar that came with a service, or nil.
func (e *entries) sidecarOf(id string) *serviceEntry {
	if s := e.services[id+acl.SidecarSuffix]; s != nil && s.Parent == id {
		return s
	}
	return nil
}

// orphanedBy returns the sidecar that must go when row takes an ID over from a service of another name, or nil.
func (e *entries) orphanedBy(row *catalog.Service) *serviceEntry {
	if old := e.services[row.ID]; old != nil && old.Row != nil && old.Row.Service != row.Service {
		return e.sidecarOf(row.ID)
	}
	return nil
}
