package entry

import (
	"cmp"
	"slices"
	"strings"

	"muster/internal/consul/catalog"
	"muster/internal/store"
)

// This file says which services the ingress and terminating gateways stand for.

// byLinkedService finds gateways' entries by their kind and, in lower case, a service's name or "*".
var byLinkedService = store.NewIndex(entries, func(e *Entry) (keys []string) {
	for _, link := range e.writtenLinks() {
		keys = append(keys, store.Key(string(e.Kind), strings.ToLower(link.Service.Name)))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
})

// A ServiceName is a name in the form that Consul gives it in some replies.
type ServiceName struct{ Name string }

// A Link is one service of a gateway, as /v1/catalog/gateway-services lists it.
type Link struct {
	Gateway, Service ServiceName
	GatewayKind      Kind
	Port             int      `json:",omitempty"`
	Protocol         string   `json:",omitempty"`
	Hosts            []string `json:",omitempty"`
	CAFile           string   `json:",omitempty"`
	CertFile         string   `json:",omitempty"`
	KeyFile          string   `json:",omitempty"`
	SNI              string   `json:",omitempty"`
	FromWildcard     bool     `json:",omitempty"`

	// One of these is the part of the entry that the link comes from.
	Ingress *IngressService `json:"-" bexpr:"-"`
	Linked  *LinkedService  `json:"-" bexpr:"-"`
}

// writtenLinks returns the links of an ingress-gateway or a terminating-gateway entry, with any "*" as it is.
func (e *Entry) writtenLinks() (links []Link) {
	if e.Ingress != nil {
		for _, l := range e.Ingress.Listeners {
			for i, s := range l.Services {
				links = append(links, Link{Service: ServiceName{s.Name}, Port: l.Port, Protocol: l.Protocol, Hosts: s.Hosts, Ingress: &l.Services[i]})
			}
		}
	}
	if e.Terminating != nil {
		for i, s := range e.Terminating.Services {
			links = append(links, Link{Service: ServiceName{s.Name}, CAFile: s.CAFile, CertFile: s.CertFile, KeyFile: s.KeyFile, SNI: s.SNI, Linked: &e.Terminating.Services[i]})
		}
	}
	for i := range links {
		links[i].Gateway.Name = e.Name
		links[i].GatewayKind = e.Kind
	}
	return links
}

// Links returns a gateway's links, by service and port, with each "*" written out.
func (v *View) Links(e *Entry) []Link {
	written := e.writtenLinks()
	links := slices.DeleteFunc(slices.Clone(written), func(l Link) bool { return l.Service.Name == Wildcard })
	for _, wildcard := range written {
		if wildcard.Service.Name != Wildcard {
			continue
		}
		for _, name := range v.wildcardCandidates(e.Kind) {
			if v.covers(wildcard, name, written) {
				link := wildcard
				link.Service.Name = name
				link.FromWildcard = true
				links = append(links, link)
			}
		}
	}
	slices.SortFunc(links, func(a, b Link) int {
		return cmp.Or(cmp.Compare(a.Service.Name, b.Service.Name), cmp.Compare(a.Port, b.Port))
	})
	return links
}

func (v *View) wildcardCandidates(kind Kind) []string {
	if kind == TerminatingGateway {
		v.Watch(catalog.Services.Topic())
		return catalog.PlainNames(v.state)
	}
	return v.MeshNames()
}

// MeshNames returns, in order, the services that have an instance in the mesh or a router, a splitter or a resolver.
func (v *View) MeshNames() []string {
	v.Watch(catalog.VirtualIPs.Topic()) // each such name that is new gets a row there
	names := catalog.MeshNames(v.state)
	for row := range catalog.VirtualIPs.Scan(v.state, "") {
		names = append(names, row.Service)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// covers reports whether the link "*" stands for a service. It does not for one that the entry names beside it.
func (v *View) covers(wildcard Link, service string, written []Link) bool {
	named := func(l Link) bool { return l.Port == wildcard.Port && strings.EqualFold(l.Service.Name, service) }
	if !catalog.IsMeshName(service) || slices.ContainsFunc(written, named) {
		return false
	}
	if wildcard.GatewayKind == TerminatingGateway {
		return catalog.IsPlain(v.state, service)
	}
	inMesh := catalog.InMesh(v.state, service) || catalog.VirtualIPs.Get(v.state, strings.ToLower(service)) != nil
	return inMesh && v.Service(service).Protocol == wildcard.Protocol
}

func init() {
	catalog.GatewayLinks = func(s *store.Snapshot, kind catalog.ServiceKind, service string) ([]catalog.GatewayLink, []store.Topic) {
		gateways := slices.Collect(byLinkedService.Find(s, store.Key(string(kind), strings.ToLower(service))))
		for e := range byLinkedService.Find(s, store.Key(string(kind), Wildcard)) {
			if !slices.Contains(gateways, e) {
				gateways = append(gateways, e)
			}
		}
		if len(gateways) == 0 { // most services have none, and DNS asks for each query
			return nil, []store.Topic{Kind(kind).Topic()}
		}
		v := NewView(s)
		v.Watch(Kind(kind).Topic())
		var links []catalog.GatewayLink
		for _, e := range gateways {
			written := e.writtenLinks()
			for _, l := range written {
				if l.Service.Name == Wildcard && v.covers(l, service, written) || l.Service.Name != Wildcard && strings.EqualFold(l.Service.Name, service) {
					links = append(links, catalog.GatewayLink{Gateway: e.Name, Port: l.Port})
				}
			}
		}
		return links, v.Topics()
	}
}
