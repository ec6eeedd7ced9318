package catalog

import (
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// A ServiceNode is an instance with its node, in the flat form of the routes under /v1/catalog.
type ServiceNode struct {
	ID              string
	Node            string
	Address         string
	Datacenter      string
	TaggedAddresses map[string]string
	NodeMeta        map[string]string

	ServiceKind              ServiceKind
	ServiceID                string
	ServiceName              string
	ServiceTags              []string
	ServiceAddress           string
	ServiceTaggedAddresses   map[string]Address `json:",omitempty"`
	ServiceWeights           Weights
	ServiceMeta              map[string]string
	ServicePort              int
	ServicePorts             []Port `json:",omitempty"`
	ServiceSocketPath        string
	ServiceEnableTagOverride bool
	ServiceProxy             *Proxy
	ServiceConnect           Connect
	ServiceLocality          *Locality
	store.Stamp
}

var noMeta = map[string]string{}

func newServiceNode(n *Node, s *Service) *ServiceNode {
	l := &ServiceNode{
		ID: n.ID, Node: n.Node, Address: n.Address, Datacenter: n.Datacenter, TaggedAddresses: n.TaggedAddresses, NodeMeta: n.Meta,
		ServiceKind: s.Kind, ServiceID: s.ID, ServiceName: s.Service, ServiceTags: s.Tags, ServiceAddress: s.Address,
		ServiceTaggedAddresses: s.TaggedAddresses, ServiceWeights: s.Weights, ServiceMeta: s.Meta, ServicePort: s.Port,
		ServicePorts: s.Ports, ServiceSocketPath: s.SocketPath, ServiceEnableTagOverride: s.EnableTagOverride,
		ServiceProxy: s.Proxy, ServiceConnect: s.Connect, ServiceLocality: s.Locality, Stamp: s.Stamp,
	}
	if l.ServiceMeta == nil {
		l.ServiceMeta = noMeta
	}
	return l
}

// nodeMeta returns the pairs of ?node-meta=key:value, or nil.
func nodeMeta(r *route.Request) (pairs map[string]string) {
	for _, pair := range r.Query["node-meta"] {
		if pairs == nil {
			pairs = map[string]string{}
		}
		key, value, _ := strings.Cut(pair, ":")
		pairs[key] = value
	}
	return pairs
}

func listNodes(r *route.Request) (any, error) {
	var nodes []*Node
	meta := nodeMeta(r)
	for node := range Nodes.Scan(r.State, "") {
		if r.FilterRow(acl.NodeRead.OnStored(node.Node)) && node.HasMeta(meta) {
			nodes = append(nodes, node)
		}
	}
	return filterNear(r, nodes, func(n *Node) string { return n.Node })
}

func listServices(r *route.Request) (any, error) {
	listed, err := listingMatcher(r)
	if err != nil {
		return nil, err
	}
	tags := map[string][]string{}
	for service := range servicesByListing.Distinct(r.State) {
		if r.FilterRow(service.Need(acl.ServiceRead)) && listed(service) {
			tags[service.Service] = append(tags[service.Service], service.Tags...)
		}
	}
	for name, all := range tags {
		slices.Sort(all)
		tags[name] = append([]string{}, slices.Compact(all)...)
	}
	return tags, nil
}

func (f finder) serviceNodes(r *route.Request) (any, error) {
	instances, err := f.visibleInstances(r)
	if err != nil {
		return nil, err
	}
	rows := make([]*ServiceNode, len(instances))
	for i, instance := range instances {
		rows[i] = newServiceNode(instance.Node, instance.Service)
	}
	return filterNear(r, rows, func(l *ServiceNode) string { return l.Node })
}

// VisibleNode returns the route's node, or nil if it is absent or hidden.
func VisibleNode(r *route.Request) (*Node, error) {
	name := r.PathValue("node")
	if name == "" {
		return nil, wire.BadRequest("Missing node name")
	}
	node := FindNode(r.State, name)
	if !IsUUID(name) { // an ID cannot be guessed, and ACL rules name nodes by name only
		r.FilterRequestedName(acl.NodeRead.Over(acl.Folded, name))
	}
	if node == nil || !r.FilterRow(acl.NodeRead.OnStored(node.Node)) {
		return nil, nil
	}
	return node, nil
}

// A NodeServices is a node with its instances.
type NodeServices struct {
	Node     *Node
	Services []*Service
}

func nodeServices(r *route.Request, central CentralConfig) (NodeServices, error) {
	node, err := VisibleNode(r)
	if err != nil {
		return NodeServices{}, err
	}
	var services []*Service
	if node != nil {
		services = slices.DeleteFunc(ServicesOn(r.State, node.Node), func(s *Service) bool { return !r.FilterRow(s.Need(acl.ServiceRead)) })
	} else {
		_ = r.Require() // the reply holds no row
	}
	for i, service := range services {
		services[i] = central.apply(r, service)
	}
	services, err = route.Filter(r, services)
	return NodeServices{node, services}, err
}

func readNode(r *route.Request, central CentralConfig) (any, error) {
	found, err := nodeServices(r, central)
	if found.Node == nil || err != nil {
		return route.Null, err
	}
	byID := map[string]*Service{}
	for _, service := range found.Services {
		byID[service.ID] = service
	}
	return struct {
		Node     *Node
		Services map[string]*Service
	}{found.Node, byID}, nil
}
