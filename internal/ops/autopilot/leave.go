package autopilot

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

const (
	leavePath    = "/v1/muster/node/leave"
	leaveTimeout = 10 * time.Second
)

// Leave transfers leadership and has the leader take this server out of Raft.
// It reports whether there are other servers to carry on. The last voter stays
// in Raft, so that it can start again. A voter that the quorum needs also stays, and Leave then returns an error.
func (m *Manager) Leave(ctx context.Context) (others bool, err error) {
	peers := voters(m.Server.Peers())
	if !slices.ContainsFunc(peers, func(p cluster.Peer) bool { return p.ID != m.Server.ID() }) {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	if m.Server.Elected() {
		if err := m.transferToBest(ctx, peers); err != nil { // this server then removes itself, and the others hold an election
			m.Logger.Warn("could not hand over leadership", "error", err)
		}
	}
	m.repeat(ctx, retryEvery, func() bool {
		_, err = m.Link.Call(ctx, link.Call{Method: http.MethodPut, Path: leavePath}, nil)
		refusal, answered := errors.AsType[*wire.Error](err)
		return err == nil || answered && refusal.Status < http.StatusInternalServerError
	})
	return true, err
}

// removeCaller serves a server that asks to be removed.
func (m *Manager) removeCaller(r *route.Request) (any, error) {
	for _, s := range m.servers.all() {
		if s.Name == r.AgentName() {
			return nil, m.removeAndExclude(r.Context(), cluster.Peer{ID: s.NodeID}, "it is leaving")
		}
	}
	return nil, wire.BadRequest("Node %q is not a server", r.AgentName())
}

// Expel takes a server out of Raft, unless the others would have no quorum. If that is
// this server, it hands over leadership instead, and returns cluster.ErrNotLeader.
func (m *Manager) Expel(ctx context.Context, id string) error {
	if id != m.Server.ID() {
		return m.removeAndExclude(ctx, cluster.Peer{ID: id}, "it is evicted")
	}
	return cmp.Or(m.transferToBest(ctx, voters(m.Server.Peers())), cluster.ErrNotLeader)
}

// transferToBest passes leadership to the candidate with the longest log, among those that answer.
func (m *Manager) transferToBest(ctx context.Context, candidates []cluster.Peer) error {
	answers := m.fetchStatuses(ctx, candidates)
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(p cluster.Peer) bool {
		_, answered := answers[p.ID]
		return !answered || p.ID == m.Server.ID()
	})
	if len(candidates) == 0 {
		return wire.Conflict("Leadership was not transferred: no other voter that could take it answers")
	}
	successor := slices.MaxFunc(candidates, func(a, b cluster.Peer) int { return cmp.Compare(answers[a.ID].LastIndex, answers[b.ID].LastIndex) })
	m.Logger.Info("handing over leadership", "id", successor.ID, "address", successor.Address)
	return m.Server.TransferLeadership(ctx, successor)
}
