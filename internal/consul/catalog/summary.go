package catalog

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/store"
)

// maxSummaryTags is how many of a service's tags its summary names. Some users give each instance a tag of its own.
const maxSummaryTags = 16

func summaryRoutes() []route.Route {
	reads := []acl.Permission{acl.NodeRead, acl.ServiceRead}
	s := new(summaries)
	return []route.Route{{
		Pattern: "GET /v1/muster/catalog/services", Doc: "List services, with their instances counted by health",
		Filters: reads, Watch: route.Watching(store.Under(allPrefix)), Shared: true, Handle: s.listServices,
	}, {
		Pattern: "GET /v1/muster/catalog/nodes", Doc: "List nodes, with their own health and their instances counted by health",
		Filters: reads, Watch: route.Watching(store.Under(nodeTopic(""))), Shared: true, Handle: s.listNodes,
	}}
}

// HealthCounts counts instances by the worst of their own and their nodes' checks.
type HealthCounts struct{ Passing, Warning, Critical int }

func (t *HealthCounts) add(status Status) {
	switch status {
	case Passing:
		t.Passing++
	case Warning:
		t.Warning++
	default:
		t.Critical++
	}
}

// A ServiceSummary sums up those of a service's instances that the caller may see.
type ServiceSummary struct {
	Name string
	HealthCounts
	Tags  []string `json:",omitempty"`
	Proxy bool     `json:",omitempty"`
}

// A NodeSummary sums up a node and those of its instances that the caller may see.
type NodeSummary struct {
	Name, Address string
	Status        Status // of the node's own checks
	HealthCounts
}

func statusOf(s *store.Snapshot, node, serviceID string) Status {
	return Instance{Checks: checksOf(s, node, serviceID)}.Status()
}

// summaries serves the two lists. Its caches are for callers from whom nothing is hidden.
type summaries struct {
	services summaryCache[*ServiceSummary]
	nodes    summaryCache[*NodeSummary]
}

// listServices names a service even if all its nodes are hidden, as /v1/catalog/services does.
func (s *summaries) listServices(r *route.Request) (any, error) {
	var names []string
	summarise := func(name string) *ServiceSummary { return summariseService(r, name) }
	if readsAll(r) {
		for service := range servicesByName.Distinct(r.State) {
			names = append(names, service.Service)
		}
		return s.services.list(r.State, names, ServiceTopic, summarise), nil
	}
	for like := range servicesByListing.Distinct(r.State) { // the instances of hidden services are not visited
		if r.FilterRow(like.Need(acl.ServiceRead)) {
			names = append(names, fold(like.Service))
		}
	}
	return visibleSummaries(slices.Compact(names), summarise), nil
}

func (s *summaries) listNodes(r *route.Request) (any, error) {
	var names []string
	for node := range Nodes.Scan(r.State, "") {
		names = append(names, node.Node)
	}
	summarise := func(name string) *NodeSummary { return summariseNode(r, GetNode(r.State, name)) }
	if readsAll(r) {
		return s.nodes.list(r.State, names, NodeTopic, summarise), nil
	}
	return visibleSummaries(names, summarise), nil
}

func visibleSummaries[S any](names []string, summarise func(string) *S) []*S {
	visible := []*S{}
	for _, name := range names {
		if summary := summarise(name); summary != nil {
			visible = append(visible, summary)
		}
	}
	return visible
}

// summariseService returns nil if all the service's instances are hidden.
func summariseService(r *route.Request, name string) (summary *ServiceSummary) {
	for service := range servicesByName.Find(r.State, fold(name)) {
		if !r.FilterRow(service.Need(acl.ServiceRead)) {
			continue
		}
		if summary == nil {
			summary = &ServiceSummary{Name: service.Service, Proxy: service.Kind == ProxyKind}
		}
		for _, tag := range service.Tags {
			if len(summary.Tags) < maxSummaryTags && !slices.Contains(summary.Tags, tag) {
				summary.Tags = append(summary.Tags, tag)
			}
		}
		if r.FilterRow(acl.NodeRead.OnStored(GetNode(r.State, service.Node).Node)) {
			summary.add(statusOf(r.State, service.Node, "").Worse(statusOf(r.State, service.Node, service.ID)))
		}
	}
	return summary
}

// summariseNode returns nil if the node is hidden.
func summariseNode(r *route.Request, node *Node) *NodeSummary {
	if !r.FilterRow(acl.NodeRead.OnStored(node.Node)) {
		return nil
	}
	summary := &NodeSummary{Name: node.Node, Address: node.Address, Status: statusOf(r.State, node.Node, "")}
	for _, service := range ServicesOn(r.State, node.Node) {
		if r.FilterRow(service.Need(acl.ServiceRead)) {
			summary.add(summary.Status.Worse(statusOf(r.State, node.Node, service.ID)))
		}
	}
	return summary
}
