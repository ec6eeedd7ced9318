package relay

import (
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// DiskRoutes returns the routes by which a node takes over the ephemeral disk of the allocation that one of its own
// replaces. The node names only its own allocation. The leader finds the source, and names it to the source's node in
// the ticket, which nobody else can send.
func (x *Exchange) DiskRoutes() []route.Route {
	return []route.Route{{
		Pattern: "GET " + nodeapi.DiskPath + "{alloc}", Doc: "Find where an allocation of this node is to get its ephemeral disk", For: route.Nodes,
		Handle: func(r *route.Request) (any, error) { return diskSource(r) },
	}, {
		Pattern: "PUT " + nodeapi.DiskDataPath + "{alloc}", Doc: "Fetch that disk", For: route.Nodes, MaxBody: route.UnlimitedBody, Handle: x.fetchDisk,
	}, {
		Pattern: "PUT " + nodeapi.DiskPath + "{alloc}", Doc: "Report that the allocation has that disk, or starts without it", For: route.Nodes, Handle: settleDisk,
	}}
}

func diskSource(r *route.Request) (source nodeapi.DiskSource, _ error) {
	a := state.Allocs.Get(r.State, r.PathValue("alloc"))
	if !a.Active() || a.NodeID != r.AgentName() {
		return source, state.ErrDiskNotWanted
	} else if a.DiskSource == "" {
		return source, nil
	}
	old := state.Allocs.Get(r.State, a.DiskSource)
	if old == nil {
		return nodeapi.DiskSource{AllocID: a.DiskSource, Unreachable: "its node is gone, or it has been garbage collected"}, nil
	}
	source = nodeapi.DiskSource{AllocID: old.ID, NodeID: old.NodeID, NodeName: old.NodeName, Ended: old.Ended()}
	switch n := state.Nodes.Get(r.State, old.NodeID); {
	case old.NodeID == a.NodeID:
	case n == nil:
		source.Unreachable = "its node is gone"
	case !n.Up():
		source.Unreachable = "its node is down"
	case n.Level() < store.Level2 && old.Ended():
		source.Unreachable = "its node runs a version of Muster that cannot send it"
	}
	return source, nil
}

func (x *Exchange) fetchDisk(r *route.Request) (any, error) {
	source, err := diskSource(r)
	if err != nil {
		return nil, err
	} else if !source.Ended || source.Unreachable != "" {
		return nil, wire.Conflict("the allocation has no disk that it can fetch now")
	}
	return x.dial(r, source.NodeID, source.AllocID)
}

func settleDisk(r *route.Request) (any, error) {
	var outcome nodeapi.DiskOutcome
	if err := r.Decode(&outcome); err != nil {
		return nil, err
	}
	_, err := state.SettleDisk.Run(r.Context(), r, state.DiskReport{NodeID: r.AgentName(), AllocID: r.PathValue("alloc"), Copied: outcome.Copied})
	return nil, err
}
