package entry

import (
	"cmp"
	"math"
	"net"
	"strings"

	"muster/internal/lib/pattern"
	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/chain"
	"muster/internal/store"
)

// IngressGateway is the kind that says which services a gateway lets outside callers reach.
const IngressGateway Kind = "ingress-gateway"

type ingressDocument struct {
	*Header
	*Ingress
}

func init() {
	register(kindSpec{
		name:     IngressGateway,
		level:    store.Level2,
		order:    9,
		initBody: func(e *Entry) { e.Ingress = new(Ingress) },
		document: documentFunc[ingressDocument](func(e *Entry) ingressDocument { return ingressDocument{&e.Header, e.Ingress} }),
		normalize: func(p *parser, e *Entry) {
			p.requireService("Name", e.Name)
			e.Ingress.normalize(p)
		},
		readNeeds: serviceReadNeeds,
		writeNeed: meshWideWriteNeed,
	})
}

// Ingress is the body of an ingress-gateway entry.
type Ingress struct {
	TLS       GatewayTLS
	Listeners []IngressListener
	Defaults  *proxyconf.Limits `json:",omitempty"`
}

// GatewayTLS says whether a gateway's callers speak TLS, and in which versions.
type GatewayTLS struct {
	Enabled bool
	TLSVersions
}

// An IngressListener is a port, and the services behind it.
type IngressListener struct {
	Port     int
	Protocol string
	Services []IngressService
	TLS      *GatewayTLS `json:",omitempty"`
}

// An IngressService is a service, or "*" for all that have the listener's protocol.
type IngressService struct {
	Name            string
	Hosts           []string
	RequestHeaders  *chain.HeaderChanges `json:",omitempty"`
	ResponseHeaders *chain.HeaderChanges `json:",omitempty"`
	proxyconf.Limits
}

// TLSOf returns a listener's settings, completed by the gateway's.
func (in *Ingress) TLSOf(l IngressListener) GatewayTLS {
	own := cmp.Or(l.TLS, new(GatewayTLS))
	return GatewayTLS{own.Enabled || in.TLS.Enabled, own.or(in.TLS.TLSVersions)}
}

func (v TLSVersions) or(other TLSVersions) TLSVersions {
	return TLSVersions{cmp.Or(v.TLSMinVersion, other.TLSMinVersion), cmp.Or(v.TLSMaxVersion, other.TLSMaxVersion)}
}

func (p *parser) requireVersions(path string, v *TLSVersions) {
	least, most := v.normalize(p, path)
	p.require(path, least <= most, "%s allows no version of TLS: the lowest is TLSv1_2 unless it is set", path)
}

func (p *parser) requirePort(path string, port int) {
	p.require(path, 0 < port && port <= math.MaxUint16, "a listener needs a Port from 1 to %d", math.MaxUint16)
}

var hostPattern = pattern.New(`^(\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)$`)

// requireHost requires a host name, in which a first label * stands for any labels, or an IP address. It puts it in lower case.
func (p *parser) requireHost(path string, host *string, portAllowed bool) {
	*host = strings.ToLower(*host)
	name := *host
	if bare, _, err := net.SplitHostPort(name); err == nil && portAllowed {
		name = bare
	}
	p.require(path, len(name) <= 253 && (hostPattern.MatchString(name) || net.ParseIP(name) != nil), "%.100q is not a host name: only its first label may be *", *host)
}

func (in *Ingress) normalize(p *parser) {
	p.requireVersions("TLS", &in.TLS.TLSVersions)
	p.requireNoError("Defaults", in.Defaults.Validate())
	ports := map[int]bool{}
	each(p, "Listeners", in.Listeners, func(l *IngressListener) {
		p.requirePort("Listeners", l.Port)
		p.require("Listeners", !ports[l.Port], "two listeners have the Port %d", l.Port)
		ports[l.Port] = true
		if l.TLS != nil {
			p.requireVersions("TLS", &l.TLS.TLSVersions)
		}
		tls := in.TLSOf(*l)
		p.require("Listeners", tls.Enabled || tls.TLSVersions == TLSVersions{}, "the listener on port %d has versions of TLS, but TLS is not Enabled", l.Port)
		l.normalize(p, tls.Enabled)
	})
}

func (l *IngressListener) normalize(p *parser, hasTLS bool) {
	const path = "Listeners"
	l.Protocol = cmp.Or(l.Protocol, chain.TCP)
	p.requireOneOf("Protocol", &l.Protocol, proxyconf.Protocols...)
	isHTTP := chain.IsHTTP(l.Protocol)
	p.require(path, len(l.Services) > 0 && len(l.Services) <= maxItems, "the listener on port %d needs from 1 to %d Services", l.Port, maxItems)
	p.require(path, isHTTP || len(l.Services) <= 1, "the listener on port %d is for tcp, so it can have only one service", l.Port)
	names, hosts := map[string]bool{}, map[string]bool{}
	for i := range l.Services {
		s := &l.Services[i]
		if s.Name != Wildcard {
			p.requireService(path, s.Name)
		}
		p.require(path, !names[s.Name], "the listener on port %d has the service %q twice", l.Port, s.Name)
		p.require(path, isHTTP || s.Name != Wildcard && len(s.Hosts) == 0 && s.RequestHeaders == nil && s.ResponseHeaders == nil,
			"the listener on port %d is for tcp, so it cannot have the service *, Hosts or changes of headers", l.Port)
		p.require(path, s.Name != Wildcard || len(s.Hosts) == 0, "the service * cannot have Hosts")
		p.require(path, len(s.Hosts) <= maxItems, "a service may have %d Hosts", maxItems)
		p.requireNoError(path, cmp.Or(s.RequestHeaders.Validate(), s.ResponseHeaders.Validate(), s.Validate()))
		names[s.Name] = true
		for j := range s.Hosts {
			p.requireHost(path, &s.Hosts[j], true)
			p.require(path, !hosts[s.Hosts[j]], "the listener on port %d has the host %q twice", l.Port, s.Hosts[j])
			p.require(path, !hasTLS || s.Hosts[j] != Wildcard, "the host * cannot stand in a certificate, so it does not go with TLS")
			hosts[s.Hosts[j]] = true
		}
	}
}
