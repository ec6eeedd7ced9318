package node

import (
	"net/http"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// register stores what a node says of itself. The first secret shown for an ID is that node's from then on.
var register = store.NewCommand("node-enrol", func(tx *store.Tx, n state.Node) (struct{}, error) {
	message := ""
	switch old := state.Nodes.Get(tx.Snapshot, n.ID); {
	case old == nil && state.Nodes.Len(tx.Snapshot) >= maxNodes:
		return struct{}{}, wire.Errorf(http.StatusTooManyRequests, "the cluster has %d nodes already", maxNodes)
	case old == nil:
		n.CreateIndex = tx.Index
		n.SchedulingEligibility = api.NodeSchedulingEligible
		message = "Node registered"
	case old.SecretDigest != n.SecretDigest:
		return struct{}{}, errWrongSecret
	default:
		n.CreateIndex = old.CreateIndex
		n.SchedulingEligibility = old.SchedulingEligibility
		n.Events = old.Events
		n.DrainStrategy = old.DrainStrategy
		n.LastDrain = old.LastDrain
		n.DrainedByRun = old.DrainedByRun
		if !old.Up() {
			message = "Node re-registered"
		}
	}
	n.Status = api.NodeStatusReady
	n.StatusUpdatedAt = tx.Now.Unix()
	state.SaveNode(tx, n, api.NodeEventSubsystemCluster, message)
	return struct{}{}, state.EnsureNodePool(tx, n.NodePool)
})

// A statusChange marks nodes as ready or down. One that has allocations with lost_after is disconnected instead of down.
type statusChange struct {
	IDs    []string
	Status string
	// Overdue are unknown allocations whose lost_after has passed. A disconnected node goes down with the last of its own.
	Overdue []string `cbor:",omitempty" level:"2"`
}

var setStatus = store.NewCommand("node-status", func(tx *store.Tx, c statusChange) (struct{}, error) {
	message := "Node heartbeat missed"
	if c.Status == api.NodeStatusReady {
		message = "Node reregistered by heartbeat"
	}
	for _, id := range c.IDs {
		if n := state.Nodes.Get(tx.Snapshot, id); n != nil && n.Status != c.Status {
			next := *n
			next.Status = c.Status
			if c.Status == api.NodeStatusDown {
				next.Status = state.SilentStatus(tx.Snapshot, id)
			}
			next.StatusUpdatedAt = tx.Now.Unix()
			state.SaveNode(tx, next, api.NodeEventSubsystemCluster, message)
		}
	}
	state.ExpireAbsences(tx, c.Overdue)
	return struct{}{}, nil
})
