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
func (k *Keeper) Routes() []route.Route {
	read, write := []acl.Need{acl.OperatorRead.Need()}, []acl.Need{acl.OperatorWrite.Need()}
	return []route.Route{{
		Pattern: "GET /v1/operator/raft/configuration?stale", Doc: "List the Raft peers as one server has them, with or without a leader",
		Needs: read, Runs: route.OnAnyServer, Handle: k.listPeers,
	}, {
		Pattern: "GET /v1/operator/raft/configuration", Doc: "List the Raft peers",
		Needs: read, Handle: k.listPeers,
	}, {
		Pattern: "DELETE /v1/operator/raft/peer", Doc: "Remove the Raft peer with `?id` or `?address`",
		Needs: write, Handle: k.removePeer,
	}, {
		Pattern: "POST /v1/operator/raft/transfer-leader", Doc: "Pass leadership to another voter, or to the one with `?id`",
		Needs: write, Handle: k.transferLeader,
	}, {
		Pattern: "GET /v1/operator/autopilot/configuration", Doc: "Read autopilot's settings",
		Needs: read, Handle: k.getSettings,
	}, {
		Pattern: "PUT /v1/operator/autopilot/configuration", Doc: "Replace autopilot's settings, with `?cas` only if unchanged",
		Needs: write, Handle: setSettings,
	}, {
		Pattern: "GET /v1/operator/autopilot/health", Doc: "Read the servers' health; 429 unless all are healthy",
		Needs: read, Handle: k.health,
	}, {
		Pattern: "GET /v1/operator/autopilot/state", Doc: "Read autopilot's view of the servers",
		Needs: read, Handle: k.state,
	}, {
		Pattern: "GET " + statusPath, Doc: "Read one server's Raft state", For: route.Nodes, Runs: route.OnAnyServer,
		Handle: func(*route.Request) (any, error) { return k.status(), nil },
	}, {
		Pattern: "PUT " + leavePath, Doc: "Take the calling server out of Raft", For: route.Nodes, Handle: k.letGo,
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

func (k *Keeper) listPeers(r *route.Request) (any, error) {
	state := k.lastState()
	servers := []raftServer{}
	for _, peer := range k.Server.Peers() {
		row := raftServer{peer.ID, cmp.Or(k.roster.find(peer.ID).Name, "(unknown)"), peer.Address, peer.Leader, "3", peer.Voter, 0, ""}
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
func (k *Keeper) namedPeer(r *route.Request, parameter string) (cluster.Peer, error) {
	value := r.Query.Get(parameter)
	test := withID(value)
	if parameter == "address" {
		test = withAddress(value)
	}
	peer, found := findPeer(k.Server.Peers(), test)
	if !found {
		return peer, wire.NotFound("%s %.200q was not found in the Raft configuration", parameter, value)
	}
	return peer, nil
}

// chosenPeer returns the peer that one of those two parameters names.
func (k *Keeper) chosenPeer(r *route.Request, purpose string) (cluster.Peer, error) {
	if r.Query.Has("id") == r.Query.Has("address") {
		return cluster.Peer{}, wire.BadRequest("Must specify either ?id or ?address of the peer to %s, and not both", purpose)
	} else if r.Query.Has("address") {
		return k.namedPeer(r, "address")
	}
	return k.namedPeer(r, "id")
}

func (k *Keeper) removePeer(r *route.Request) (any, error) {
	peer, err := k.chosenPeer(r, "remove")
	if err != nil {
		return nil, err
	}
	if peer.ID == k.Server.ID() {
		return nil, wire.Conflict("Server %s is the leader: make it leave, or transfer leadership first", peer.ID)
	}
	return nil, k.dismiss(r.Context(), peer, "an operator asked")
}

func (k *Keeper) transferLeader(r *route.Request) (any, error) {
	done := struct{ Success bool }{true}
	if r.Query.Get("id") == "" {
		return done, k.handOver(r.Context(), voters(k.Server.Peers()))
	}
	peer, err := k.namedPeer(r, "id")
	if err != nil {
		return nil, err
	}
	return done, k.handOverTo(r.Context(), peer)
}

func (k *Keeper) handOverTo(ctx context.Context, peer cluster.Peer) error {
	switch {
	case peer.ID == k.Server.ID():
		return nil
	case !peer.Voter:
		return wire.Conflict("Server %s is not a voter yet", peer.ID)
	}
	return k.handOver(ctx, []cluster.Peer{peer})
}
