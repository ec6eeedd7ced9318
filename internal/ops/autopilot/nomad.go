package autopilot

import (
	"muster/internal/acl"
	"muster/internal/api/route"
)

// NomadRoutes returns the scheduler API's routes about Raft's peers and
// autopilot. tune is the permission that is needed to change autopilot's settings.
func (m *Manager) NomadRoutes(tune acl.Need) []route.Route {
	read := []acl.Need{acl.NomadOperatorRead.Need()}
	manage := []acl.Need{acl.ACLWrite.Need()}
	return []route.Route{{
		Pattern: "GET /v1/operator/raft/configuration?stale", Doc: "List the Raft peers as one server has them, with or without a leader",
		Needs: manage, Runs: route.OnAnyServer, Handle: m.listPeers,
	}, {
		Pattern: "GET /v1/operator/raft/configuration", Doc: "List the Raft peers",
		Needs: manage, Handle: m.listPeers,
	}, {
		Pattern: "DELETE /v1/operator/raft/peer", Doc: "Remove the Raft peer with `?id` or `?address`",
		Needs: manage, Handle: m.removePeer,
	}, {
		Pattern: "PUT /v1/operator/raft/transfer-leadership", Doc: "Pass leadership to the voter with `?id` or `?address`",
		Needs: manage, Handle: m.transferLeadership,
	}, {
		Pattern: "GET /v1/operator/autopilot/configuration", Doc: "Read autopilot's settings",
		Needs: read, Handle: m.getSettings,
	}, {
		Pattern: "PUT /v1/operator/autopilot/configuration", Doc: "Replace autopilot's settings, with `?cas` only if unchanged",
		Needs: []acl.Need{tune}, Handle: setSettings,
	}, {
		Pattern: "GET /v1/operator/autopilot/health", Doc: "Read the servers' health; 429 unless all are healthy",
		Needs: read, Handle: m.health,
	}}
}

func (m *Manager) transferLeadership(r *route.Request) (any, error) {
	peer, err := m.chosenPeer(r, "take over")
	if err != nil {
		return nil, err
	}
	if err := m.transferTo(r.Context(), peer); err != nil {
		return nil, err
	}
	type end struct{ ID, Address string }
	return struct {
		From, To end
		Noop     bool
	}{end{m.Server.ID(), m.Server.Addr()}, end{peer.ID, peer.Address}, peer.ID == m.Server.ID()}, nil
}
