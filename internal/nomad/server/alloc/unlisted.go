package alloc

import (
	"muster/internal/api/route"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
)

var unlistedRoute = route.Route{
	Pattern: "PUT " + nodeapi.UnlistedPath, Doc: "Report allocations that this node runs and the servers do not list, and be told which to stop", For: route.Nodes,
	Handle: func(r *route.Request) (any, error) {
		var ids []string
		if err := r.Decode(&ids); err != nil {
			return nil, err
		}
		var order nodeapi.StopOrder
		for _, id := range ids {
			if a := state.Allocs.Get(r.State, id); a == nil || a.NodeID != r.AgentName() {
				order.Stop = append(order.Stop, id)
			}
		}
		return order, nil
	},
}
