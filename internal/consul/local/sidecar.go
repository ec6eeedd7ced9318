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

// normalizeSidecar gives the sidecar of a normalized definition its defaults,
// but for its port and its usual checks, which are the agent's to give.
func (d *Definition) normalizeSidecar() error {
	s := d.Connect.SidecarService
	switch {
	case s == nil:
		return nil
	case d.Kind != "" || s.Connect.SidecarService != nil:
		return wire.BadRequest("Service %q gives a proxy a SidecarService: a proxy has no sidecar", d.ID)
	case s.ID != "":
		return wire.BadRequest("A SidecarService cannot specify an ID: that of %q is always %q", d.ID, d.ID+acl.SidecarSuffix)
	case len(s.Ports) > 0 || s.SocketPath != "":
		return wire.BadRequest("The SidecarService of %q sets Ports or SocketPath: a proxy listens on one Port", d.ID)
	}
	s.ID, s.Name, s.Kind = d.ID+acl.SidecarSuffix, cmp.Or(s.Name, d.Name+acl.SidecarSuffix), cmp.Or(s.Kind, catalog.ProxyKind)
	s.Address, s.Token, s.Locality = cmp.Or(s.Address, d.Address), cmp.Or(s.Token, d.Token), cmp.Or(s.Locality, d.Locality)
	if len(s.Tags) == 0 {
		s.Tags = d.Tags
	}
	if len(s.Meta) == 0 {
		s.Meta = d.Meta
	}
	p := &s.Proxy
	p.DestinationServiceName, p.DestinationServiceID = cmp.Or(p.DestinationServiceName, d.Name), cmp.Or(p.DestinationServiceID, d.ID)
	if p.LocalServiceAddress == "" && p.LocalServicePort == 0 {
		p.LocalServiceSocketPath = cmp.Or(p.LocalServiceSocketPath, d.SocketPath)
	}
	if p.LocalServiceSocketPath == "" {
		p.LocalServiceAddress, p.LocalServicePort = cmp.Or(p.LocalServiceAddress, loopback), cmp.Or(p.LocalServicePort, d.instance().DefaultPort())
	}
	if err := s.normalize(); err != nil {
		return err
	}
	for _, c := range slices.Concat(s.Checks, s.usualChecks(d.ID)) {
		if slices.ContainsFunc(d.Checks, func(other check.Definition) bool { return other.ID == c.ID }) {
			return wire.BadRequest("Service %q and its sidecar both have a check with the ID %q", d.ID, c.ID)
		}
	}
	return nil
}

// usualChecks returns the checks of a sidecar that brings none: that it listens, and that its service is healthy.
func (d *Definition) usualChecks(parent string) []check.Definition {
	if len(d.Checks) > 0 {
		return nil
	}
	config, _, _ := proxyconf.Parse(d.Proxy.Config)
	host := cmp.Or(config.BindAddress, d.Address)
	if address, _ := netip.ParseAddr(host); host == "" || address.IsUnspecified() {
		host = cmp.Or(d.Proxy.LocalServiceAddress, loopback)
	}
	checks := []check.Definition{
		{Name: "Connect Sidecar Listening", TCP: net.JoinHostPort(host, strconv.Itoa(cmp.Or(config.BindPort, d.Port))), Interval: 10 * time.Second},
		{Name: "Connect Sidecar Aliasing " + parent, AliasService: parent},
	}
	for i := range checks {
		c := &checks[i]
		c.ID, c.ServiceID, c.Token = "service:"+d.ID+":"+strconv.Itoa(i+1), d.ID, d.Token
	}
	return checks
}

// A PortRange is the ports from Min to Max. With a Min of 0 it is empty.
type PortRange struct{ Min, Max int }

// A member is one service of a definition, complete.
type member struct {
	*Definition
	parent string // set for a sidecar
}

// members returns the services that definitions stand for, each sidecar after its
// parent. Of two definitions with one ID, the later wins.
func (r *Registry) members(definitions ...Definition) ([]member, error) {
	taken, last := map[int]bool{}, map[string]int{}
	for _, s := range r.services {
		if s.Row != nil {
			taken[s.Row.DefaultPort()] = true
		}
	}
	asked := map[int]bool{}
	for i := range definitions {
		last[definitions[i].ID] = i
		for _, part := range definitions[i].Parts() {
			taken[part.Port], asked[part.Port] = true, true
		}
	}
	var members []member
	for i := range definitions {
		d := &definitions[i]
		if last[d.ID] != i {
			continue
		}
		if members = append(members, member{Definition: d}); d.Connect.SidecarService == nil {
			continue
		}
		sidecar := *d.Connect.SidecarService
		if old := r.sidecarOf(d.ID); sidecar.Port == 0 && old != nil && !asked[old.Row.Port] {
			sidecar.Port = old.Row.Port
		}
		if err := sidecar.complete(d.ID, r.config.SidecarPorts, taken); err != nil {
			return nil, err
		}
		members = append(members, member{&sidecar, d.ID})
	}
	return members, nil
}

// complete gives a sidecar what it lacks of a port, which it adds to taken, and of checks.
func (d *Definition) complete(parent string, ports PortRange, taken map[int]bool) error {
	for port := ports.Min; d.Port == 0; port++ {
		if port == 0 || port > ports.Max {
			return wire.BadRequest("No port is free for the sidecar of %q from ports.sidecar_min_port (%d) to ports.sidecar_max_port (%d): "+
				"widen that range, or give the sidecar a Port", parent, ports.Min, ports.Max)
		}
		if !taken[port] {
			d.Port, taken[port] = port, true
		}
	}
	for _, c := range d.usualChecks(parent) {
		if err := c.Normalize(); err != nil {
			return err
		}
		d.Checks = append(d.Checks, c)
	}
	return nil
}

// sidecarOf returns the sidecar that came with a service, or nil.
func (e *entries) sidecarOf(id string) *service {
	if s := e.services[id+acl.SidecarSuffix]; s != nil && s.Parent == id {
		return s
	}
	return nil
}

// orphanedBy returns the sidecar that must go when row takes an ID over from a service of another name, or nil.
func (e *entries) orphanedBy(row *catalog.Service) *service {
	if old := e.services[row.ID]; old != nil && old.Row != nil && old.Row.Service != row.Service {
		return e.sidecarOf(row.ID)
	}
	return nil
}
