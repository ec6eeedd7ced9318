package autopilot

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	autopilot "github.com/hashicorp/raft-autopilot"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/version"
)

// lastState returns autopilot's latest view, or nil unless this server leads and has one.
func (k *Keeper) lastState() *autopilot.State {
	if p := k.pilot.Load(); p != nil {
		return p.state.Load()
	}
	return nil
}

// awaitState waits for a new leader's first view.
func (k *Keeper) awaitState(ctx context.Context) (state *autopilot.State, err error) {
	k.repeat(ctx, 20*time.Millisecond, func() bool {
		state = k.lastState()
		return state != nil || !k.Server.Leading()
	})
	if state == nil {
		return nil, cmp.Or(ctx.Err(), cluster.ErrNotLeader)
	}
	return state, nil
}

// A condition is what both replies say of a server.
type condition struct {
	ID                  raft.ServerID
	Name                string
	Address             raft.ServerAddress
	Version             string
	LastContact         wire.Duration // negative if never
	LastTerm, LastIndex uint64
	Healthy             bool
	StableSince         time.Time
}

func conditionOf(s *autopilot.ServerState) condition {
	return condition{
		s.Server.ID, s.Server.Name, s.Server.Address, s.Server.Version, wire.Duration(s.Stats.LastContact),
		s.Stats.LastTerm, s.Stats.LastIndex, s.Health.Healthy, s.Health.StableSince.UTC().Truncate(time.Second),
	}
}

func (k *Keeper) health(r *route.Request) (any, error) {
	state, err := k.awaitState(r.Context())
	if err != nil {
		return nil, err
	}
	type row struct {
		condition
		SerfStatus    autopilot.NodeStatus
		Leader, Voter bool
	}
	var servers []row
	for _, id := range slices.Sorted(maps.Keys(state.Servers)) {
		s := state.Servers[id]
		servers = append(servers, row{conditionOf(s), s.Server.NodeStatus, s.State == autopilot.RaftLeader, s.HasVotingRights()})
	}
	body := struct {
		Healthy          bool
		FailureTolerance int
		Servers          []row
		Leader           raft.ServerID   `json:",omitempty"`
		Voters           []raft.ServerID `json:",omitempty"`
	}{Healthy: state.Healthy, FailureTolerance: state.FailureTolerance, Servers: servers}
	if r.API() == wire.Nomad {
		body.Leader, body.Voters = state.Leader, state.Voters
		for i := range servers {
			servers[i].Version = version.Nomad
		}
	}
	reply := route.Reply{JSON: body}
	if !state.Healthy {
		reply.Status = http.StatusTooManyRequests // Consul's way, for probes that read only the status
	}
	return reply, nil
}

func (k *Keeper) state(r *route.Request) (any, error) {
	state, err := k.awaitState(r.Context())
	if err != nil {
		return nil, err
	}
	type row struct {
		condition
		NodeStatus autopilot.NodeStatus
		Status     autopilot.RaftState
		NodeType   autopilot.NodeType
	}
	servers := map[raft.ServerID]row{}
	for id, s := range state.Servers {
		servers[id] = row{conditionOf(s), s.Server.NodeStatus, s.State, s.Server.NodeType}
	}
	return struct {
		Healthy                                      bool
		FailureTolerance, OptimisticFailureTolerance int // they differ only with redundancy zones
		Servers                                      map[raft.ServerID]row
		Leader                                       raft.ServerID
		Voters                                       []raft.ServerID
	}{state.Healthy, state.FailureTolerance, state.FailureTolerance, servers, state.Leader, state.Voters}, nil
}
