package drain

import (
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// These routes take the node from the request's secret, so a node can drain only itself.
var (
	drainSelfRoute = route.Route{
		Pattern: "PUT " + nodeapi.DrainPath, Doc: "Drain this node, which is shutting down", For: route.Nodes, MaxBody: maxBody, Handle: drainSelf,
	}
	progressRoute = route.Route{
		Pattern: "GET " + nodeapi.DrainPath, Doc: "Read whether this node's drain is done", For: route.Nodes, Handle: progress,
	}
	undoRoute = route.Route{
		Pattern: "DELETE " + nodeapi.DrainPath, Doc: "Undo the drain of this node's last shutdown", For: route.Nodes, Handle: undoSelf,
	}
)

// runOf returns the ID of the agent's run that sent a request.
func runOf(r *route.Request) (string, error) {
	id, err := uuid.Parse(r.Query.Get(nodeapi.RunParameter))
	if err != nil {
		return "", wire.BadRequest("?%s must be a UUID", nodeapi.RunParameter)
	}
	return id.String(), nil
}

func drainSelf(r *route.Request) (any, error) {
	var spec api.DrainSpec
	if err := r.Decode(&spec); err != nil {
		return nil, err
	}
	run, err := runOf(r)
	if err != nil {
		return nil, err
	}
	if r.State.Level < store.Level2 { // an older server could not read it
		run = ""
	}
	n := state.Nodes.Get(r.State, r.AgentName())
	if n != nil && n.Drain && overdue(n, time.Now().Add(spec.Deadline)) {
		return updateResult{}, nil
	}
	asked := api.NodeUpdateDrainRequest{NodeID: r.AgentName(), DrainSpec: &spec, Meta: map[string]string{"message": "shutting down"}}
	return setDrain.Run(r.Context(), r, drainChange{Asked: asked, Run: run})
}

func undoSelf(r *route.Request) (any, error) {
	run, err := runOf(r)
	if err != nil {
		return nil, err
	}
	sender := agentRun{NodeID: r.AgentName(), Run: run}
	if !sender.followsDrain(state.Nodes.Get(r.State, sender.NodeID)) {
		return struct{}{}, nil
	}
	return undoDrain.Run(r.Context(), r, sender)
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
