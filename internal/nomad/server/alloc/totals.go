package alloc

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// Totals are a node's true load, whichever of its allocations the reader may see.
type Totals struct {
	Allocated, Capacity nodeapi.Load
	ReservedCores       []uint16       `json:",omitempty"` // that allocations hold
	Devices             []state.Device `json:",omitempty"` // likewise
	// Hidden counts those of Allocated.Allocs that the reader may not see. Only one node's totals have it.
	Hidden int `json:",omitempty"`
}

// TotalsPath is the route of a node's Totals.
func TotalsPath(nodeID string) string { return "/v1/muster/node/" + nodeID + "/totals" }

func totalsOf(s *store.Snapshot, n *state.Node) Totals {
	usage := state.UsageOf(s, n.ID)
	return Totals{Allocated: usage.Load, Capacity: nodeapi.Capacity(&n.Node), ReservedCores: usage.Cores(), Devices: n.HeldDevices(&usage)}
}

func readTotals(r *route.Request) (any, error) {
	n := state.Nodes.Get(r.State, r.PathValue("id"))
	if n == nil {
		return nil, state.ErrNodeNotFound
	}
	totals := totalsOf(r.State, n)
	for a := range state.AllocsByNode.Find(r.State, n.ID) {
		if a.Active() && !r.Allows(acl.ReadJob.OnStored(a.Job.Namespace)) {
			totals.Hidden++
		}
	}
	return totals, nil
}
