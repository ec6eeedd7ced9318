package entry

import (
	"cmp"

	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/chain"
	"muster/internal/store"
)

// APIGateway is the kind that holds the listeners of a gateway, to which routes bind.
const APIGateway Kind = "api-gateway"

type apiGatewayDocument struct {
	*Header
	*Gateway
	Status *Status
}

func init() {
	register(kindSpec{
		name:     APIGateway,
		level:    store.Level2,
		order:    11,
		initBody: func(e *Entry) { e.APIGateway = new(Gateway) },
		document: documentFunc[apiGatewayDocument](func(e *Entry) apiGatewayDocument { return apiGatewayDocument{&e.Header, e.APIGateway, e.status} }),
		normalize: func(p *parser, e *Entry) {
			p.requireService("Name", e.Name)
			e.APIGateway.normalize(p)
		},
		status:    gatewayStatus,
		readNeeds: serviceReadNeeds,
		writeNeed: meshWideWriteNeed,
	})
}

// Gateway is the body of an api-gateway entry.
type Gateway struct {
	TLS       GatewayTLS
	Listeners []Listener
	Defaults  *proxyconf.Limits `json:",omitempty"`
}

// A Listener is a port of an API gateway. Several may share one if they differ in Hostname.
type Listener struct {
	Name, Hostname      string
	Port                int
	Protocol            string
	TLS                 ListenerTLS
	MaxRequestHeadersKB int `json:",omitempty"`
}

// ListenerTLS names a listener's certificates. It speaks TLS if it has any.
type ListenerTLS struct {
	Certificates []Reference
	MaxVersion   string `json:",omitempty"`
	MinVersion   string `json:",omitempty"`
}

// A Reference names another entry and, for a gateway, one of its listeners.
type Reference struct {
	Kind, Name, SectionName string
}

// VersionsOf returns a listener's versions of TLS, completed by the gateway's.
func (g *Gateway) VersionsOf(l Listener) TLSVersions {
	return TLSVersions{l.TLS.MinVersion, l.TLS.MaxVersion}.or(g.TLS.TLSVersions)
}

func (g *Gateway) normalize(p *parser) {
	const path = "Listeners"
	p.requireVersions("TLS", &g.TLS.TLSVersions)
	p.requireNoError("Defaults", g.Defaults.Validate())
	p.require(path, len(g.Listeners) > 0, "Listeners needs at least one listener")
	var earlier []Listener
	each(p, path, g.Listeners, func(l *Listener) {
		l.normalize(p)
		p.require(path, !g.TLS.Enabled || len(l.TLS.Certificates) > 0, "TLS is Enabled, and the listener %q has no Certificates", l.Name)
		for _, other := range earlier {
			p.require(path, other.Name != l.Name, "two listeners are named %q", l.Name)
			alike := other.Protocol == l.Protocol && (len(other.TLS.Certificates) > 0) == (len(l.TLS.Certificates) > 0) && g.VersionsOf(other) == g.VersionsOf(*l)
			p.require(path, other.Port != l.Port || alike && chain.IsHTTP(l.Protocol) && other.Hostname != l.Hostname,
				"the listeners %q and %q share a port, so they need the same protocol of HTTP, the same use of TLS, and different host names", other.Name, l.Name)
		}
		earlier = append(earlier, *l)
	})
}

func (l *Listener) normalize(p *parser) {
	const path = "Listeners"
	p.requireName(l.Name)
	p.requirePort(path, l.Port)
	l.Protocol = cmp.Or(l.Protocol, chain.TCP)
	p.requireOneOf("Protocol", &l.Protocol, proxyconf.Protocols...)
	p.requireRange("MaxRequestHeadersKB", l.MaxRequestHeadersKB, proxyconf.MaxHeadersKB)
	if l.Hostname != "" {
		p.requireHost(path, &l.Hostname, false)
		p.require(path, chain.IsHTTP(l.Protocol), "the listener %q is for tcp, so it cannot have a Hostname", l.Name)
	}
	versions := TLSVersions{l.TLS.MinVersion, l.TLS.MaxVersion}
	p.requireVersions("TLS", &versions)
	l.TLS.MinVersion = versions.TLSMinVersion
	l.TLS.MaxVersion = versions.TLSMaxVersion
	p.require(path, len(l.TLS.Certificates) > 0 || versions == TLSVersions{}, "the listener %q has versions of TLS, but no Certificates", l.Name)
	p.require(path, len(l.TLS.Certificates) <= maxItems, "a listener may have %d Certificates", maxItems)
	for i := range l.TLS.Certificates {
		p.requireLink(&l.TLS.Certificates[i], InlineCertificate, FileSystemCertificate)
	}
}

// requireLink requires a reference to an entry of one of the kinds, by default the first.
func (p *parser) requireLink(r *Reference, kinds ...Kind) {
	var names []string
	for _, kind := range kinds {
		names = append(names, string(kind))
	}
	r.Kind = cmp.Or(r.Kind, names[0])
	p.requireOneOf("Kind", &r.Kind, names...)
	p.requireName(r.Name)
}
