package catalog

import (
	"muster/internal/api/wire"
	"muster/internal/store"
)

// A CheckResult is the outcome of a check that is registered already.
type CheckResult struct {
	CheckID, ServiceID string
	Status             Status
	Output             string
}

// IsAgent reports whether the leader has put that node in the catalog as a member of the cluster.
func IsAgent(s *store.Snapshot, node string) bool { return GetCheck(s, node, SerfCheckID) != nil }

func errNotInCatalog(node string) error {
	return wire.Conflict("The leader has not entered node %q in the catalog; if that lasts, its log says why", node)
}

// updateNode never takes over a row with another ID, and never renames a node: gossip decides which agent has a name.
var updateNode = store.NewCommand("catalog.describe", func(tx *store.Tx, n Node) (*Node, error) {
	stored := GetNode(tx.Snapshot, n.Node)
	if stored == nil || stored.Node != n.Node || fold(stored.ID) != fold(n.ID) {
		return nil, errNotInCatalog(n.Node)
	}
	n.Address = stored.Address
	return PutNode(tx, n)
})

type updateChecksArgs struct {
	Node    string
	Results []CheckResult
}

var updateChecks = store.NewCommand("catalog.report", func(tx *store.Tx, args updateChecksArgs) (bool, error) {
	for _, result := range args.Results {
		stored := GetCheck(tx.Snapshot, args.Node, result.CheckID)
		if stored == nil || stored.ServiceID != result.ServiceID {
			continue
		}
		check := *stored
		check.Status = result.Status
		check.Output = result.Output
		if _, err := PutCheck(tx, check); err != nil {
			return false, err
		}
	}
	return true, nil
})
