package autopilot

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	raftautopilot "github.com/hashicorp/raft-autopilot"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/version"
)

// lastState returns autopilot's latest state, or nil unless this server leads and has computed a state.
func (m *Manager) lastState() *raftautopilot.State {
	if p := m.delegate.Load(); p != nil {
		return p.state.Load()
	}
	return nil
}

// awaitState waits for a new leader's first autopilot state.
func (m *Manager) awaitState(ctx context.Context) (state *raftautopilot.State, err error) {
	m.repeat(ctx, 20*time.Millisecond, func() bool {
		state = m.lastState()
		return state != nil || !m.Server.Leading()
	})
	if state == nil {
		return nil, cmp.Or(ctx.Err(), cluster.ErrNotLeader)
	}
	return state, nil
}

// A serverHealth holds the fields of a server that the health and state routes share.
type serverHealth struct {
	ID                  raft.ServerID
	Name                string
	Address             raft.ServerAddress
	Version             string
	LastContact         wire.Duration // negative if never
	LastTerm, LastIndex uint64
	Healthy             bool
	StableSince         time.Time
}

func healthOf(s *raftautopilot.ServerState) serverHealth {
	return serverHealth{
		s.Server.ID, s.Server.Name, s.Server.Address, s.Server.Version, wire.Duration(s.Stats.LastContact),
		s.Stats.LastTerm, s.Stats.LastIndex, s.Health.Healthy, s.Health.StableSince.UTC().Truncate(time.Second),
	}
}

func (m *Manager) health(r *route.Request) (any, error) {
	state, err := m.awaitState(r.Context())
	if err != nil {
		return nil, err
	}
	type row struct {
		serverHealth
		SerfStatus    raftautopilot.NodeStatus
		Leader, Voter bool
	}
	var servers []row
	for _, id := range slices.Sorted(maps.Keys(state.Servers)) {
		s := state.Servers[id]
		servers = append(servers, row{healthOf(s), s.Server.NodeStatus, s.State == raftautopilot.RaftLeader, s.HasVotingRights()})
	}
	body := struct {
		Healthy          bool
		FailureTolerance int
		Servers          []row
		Leader           raft.ServerID   `json:",omitempty"`
		Voters           []raft.ServerID `json:",omitempty"`
	}{Healthy: state.Healthy, FailureTolerance: state.FailureTolerance, Servers: servers}
	if r.API() == wire.Nomad {
		body.Leader = state.Leader
		body.Voters = state.Voters
		for i := range servers {
			servers[i].Version = version.Nomad
		}
	}
	reply := route.Reply{JSON: body}
	if !state.Healthy {
		reply.Status = http.StatusTooManyRequests // as in Consul, for probes that read only the status
	}
	return reply, nil
}

func (m *Manager) state(r *route.Request) (any, error) {
	state, err := m.awaitState(r.Context())
	if err != nil {
		return nil, err
	}
	type row struct {
		serverHealth
		NodeStatus raftautopilot.NodeStatus
		Status     raftautopilot.RaftState
		NodeType   raftautopilot.NodeType
	}
	servers := map[raft.ServerID]row{}
	for id, s := range state.Servers {
		servers[id] = row{healthOf(s), s.Server.NodeStatus, s.State, s.Server.NodeType}
	}
	return struct {
		Healthy                                      bool
		FailureTolerance, OptimisticFailureTolerance int // they differ only with redundancy zones
		Servers                                      map[raft.ServerID]row
		Leader                                       raft.ServerID
		Voters                                       []raft.ServerID
	}{state.Healthy, state.FailureTolerance, state.FailureTolerance, servers, state.Leader, state.Voters}, nil
}
