package catalog

import (
	"slices"

	"muster/internal/store"
)

// The kinds of gateway.
const (
	IngressKind     ServiceKind = "ingress-gateway"
	APIGatewayKind  ServiceKind = "api-gateway"
	TerminatingKind ServiceKind = "terminating-gateway"
	MeshGatewayKind ServiceKind = "mesh-gateway"
)

// GatewayKinds lists them.
var GatewayKinds = []ServiceKind{IngressKind, APIGatewayKind, TerminatingKind, MeshGatewayKind}

func init() {
	store.Enum(store.Level2, GatewayKinds...)
	Services.OnChangeSince(store.Level2, "20-mesh-gateways", func(tx *store.Tx, before, after *Service) {
		if slices.ContainsFunc(present(before, after), func(s *Service) bool { return s.Kind == MeshGatewayKind }) {
			tx.Touch(meshGateways)
		}
	})
}

// IsGateway reports whether the kind is one of GatewayKinds.
func (k ServiceKind) IsGateway() bool { return slices.Contains(GatewayKinds, k) }

// meshGateways is touched when a mesh gateway is registered or removed.
const meshGateways = "mesh-gateways"

var servicesByGatewayKind = store.NewIndex(Services, func(s *Service) []string {
	if s.Kind.IsGateway() {
		return []string{string(s.Kind)}
	}
	return nil
})

// A GatewayLink says that a gateway stands for a service. An ingress gateway does so on the port of a listener.
type GatewayLink struct {
	Gateway string
	Port    int
}

// GatewayLinks reads the links from the config entries. Their package imports this one, and so sets it from init.
var GatewayLinks = func(*store.Snapshot, ServiceKind, string) ([]GatewayLink, []store.Topic) { return nil, nil }

// A Lookup says which instances a service's name stands for.
type Lookup string

// The lookups, named as in the paths under /v1/health and in DNS.
const (
	ByName     Lookup = "service"
	ForMesh    Lookup = "connect" // its proxies, its Connect-native instances and its terminating gateways
	ForIngress Lookup = "ingress" // its ingress gateways, each at the port of its listener
)

func (l Lookup) links(s *store.Snapshot, service string) (ServiceKind, []GatewayLink, []store.Topic) {
	kind := TerminatingKind
	if l == ForIngress {
		kind = IngressKind
	}
	links, topics := GatewayLinks(s, kind, service)
	return kind, links, topics
}

// Instances returns the instances for a service, which is named in any letter case.
func (l Lookup) Instances(s *store.Snapshot, service string) (instances []Instance) {
	switch l {
	case ByName:
		return Instances(s, service)
	case ForMesh:
		instances = findInstances(s, servicesByDestination, service)
	}
	kind, links, _ := l.links(s, service)
	for _, link := range links {
		for _, gateway := range Instances(s, link.Gateway) {
			if gateway.Service.Kind != kind || gateway.Service.Service != link.Gateway {
				continue
			}
			if link.Port != 0 {
				gateway.Service = new(*gateway.Service)
				gateway.Service.Port = link.Port
			}
			gateway.linked = service
			instances = append(instances, gateway)
		}
	}
	return instances
}

// GatewayTopics returns what Instances depends on besides the service's own topic.
func (l Lookup) GatewayTopics(s *store.Snapshot, service string) []store.Topic {
	if l == ByName {
		return nil
	}
	_, links, topics := l.links(s, service)
	for _, link := range links {
		topics = append(topics, ServiceTopic(link.Gateway))
	}
	return topics
}

// InMesh reports whether a service has a proxy or a Connect-native instance.
func InMesh(s *store.Snapshot, service string) bool {
	return servicesByDestination.First(s, fold(service)) != nil
}

// IsPlain reports whether a service has an instance that is no proxy or gateway, and is not in the mesh.
func IsPlain(s *store.Snapshot, service string) bool {
	first := servicesByName.First(s, fold(service))
	return first != nil && first.Kind == "" && first.Service != ServerService && !InMesh(s, service)
}

// MeshNames returns, in order, the services for which InMesh holds.
func MeshNames(s *store.Snapshot) []string {
	return namesIn(s, servicesByDestination, (*Service).destination)
}

// PlainNames returns, in order, the services for which IsPlain holds.
func PlainNames(s *store.Snapshot) []string {
	all := namesIn(s, servicesByName, func(s *Service) string { return s.Service })
	return slices.DeleteFunc(all, func(name string) bool { return !IsPlain(s, name) })
}

func namesIn(s *store.Snapshot, index *store.Index[Service], nameOf func(*Service) string) (names []string) {
	for service := range index.Scan(s, "") {
		if name := nameOf(service); len(names) == 0 || names[len(names)-1] != name {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
