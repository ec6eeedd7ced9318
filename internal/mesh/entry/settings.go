package entry

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"muster/internal/consul/catalog"
	"muster/internal/lib/proxyconf"
)

const maxTimeoutMs = 24 * 60 * 60 * 1000

// Why a field that is stored has no effect.
const (
	onlyTCP        = "Muster's proxy carries every protocol as TCP"
	notTransparent = "Muster's proxy takes only the traffic that is sent to its ports"
)

// Traffic is what service-defaults and proxy-defaults share. None of it changes what Muster's proxy does.
type Traffic struct {
	Mode             string                    `json:",omitempty"`
	TransparentProxy *catalog.TransparentProxy `json:",omitempty"`
	MutualTLSMode    string                    `json:",omitempty"`
	MeshGateway      MeshGateway
	Expose           struct{}
}

// MeshGateway says how to reach other datacenters.
type MeshGateway struct {
	Mode string `json:",omitempty"`
}

func (t *Traffic) check(p *parser) {
	p.oneOf("Mode", &t.Mode, "direct", "transparent")
	p.idle("Mode", t.Mode == "transparent", notTransparent)
	p.idle("TransparentProxy", t.TransparentProxy != nil && *t.TransparentProxy != catalog.TransparentProxy{}, notTransparent)
	p.oneOf("MutualTLSMode", &t.MutualTLSMode, "strict", "permissive")
	p.require("MutualTLSMode", t.MutualTLSMode != "permissive", "MutualTLSMode permissive is not supported: Muster's proxy always requires mutual TLS")
	t.MeshGateway.check(p, "MeshGateway.Mode")
}

func (g *MeshGateway) check(p *parser, path string) {
	g.Mode = strings.ToLower(g.Mode)
	p.require(path, g.Mode == "" || g.Mode == "none", "%s is not supported, except as none: Muster has no gateways", path)
}

func checkProtocol(p *parser, path string, protocol *string) {
	p.oneOf(path, protocol, "tcp", "http", "http2", "grpc")
	p.idle(path, cmp.Or(*protocol, "tcp") != "tcp", onlyTCP)
}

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

// An Upstream is the settings of the upstream with that name, or of all.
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

func (s *ServiceSettings) check(p *parser) {
	checkProtocol(p, "Protocol", &s.Protocol)
	s.Traffic.check(p)
	p.within("MaxInboundConnections", s.MaxInboundConnections, math.MaxInt32)
	p.within("LocalConnectTimeoutMs", s.LocalConnectTimeoutMs, maxTimeoutMs)
	p.within("LocalRequestTimeoutMs", s.LocalRequestTimeoutMs, maxTimeoutMs)
	p.idle("LocalRequestTimeoutMs", s.LocalRequestTimeoutMs != 0, onlyTCP)
	p.oneOf("BalanceInboundConnections", &s.BalanceInboundConnections, "exact_balance")
	p.idle("BalanceInboundConnections", s.BalanceInboundConnections != "", "Muster's proxy has no worker threads to balance")
	p.idle("Destination", s.Destination != nil, notTransparent)
	if s.UpstreamConfig == nil {
		return
	}
	if usual := s.UpstreamConfig.Defaults; usual != nil {
		p.require("UpstreamConfig.Defaults.Name", usual.Name == "", "UpstreamConfig.Defaults cannot have a Name")
		usual.check(p, "UpstreamConfig.Defaults")
	}
	seen := map[string]bool{}
	for i := range s.UpstreamConfig.Overrides {
		upstream, line := &s.UpstreamConfig.Overrides[i], p.lines["upstreamconfig.overrides"][i]
		if err := checkServiceName("the Name of an override", upstream.Name); err != nil {
			p.fail(line, "%v", err)
		} else if seen[upstream.Name] {
			p.fail(line, "upstream %.200q is overridden more than once", upstream.Name)
		}
		seen[upstream.Name], p.item = true, line
		upstream.check(p, "UpstreamConfig.Overrides")
		p.item = 0
	}
}

func (u *Upstream) check(p *parser, path string) {
	checkProtocol(p, path+".Protocol", &u.Protocol)
	p.within(path+".ConnectTimeoutMs", u.ConnectTimeoutMs, maxTimeoutMs)
	u.MeshGateway.check(p, path+".MeshGateway.Mode")
}

// ProxySettings is the body of the proxy-defaults entry.
type ProxySettings struct {
	Config json.RawMessage `json:",omitempty"` // free in form; proxyconf reads it
	Traffic
}

func (s *ProxySettings) check(p *parser) {
	s.Traffic.check(p)
	config, idle, err := proxyconf.Parse(s.Config)
	p.require("Config", err == nil, "Config: %v", err)
	const ownOnly = "Config.%s is not supported here: it belongs in each proxy's own registration"
	p.require("Config.bind_port", config.BindPort == 0, ownOnly, "bind_port")
	p.require("Config.local_service_address", config.LocalServiceAddress == "", ownOnly, "local_service_address")
	for _, key := range idle {
		p.require("Config."+key, !catalog.IsEnvoyOverride(key), "Config sets %.64q, which is not supported: Muster does not configure Envoy", key)
		p.idle("Config."+key, true, "Muster's proxy has no such setting")
	}
}

// MeshSettings is the body of the mesh entry.
type MeshSettings struct {
	TransparentProxy                 struct{ MeshDestinationsOnly bool }
	AllowEnablingPermissiveMutualTLS bool     `json:",omitempty"`
	TLS                              *MeshTLS `json:",omitempty"`
}

// MeshTLS bounds the TLS of the connections that proxies accept and make.
type MeshTLS struct {
	Incoming *TLSVersions `json:",omitempty"`
	Outgoing *TLSVersions `json:",omitempty"`
}

// TLSVersions is a range of versions of TLS.
type TLSVersions struct {
	TLSMinVersion string `json:",omitempty"`
	TLSMaxVersion string `json:",omitempty"`
}

func (s *MeshSettings) check(p *parser) {
	p.idle("TransparentProxy.MeshDestinationsOnly", s.TransparentProxy.MeshDestinationsOnly, notTransparent)
	p.idle("AllowEnablingPermissiveMutualTLS", s.AllowEnablingPermissiveMutualTLS, "Muster's proxy always requires mutual TLS")
	if s.TLS == nil {
		return
	}
	inLeast, inMost := s.TLS.Incoming.check(p, "TLS.Incoming")
	outLeast, outMost := s.TLS.Outgoing.check(p, "TLS.Outgoing")
	p.require("TLS", max(inLeast, outLeast) <= min(inMost, outMost), "TLS allows no version that both ends of a connection could use")
}

// tlsVersions are in rising order, so they compare as strings.
var tlsVersions = []string{"TLSv1_0", "TLSv1_1", "TLSv1_2", "TLSv1_3"}

// check returns the range that v leaves.
func (v *TLSVersions) check(p *parser, path string) (least, most string) {
	least, most = "TLSv1_2", "TLSv1_3"
	if v == nil {
		return least, most
	}
	p.oneOf(path+".TLSMinVersion", &v.TLSMinVersion, append([]string{"TLS_AUTO"}, tlsVersions...)...)
	p.oneOf(path+".TLSMaxVersion", &v.TLSMaxVersion, append([]string{"TLS_AUTO"}, tlsVersions...)...)
	if slices.Contains(tlsVersions, v.TLSMinVersion) {
		least = v.TLSMinVersion
	}
	if slices.Contains(tlsVersions, v.TLSMaxVersion) {
		most = v.TLSMaxVersion
	}
	return least, most
}
