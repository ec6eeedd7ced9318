package catalog

import (
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// AgentNodePath is the prefix of the routes by which an agent reads and updates its own node.
const AgentNodePath = "/v1/muster/node/catalog"

// NodeEntries is a node with its instances and checks.
type NodeEntries struct {
	Node     *Node
	Services []*Service
	Checks   []*Check
}

// requireAgentNode wraps a handler so that an agent cannot reach the rows of an external node that only shares its name.
func requireAgentNode(handle func(*route.Request) (any, error)) func(*route.Request) (any, error) {
	return func(r *route.Request) (any, error) {
		if !IsAgent(r.State, r.AgentName()) {
			return nil, errNotInCatalog(r.AgentName())
		}
		return handle(r)
	}
}

// agentNodeRoutes need no token, so no ACL can keep an agent from removing stale entries. They
// can remove rows and update results, but register no instance or check: that takes a token.
func (a api) agentNodeRoutes() []route.Route {
	return []route.Route{{
		Pattern: "GET " + AgentNodePath, Doc: "Read the calling agent's node, instances and checks", For: route.Nodes,
		Handle: requireAgentNode(readAgentNode),
	}, {
		Pattern: "PUT " + AgentNodePath, Doc: "Describe the calling agent's node", For: route.Nodes, Handle: a.updateAgentNode,
	}, {
		Pattern: "PUT " + AgentNodePath + "/deregister", Doc: "Remove an instance or check from the calling agent's node", For: route.Nodes, Handle: requireAgentNode(deregisterFromAgentNode),
	}, {
		Pattern: "PUT " + AgentNodePath + "/results", Doc: "Update the status of checks on the calling agent's node", For: route.Nodes,
		MaxBody: maxRegistration, Handle: requireAgentNode(updateAgentChecks),
	}}
}

// A Selection names some of a node's instances and checks by ID.
type Selection struct{ Services, Checks []string }

// Query returns the query string by which a read of AgentNodePath asks for those entries only. An instance comes
// with all its checks, and a check with its instance. A server of the last release sends every entry regardless.
func (s Selection) Query() string {
	return url.Values{"services": {store.Key(s.Services...)}, "checks": {store.Key(s.Checks...)}}.Encode()
}

func readAgentNode(r *route.Request) (any, error) {
	name := r.AgentName()
	entries := NodeEntries{Node: GetNode(r.State, name)}
	if !r.Query.Has("services") {
		entries.Services = ServicesOn(r.State, name)
		entries.Checks = ChecksOn(r.State, name)
		return entries, nil
	}
	services := strings.Split(r.Query.Get("services"), store.Separator)
	for id := range strings.SplitSeq(r.Query.Get("checks"), store.Separator) {
		switch check := GetCheck(r.State, name, id); {
		case check == nil:
		case check.ServiceID == "":
			entries.Checks = append(entries.Checks, check)
		default:
			services = append(services, check.ServiceID)
		}
	}
	slices.Sort(services)
	for _, id := range slices.Compact(services) {
		if service := GetService(r.State, name, id); service != nil {
			entries.Services = append(entries.Services, service)
			entries.Checks = append(entries.Checks, checksOf(r.State, name, id)...)
		}
	}
	return entries, nil
}

func (a api) updateAgentNode(r *route.Request) (any, error) {
	var node Node
	if err := r.Decode(&node); err != nil {
		return nil, err
	}
	node.Node = r.AgentName()
	node.Datacenter = a.datacenter
	if err := node.Validate(); err != nil {
		return nil, err
	}
	return updateNode.Run(r.Context(), r, node)
}

func deregisterFromAgentNode(r *route.Request) (any, error) {
	var d Deregistration
	if err := r.Decode(&d); err != nil {
		return nil, err
	}
	if d.ServiceID == "" && d.CheckID == "" {
		return nil, wire.BadRequest("Must provide the ID of the service or check")
	}
	d.Node = r.AgentName()
	return true, Deregister(r.Context(), r, d, acl.Housekeeping)
}

func updateAgentChecks(r *route.Request) (any, error) {
	var results []CheckResult
	if err := r.Decode(&results); err != nil {
		return nil, err
	}
	for _, result := range results {
		if !result.Status.Valid() || result.CheckID == SerfCheckID {
			return nil, wire.BadRequest("Invalid result for check %.200q", result.CheckID)
		}
	}
	return updateChecks.Run(r.Context(), r, updateChecksArgs{r.AgentName(), results})
}
