package autopilot

import (
	"muster/internal/acl"
	"muster/internal/api/route"
)

// NomadRoutes returns the scheduler API's routes about Raft's peers and
// autopilot. tune is what it takes to change autopilot's settings.
func (k *Keeper) NomadRoutes(tune acl.Need) []route.Route {
	read, manage := []acl.Need{acl.NomadOperatorRead.Need()}, []acl.Need{acl.ACLWrite.Need()}
	return []route.Route{{
		Pattern: "GET /v1/operator/raft/configuration?stale", Doc: "List the Raft peers as one server has them, with or without a leader",
		Needs: manage, Runs: route.OnAnyServer, Handle: k.listPeers,
	}, {
		Pattern: "GET /v1/operator/raft/configuration", Doc: "List the Raft peers",
		Needs: manage, Handle: k.listPeers,
	}, {
		Pattern: "DELETE /v1/operator/raft/peer", Doc: "Remove the Raft peer with `?id` or `?address`",
		Needs: manage, Handle: k.removePeer,
	}, {
		Pattern: "PUT /v1/operator/raft/transfer-leadership", Doc: "Pass leadership to the voter with `?id` or `?address`",
		Needs: manage, Handle: k.transferLeadership,
	}, {
		Pattern: "GET /v1/operator/autopilot/configuration", Doc: "Read autopilot's settings",
		Needs: read, Handle: k.getSettings,
	}, {
		Pattern: "PUT /v1/operator/autopilot/configuration", Doc: "Replace autopilot's settings, with `?cas` only if unchanged",
		Needs: []acl.Need{tune}, Handle: setSettings,
	}, {
		Pattern: "GET /v1/operator/autopilot/health", Doc: "Read the servers' health; 429 unless all are healthy",
		Needs: read, Handle: k.health,
	}}
}

func (k *Keeper) transferLeadership(r *route.Request) (any, error) {
	peer, err := k.chosenPeer(r, "take over")
	if err != nil {
		return nil, err
	}
	type end struct{ ID, Address string }
	return struct {
		From, To end
		Noop     bool
	}{end{k.Server.ID(), k.Server.Addr()}, end{peer.ID, peer.Address}, peer.ID == k.Server.ID()}, k.handOverTo(r.Context(), peer)
}
