package drain

import (
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
)

// These routes take the node from the request's secret, so a node can drain only itself.
var (
	drainSelfRoute = route.Route{
		Pattern: "PUT " + nodeapi.DrainPath, Doc: "Drain this node, which is shutting down", For: route.Nodes, MaxBody: maxBody, Handle: drainSelf,
	}
	progressRoute = route.Route{
		Pattern: "GET " + nodeapi.DrainPath, Doc: "Read whether this node's drain is done", For: route.Nodes, Handle: progress,
	}
)

func drainSelf(r *route.Request) (any, error) {
	var spec api.DrainSpec
	if err := r.Decode(&spec); err != nil {
		return nil, err
	}
	n := state.Nodes.Get(r.State, r.AgentName())
	if n != nil && n.Drain && overdue(n, time.Now().Add(spec.Deadline)) {
		return updateResult{}, nil
	}
	asked := api.NodeUpdateDrainRequest{NodeID: r.AgentName(), DrainSpec: &spec, Meta: map[string]string{"message": "shutting down"}}
	return setDrain.Run(r.Context(), r, drainChange{Asked: asked})
}

func progress(r *route.Request) (any, error) {
	if n := state.Nodes.Get(r.State, r.AgentName()); n != nil && n.Drain {
		return nodeapi.DrainProgress{}, nil
	}
	for a := range state.AllocsByNode.Find(r.State, r.AgentName()) {
		if !a.Ended() && (a.Stopped || a.Migrate) || a.DiskIsAwaited(r.State) {
			return nodeapi.DrainProgress{}, nil
		}
	}
	return nodeapi.DrainProgress{Done: true}, nil
}
