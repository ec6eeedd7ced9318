package entry

import (
	"cmp"
	"math"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// ServiceDefaults is the kind that holds the settings of one service's proxies.
const ServiceDefaults Kind = "service-defaults"

func init() {
	register(kindSpec{
		name:     ServiceDefaults,
		level:    store.Level1,
		order:    1,
		initBody: func(e *Entry) { e.Service = new(ServiceSettings) },
		document: documentFunc[serviceDocument](func(e *Entry) serviceDocument { return serviceDocument{&e.Header, e.Service} }),
		normalize: func(p *parser, e *Entry) {
			p.requireNoError("Name", validateServiceName("Name", e.Name))
			e.Service.normalize(p)
		},
		readNeeds: func(name string) []acl.Need { return []acl.Need{acl.ServiceRead.On(name)} },
		writeNeed: acl.ServiceWrite.On,
	})
}

type serviceDocument struct {
	*Header
	*ServiceSettings
}

const maxTimeoutMs = 24 * 60 * 60 * 1000

// ServiceSettings is the body of a service-defaults entry.
type ServiceSettings struct {
	Protocol string `json:",omitempty"`
	Traffic
	UpstreamConfig            *UpstreamConfig `json:",omitempty"`
	Destination               *Destination    `json:",omitempty"`
	MaxInboundConnections     int             `json:",omitempty"`
	LocalConnectTimeoutMs     int             `json:",omitempty"`
	LocalRequestTimeoutMs     int             `json:",omitempty"`
	BalanceInboundConnections string          `json:",omitempty"`
}

// UpstreamConfig holds the settings of a service's upstreams.
type UpstreamConfig struct {
	Overrides []Upstream `json:",omitempty"`
	Defaults  *Upstream  `json:",omitempty"`
}

// An Upstream holds the settings of the upstream with that name or, with no name, of all upstreams.
type Upstream struct {
	Name             string `json:",omitempty"`
	Protocol         string `json:",omitempty"`
	ConnectTimeoutMs int    `json:",omitempty"`
	MeshGateway      MeshGateway
}

// A Destination is where a transparent proxy would look for a service outside the mesh.
type Destination struct {
	Addresses []string `json:",omitempty"`
	Port      int      `json:",omitempty"`
}

func (s *ServiceSettings) normalize(p *parser) {
	normalizeProtocol(p, "Protocol", &s.Protocol)
	s.Traffic.normalize(p)
	p.requireRange("MaxInboundConnections", s.MaxInboundConnections, math.MaxInt32)
	p.requireRange("LocalConnectTimeoutMs", s.LocalConnectTimeoutMs, maxTimeoutMs)
	p.requireRange("LocalRequestTimeoutMs", s.LocalRequestTimeoutMs, maxTimeoutMs)
	p.warnNoEffect("LocalRequestTimeoutMs", s.LocalRequestTimeoutMs != 0, onlyTCP)
	p.requireOneOf("BalanceInboundConnections", &s.BalanceInboundConnections, "exact_balance")
	p.warnNoEffect("BalanceInboundConnections", s.BalanceInboundConnections != "", "Muster's proxy has no worker threads to balance")
	p.warnNoEffect("Destination", s.Destination != nil, notTransparent)
	if s.UpstreamConfig == nil {
		return
	}
	if defaults := s.UpstreamConfig.Defaults; defaults != nil {
		p.require("UpstreamConfig.Defaults.Name", defaults.Name == "", "UpstreamConfig.Defaults cannot have a Name")
		defaults.normalize(p, "UpstreamConfig.Defaults")
	}
	seen := map[string]bool{}
	for i := range s.UpstreamConfig.Overrides {
		upstream := &s.UpstreamConfig.Overrides[i]
		line := p.lines["upstreamconfig.overrides"][i]
		if err := validateServiceName("the Name of an override", upstream.Name); err != nil {
			p.fail(line, "%v", err)
		} else if seen[upstream.Name] {
			p.fail(line, "upstream %.200q is overridden more than once", upstream.Name)
		}
		seen[upstream.Name] = true
		p.itemLine = line
		upstream.normalize(p, "UpstreamConfig.Overrides")
		p.itemLine = 0
	}
}

func (u *Upstream) normalize(p *parser, path string) {
	normalizeProtocol(p, path+".Protocol", &u.Protocol)
	p.requireRange(path+".ConnectTimeoutMs", u.ConnectTimeoutMs, maxTimeoutMs)
	u.MeshGateway.normalize(p, path+".MeshGateway.Mode")
}

func normalizeProtocol(p *parser, path string, protocol *string) {
	p.requireOneOf(path, protocol, "tcp", "http", "http2", "grpc")
	p.warnNoEffect(path, cmp.Or(*protocol, "tcp") != "tcp", onlyTCP)
}

func validateServiceName(what, name string) error {
	if name == Wildcard {
		return wire.BadRequest("%s must be one service's, and not a wildcard", what)
	}
	return ValidateName(what, name)
}
