package alloc

import (
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// Totals are a node's true load, whichever of its allocations the reader may see.
type Totals struct {
	Allocated, Capacity nodeapi.Load
	ReservedCores       []uint16       `json:",omitempty"` // that allocations hold
	Devices             []state.Device `json:",omitempty"` // likewise
}

// TotalsPath is the route of a node's Totals.
func TotalsPath(nodeID string) string { return "/v1/muster/node/" + nodeID + "/totals" }

func totalsOf(s *store.Snapshot, n *state.Node) Totals {
	usage := state.UsageOf(s, n.ID)
	return Totals{Allocated: usage.Load, Capacity: nodeapi.Capacity(&n.Node), ReservedCores: usage.Cores(), Devices: n.HeldDevices(&usage)}
}
