package catalog

import (
	"cmp"
	"strconv"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/ops/search"
	"muster/internal/store"
)

// SearchSources find services, instances and nodes.
func SearchSources() []search.Source {
	both := []acl.Permission{acl.ServiceRead, acl.NodeRead}
	return []search.Source{
		{Kind: "services", Filters: both, Find: searchServices},
		{Kind: "instances", Filters: both, Find: searchInstances},
		{Kind: "nodes", Filters: []acl.Permission{acl.NodeRead}, Find: searchNodes},
	}
}

// searchServices finds a service by its name and tags even if all its nodes are hidden, as listServices does.
// It also finds it by the IDs and health of its visible instances.
func searchServices(r *route.Request, s *search.Search) {
	index := newHealthIndex(r.State)
	var name string
	var worst health
	endService := func() {
		if name != "" {
			s.EndRow(func() search.Result { return search.Result{Name: name, States: worst.states()} })
		}
	}
	for service := range servicesByName.Scan(r.State, "") {
		if !r.Allows(service.Need(acl.ServiceRead)) {
			continue
		}
		if !strings.EqualFold(name, service.Service) {
			endService()
			name = service.Service
			worst = health{}
			s.Name(name)
		}
		for _, tag := range service.Tags {
			s.Text(tag)
		}
		if node := index.node(service.Node); r.Allows(acl.NodeRead.OnStored(node.Node)) {
			own := index.of(node, service.ID)
			worst = worst.with(own)
			s.Text(service.ID)
			own.compare(s)
		}
	}
	endService()
}

func searchInstances(r *route.Request, s *search.Search) {
	index := newHealthIndex(r.State)
	for service := range Services.Scan(r.State, "") {
		node := index.node(service.Node)
		if !r.Allows(acl.NodeRead.OnStored(node.Node)) || !r.Allows(service.Need(acl.ServiceRead)) {
			continue
		}
		own := index.of(node, service.ID)
		address := cmp.Or(service.Address, node.Address)
		var digits [8]byte
		port := string(strconv.AppendInt(digits[:0], int64(service.DefaultPort()), 10))
		s.Name(service.ID)
		s.Joined(service.Service)
		s.Text(address)
		if strings.Contains(address, ":") {
			s.Joined("[", address, "]:", port)
		} else {
			s.Joined(address, ":", port)
		}
		own.compare(s)
		s.EndRow(func() search.Result {
			return search.Result{Name: service.ID, Parent: service.Service, Node: node.Node, States: own.states()}
		})
	}
}

func searchNodes(r *route.Request, s *search.Search) {
	index := newHealthIndex(r.State)
	for node := range Nodes.Scan(r.State, "") {
		if !r.Allows(acl.NodeRead.OnStored(node.Node)) {
			continue
		}
		own := index.of(node, "")
		s.Name(node.Node)
		s.ID(node.ID)
		s.Text(node.Address)
		own.compare(s)
		s.EndRow(func() search.Result { return search.Result{Name: node.Node, ID: node.ID, States: own.states()} })
	}
}

// A health sums up some checks. Its status is empty if nothing is known.
type health struct {
	status      Status
	maintenance bool
}

const maintenanceState = "maintenance"

func (h health) with(other health) health {
	return health{cmp.Or(h.status, Passing).Worse(cmp.Or(other.status, Passing)), h.maintenance || other.maintenance}
}

func (h health) compare(s *search.Search) {
	s.State(string(h.status))
	if h.maintenance {
		s.State(maintenanceState)
	}
}

func (h health) states() []string {
	switch {
	case h.maintenance:
		return []string{string(h.status), maintenanceState}
	case h.status == "":
		return nil
	}
	return []string{string(h.status)}
}

// A healthIndex gives the health of any node or instance without an allocation, which checksOf cannot.
type healthIndex struct {
	state   *store.Snapshot
	nodes   map[string]*Node
	failing map[checkOwner]health
}

type checkOwner struct {
	node      *Node
	serviceID string
}

func newHealthIndex(state *store.Snapshot) healthIndex {
	index := healthIndex{state, map[string]*Node{}, map[checkOwner]health{}}
	for check := range Checks.Scan(state, "") {
		if check.Status != Passing {
			owner := checkOwner{index.node(check.Node), check.ServiceID}
			index.failing[owner] = index.failing[owner].with(health{check.Status, check.IsMaintenance()})
		}
	}
	return index
}

func (x healthIndex) node(name string) *Node {
	node := x.nodes[name]
	if node == nil {
		node = GetNode(x.state, name)
		x.nodes[name] = node
	}
	return node
}

// of returns the health of an instance, which counts its node's checks. With no serviceID, it returns the node's.
func (x healthIndex) of(node *Node, serviceID string) health {
	return x.failing[checkOwner{node, ""}].with(x.failing[checkOwner{node, serviceID}])
}
