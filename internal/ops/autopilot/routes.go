package autopilot

import (
	"cmp"
	"context"

	"github.com/hashicorp/raft"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// Routes returns the routes about Raft's peers and autopilot.
func (m *Manager) Routes() []route.Route {
	read := []acl.Need{acl.OperatorRead.Need()}
	write := []acl.Need{acl.OperatorWrite.Need()}
	return []route.Route{{
		Pattern: "GET /v1/operator/raft/configuration?stale", Doc: "List the Raft peers as one server has them, with or without a leader",
		Needs: read, Runs: route.OnAnyServer, Handle: m.listPeers,
	}, {
		Pattern: "GET /v1/operator/raft/configuration", Doc: "List the Raft peers",
		Needs: read, Handle: m.listPeers,
	}, {
		Pattern: "DELETE /v1/operator/raft/peer", Doc: "Remove the Raft peer with `?id` or `?address`",
		Needs: write, Handle: m.removePeer,
	}, {
		Pattern: "POST /v1/operator/raft/transfer-leader", Doc: "Pass leadership to another voter, or to the one with `?id`",
		Needs: write, Handle: m.transferLeader,
	}, {
		Pattern: "GET /v1/operator/autopilot/configuration", Doc: "Read autopilot's settings",
		Needs: read, Handle: m.getSettings,
	}, {
		Pattern: "PUT /v1/operator/autopilot/configuration", Doc: "Replace autopilot's settings, with `?cas` only if unchanged",
		Needs: write, Handle: setSettings,
	}, {
		Pattern: "GET /v1/operator/autopilot/health", Doc: "Read the servers' health; 429 unless all are healthy",
		Needs: read, Handle: m.health,
	}, {
		Pattern: "GET /v1/operator/autopilot/state", Doc: "Read autopilot's view of the servers",
		Needs: read, Handle: m.state,
	}, {
		Pattern: "GET " + statusPath, Doc: "Read one server's Raft state", For: route.Nodes, Runs: route.OnAnyServer,
		Handle: func(*route.Request) (any, error) { return m.status(), nil },
	}, {
		Pattern: "PUT " + leavePath, Doc: "Take the calling server out of Raft", For: route.Nodes, Handle: m.removeCaller,
	}}
}

type raftServer struct {
	ID, Node, Address string
	Leader            bool
	ProtocolVersion   string
	Voter             bool
	LastIndex         uint64 // known on the leader only
	RaftProtocol      string `json:",omitempty"` // Nomad's name for ProtocolVersion
}

func (m *Manager) listPeers(r *route.Request) (any, error) {
	state := m.lastState()
	servers := []raftServer{}
	for _, peer := range m.Server.Peers() {
		row := raftServer{peer.ID, cmp.Or(m.servers.find(peer.ID).Name, "(unknown)"), peer.Address, peer.Leader, "3", peer.Voter, 0, ""}
		if r.API() == wire.Nomad {
			row.RaftProtocol = row.ProtocolVersion
		}
		if state != nil && state.Servers[raft.ServerID(peer.ID)] != nil {
			row.LastIndex = state.Servers[raft.ServerID(peer.ID)].Stats.LastIndex
		}
		servers = append(servers, row)
	}
	return struct {
		Servers []raftServer
		Index   uint64
	}{servers, r.State.Index}, nil
}

// namedPeer returns the peer that the parameter "id" or "address" names.
func (m *Manager) namedPeer(r *route.Request, parameter string) (cluster.Peer, error) {
	value := r.Query.Get(parameter)
	test := withID(value)
	if parameter == "address" {
		test = withAddress(value)
	}
	peer, found := findPeer(m.Server.Peers(), test)
	if !found {
		return peer, wire.NotFound("%s %.200q was not found in the Raft configuration", parameter, value)
	}
	return peer, nil
}

// chosenPeer returns the peer that the request names, by exactly one of ?id and ?address.
func (m *Manager) chosenPeer(r *route.Request, purpose string) (cluster.Peer, error) {
	if r.Query.Has("id") == r.Query.Has("address") {
		return cluster.Peer{}, wire.BadRequest("Must specify either ?id or ?address of the peer to %s, and not both", purpose)
	} else if r.Query.Has("address") {
		return m.namedPeer(r, "address")
	}
	return m.namedPeer(r, "id")
}

func (m *Manager) removePeer(r *route.Request) (any, error) {
	peer, err := m.chosenPeer(r, "remove")
	if err != nil {
		return nil, err
	}
	if peer.ID == m.Server.ID() {
		return nil, wire.Conflict("Server %s is the leader: make it leave, or transfer leadership first", peer.ID)
	}
	return nil, m.removeAndExclude(r.Context(), peer, "an operator asked")
}

func (m *Manager) transferLeader(r *route.Request) (any, error) {
	done := struct{ Success bool }{true}
	if r.Query.Get("id") == "" {
		return done, m.transferToBest(r.Context(), voters(m.Server.Peers()))
	}
	peer, err := m.namedPeer(r, "id")
	if err != nil {
		return nil, err
	}
	return done, m.transferTo(r.Context(), peer)
}

func (m *Manager) transferTo(ctx context.Context, peer cluster.Peer) error {
	switch {
	case peer.ID == m.Server.ID():
		return nil
	case !peer.Voter:
		return wire.Conflict("Server %s is not a voter yet", peer.ID)
	}
	return m.transferToBest(ctx, []cluster.Peer{peer})
}
