package catalog

import (
	"maps"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/store"
)

// maxSummaryTags is how many of a service's tags its summary names. Some users give each instance a tag of its own.
const maxSummaryTags = 16

func summaryRoutes() []route.Route {
	reads := []acl.Permission{acl.NodeRead, acl.ServiceRead}
	return []route.Route{{
		Pattern: "GET /v1/muster/catalog/services", Doc: "List services, with their instances counted by health",
		Filters: reads, Watch: route.Watching(store.Under(allPrefix)), Shared: true, Handle: summariseServices,
	}, {
		Pattern: "GET /v1/muster/catalog/nodes", Doc: "List nodes, with their own health and their instances counted by health",
		Filters: reads, Watch: route.Watching(store.Under(nodeTopic(""))), Shared: true, Handle: summariseNodes,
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

// summariseServices names a service even if all its nodes are hidden, as listServices does.
func summariseServices(r *route.Request) (any, error) {
	byName := map[string]*ServiceSummary{}
	for service := range servicesByName.Scan(r.State, "") {
		if !r.FilterRow(service.Need(acl.ServiceRead)) {
			continue
		}
		summary := byName[fold(service.Service)]
		if summary == nil {
			summary = &ServiceSummary{Name: service.Service, Proxy: service.Kind == ProxyKind}
			byName[fold(service.Service)] = summary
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
	summaries := []*ServiceSummary{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		summaries = append(summaries, byName[name])
	}
	return summaries, nil
}

func summariseNodes(r *route.Request) (any, error) {
	summaries := []NodeSummary{}
	for node := range Nodes.Scan(r.State, "") {
		if !r.FilterRow(acl.NodeRead.OnStored(node.Node)) {
			continue
		}
		summary := NodeSummary{Name: node.Node, Address: node.Address, Status: statusOf(r.State, node.Node, "")}
		for _, service := range ServicesOn(r.State, node.Node) {
			if r.FilterRow(service.Need(acl.ServiceRead)) {
				summary.add(summary.Status.Worse(statusOf(r.State, node.Node, service.ID)))
			}
		}
		summaries = append(summaries, summary)
	}
	return summaries, nil
}
