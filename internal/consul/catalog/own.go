package catalog

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// AgentNodePath is the start of the routes by which an agent looks after its own node.
const AgentNodePath = "/v1/muster/node/catalog"

// NodeEntries are a node with its instances and checks.
type NodeEntries struct {
	Node     *Node
	Services []*Service
	Checks   []*Check
}

// A CheckResult is the outcome of a check that is registered already.
type CheckResult struct {
	CheckID, ServiceID string
	Status             Status
	Output             string
}

// IsAgent reports whether the leader has entered that node as a member of the cluster.
func IsAgent(s *store.Snapshot, node string) bool { return GetCheck(s, node, SerfCheckID) != nil }

func notEntered(node string) error {
	return wire.Conflict("The leader has not entered node %q in the catalog; if that lasts, its log says why", node)
}

// entered keeps an agent from the rows of a node that only shares its name.
func entered(handle func(*route.Request) (any, error)) func(*route.Request) (any, error) {
	return func(r *route.Request) (any, error) {
		if !IsAgent(r.State, r.AgentName()) {
			return nil, notEntered(r.AgentName())
		}
		return handle(r)
	}
}

// ownRoutes need no token, so no ACL can keep an agent from tidying up. They can
// remove and report, but register no instance or check: that takes a token.
func (a api) ownRoutes() []route.Route {
	return []route.Route{{
		Pattern: "GET " + AgentNodePath, Doc: "Read the calling agent's node, instances and checks", For: route.Nodes,
		Handle: entered(func(r *route.Request) (any, error) {
			name := r.AgentName()
			return NodeEntries{GetNode(r.State, name), ServicesOn(r.State, name), ChecksOn(r.State, name)}, nil
		}),
	}, {
		Pattern: "PUT " + AgentNodePath, Doc: "Describe the calling agent's node", For: route.Nodes, Handle: a.describeOwn,
	}, {
		Pattern: "PUT " + AgentNodePath + "/deregister", Doc: "Remove an instance or check from the calling agent's node", For: route.Nodes, Handle: entered(removeOwn),
	}, {
		Pattern: "PUT " + AgentNodePath + "/results", Doc: "Update the status of checks on the calling agent's node", For: route.Nodes,
		MaxBody: maxRegistration, Handle: entered(reportOwn),
	}}
}

// describe never takes over another ID's row or renames a node: gossip decides who has a name.
var describe = store.NewCommand("catalog.describe", func(tx *store.Tx, n Node) (*Node, error) {
	stored := GetNode(tx.Snapshot, n.Node)
	if stored == nil || stored.Node != n.Node || fold(stored.ID) != fold(n.ID) {
		return nil, notEntered(n.Node)
	}
	n.Address = stored.Address
	return PutNode(tx, n)
})

func (a api) describeOwn(r *route.Request) (any, error) {
	var node Node
	if err := r.Decode(&node); err != nil {
		return nil, err
	}
	node.Node, node.Datacenter = r.AgentName(), a.datacenter
	if err := node.Validate(); err != nil {
		return nil, err
	}
	return describe.Run(r.Context(), r, node)
}

func removeOwn(r *route.Request) (any, error) {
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

type reportArgs struct {
	Node    string
	Results []CheckResult
}

var report = store.NewCommand("catalog.report", func(tx *store.Tx, args reportArgs) (bool, error) {
	for _, result := range args.Results {
		if stored := GetCheck(tx.Snapshot, args.Node, result.CheckID); stored != nil && stored.ServiceID == result.ServiceID {
			check := *stored
			check.Status, check.Output = result.Status, result.Output
			if _, err := PutCheck(tx, check); err != nil {
				return false, err
			}
		}
	}
	return true, nil
})

func reportOwn(r *route.Request) (any, error) {
	var results []CheckResult
	if err := r.Decode(&results); err != nil {
		return nil, err
	}
	for _, result := range results {
		if !result.Status.Valid() || result.CheckID == SerfCheckID {
			return nil, wire.BadRequest("Invalid result for check %.200q", result.CheckID)
		}
	}
	return report.Run(r.Context(), r, reportArgs{r.AgentName(), results})
}
