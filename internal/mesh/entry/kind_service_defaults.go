package entry

import (
	"cmp"
	"math"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/lib/proxyconf"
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
		readNeeds: serviceReadNeeds,
		writeNeed: acl.ServiceWrite.On,
	})
}

type serviceDocument struct {
	*Header
	*ServiceSettings
}

const (
	maxTimeoutMs = 24 * 60 * 60 * 1000
	noWorkers    = "Muster's proxy has no worker threads to balance"
)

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
	MaxRequestHeadersKB       int             `json:",omitempty" cbor:",omitempty" level:"2"`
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

	Limits                     *proxyconf.Limits             `json:",omitempty" cbor:",omitempty" level:"2"`
	PassiveHealthCheck         *proxyconf.PassiveHealthCheck `json:",omitempty" cbor:",omitempty" level:"2"`
	BalanceOutboundConnections string                        `json:",omitempty" cbor:",omitempty" level:"2"`
}

// A Destination is where a transparent proxy would look for a service outside the mesh.
type Destination struct {
	Addresses []string `json:",omitempty"`
	Port      int      `json:",omitempty"`
}

func (s *ServiceSettings) normalize(p *parser) {
	p.requireOneOf("Protocol", &s.Protocol, proxyconf.Protocols...)
	s.Traffic.normalize(p)
	p.requireRange("MaxInboundConnections", s.MaxInboundConnections, math.MaxInt32)
	p.requireRange("LocalConnectTimeoutMs", s.LocalConnectTimeoutMs, maxTimeoutMs)
	p.requireRange("LocalRequestTimeoutMs", s.LocalRequestTimeoutMs, maxTimeoutMs)
	p.requireRange("MaxRequestHeadersKB", s.MaxRequestHeadersKB, proxyconf.MaxHeadersKB)
	p.requireOneOf("BalanceInboundConnections", &s.BalanceInboundConnections, "exact_balance")
	p.warnNoEffect("BalanceInboundConnections", s.BalanceInboundConnections != "", noWorkers)
	p.warnNoEffect("Destination", s.Destination != nil, byVirtualIPOnly)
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
	p.requireOneOf(path+".Protocol", &u.Protocol, proxyconf.Protocols...)
	if u.Limits != nil && *u.Limits == (proxyconf.Limits{}) { // clients send an empty one
		u.Limits = nil
	}
	p.requireNoError(path, cmp.Or(u.Limits.Validate(), u.PassiveHealthCheck.Validate()))
	p.warnNoEffect(path+".BalanceOutboundConnections", u.BalanceOutboundConnections != "", noWorkers)
	p.requireRange(path+".ConnectTimeoutMs", u.ConnectTimeoutMs, maxTimeoutMs)
	u.MeshGateway.normalize(p, path+".MeshGateway.Mode")
}

func validateServiceName(what, name string) error {
	if name == Wildcard {
		return wire.BadRequest("%s must be one service's, and not a wildcard", what)
	}
	return ValidateName(what, name)
}
