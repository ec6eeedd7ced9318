package autopilot

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	raftautopilot "github.com/hashicorp/raft-autopilot"
	"github.com/hashicorp/serf/serf"

	"muster/internal/cluster"
	"muster/internal/lib/stall"
	"muster/internal/ops/member"
)

const (
	healthEvery    = time.Second // a server has half of this to answer
	reconcileEvery = 250 * time.Millisecond
)

// A delegate connects the raft-autopilot library to this server, for one term of leadership. The library decides
// which servers are healthy and proposes promotions and removals. The delegate checks each against the current peers.
type delegate struct {
	manager  *Manager
	ctx      context.Context // ends with the term; the library's callbacks take no context
	clock    *stall.Clock
	began    time.Time
	state    atomic.Pointer[raftautopilot.State]
	throttle logThrottle

	mu          sync.Mutex
	lastContact map[raft.ServerID]time.Time // each peer's last known contact with the leader
}

// runAutopilot runs the library until ctx ends.
func (m *Manager) runAutopilot(ctx context.Context) error {
	d := &delegate{manager: m, ctx: ctx, clock: m.Server.Clock(), began: m.Server.Clock().Now(), throttle: logThrottle{}}
	library := raftautopilot.New(guardedRaft{m.Server.Raft(), d}, d,
		raftautopilot.WithLogger(m.Logger), raftautopilot.WithPromoter(new(strictPromoter)),
		raftautopilot.WithUpdateInterval(healthEvery), raftautopilot.WithReconcileInterval(reconcileEvery))
	m.delegate.Store(d)
	defer m.delegate.Store(nil)
	library.Start(context.WithoutCancel(ctx))
	<-ctx.Done()
	<-library.Stop()
	return nil
}

func (d *delegate) AutopilotConfig() *raftautopilot.Config {
	s := d.manager.settings(d.manager.Server.Store().Snapshot())
	return &raftautopilot.Config{
		CleanupDeadServers: s.CleanupDeadServers, LastContactThreshold: s.LastContactThreshold, MaxTrailingLogs: s.MaxTrailingLogs,
		MinQuorum: s.MinQuorum, ServerStabilizationTime: s.ServerStabilizationTime,
	}
}

// NotifyState also restarts StableSince when a server's health changes, which
// v0.3.0 of the library fails to do. Nothing else reads the state until NotifyState returns.
func (d *delegate) NotifyState(state *raftautopilot.State) {
	if last := d.state.Load(); last != nil {
		for id, s := range state.Servers {
			if before := last.Servers[id]; before != nil && before.Health.Healthy != s.Health.Healthy {
				s.Health.StableSince = time.Now()
			}
		}
	}
	d.state.Store(state)
}

// KnownServers lists every peer, even those that gossip does not know, since the library would remove a peer that is missing here.
func (d *delegate) KnownServers() map[raft.ServerID]*raftautopilot.Server {
	known := map[raft.ServerID]*raftautopilot.Server{}
	for _, peer := range d.manager.Server.Peers() {
		s := d.manager.servers.find(peer.ID)
		status := raftautopilot.NodeUnknown
		if s.Status != serf.StatusNone {
			status = raftautopilot.NodeStatus(s.Status.String())
		}
		known[raft.ServerID(peer.ID)] = &raftautopilot.Server{
			ID: raft.ServerID(peer.ID), Name: s.Name, Address: raft.ServerAddress(peer.Address), NodeStatus: status,
			Version: s.ConsulVersion, RaftVersion: 3, IsLeader: peer.ID == d.manager.Server.ID(), NodeType: raftautopilot.NodeVoter,
		}
	}
	return known
}

// FetchServerStats ages the last contact of a server that does not answer, so that it turns unhealthy before gossip notices.
func (d *delegate) FetchServerStats(ctx context.Context, _ map[raft.ServerID]*raftautopilot.Server) map[raft.ServerID]*raftautopilot.ServerStats {
	peers := d.manager.Server.Peers()
	answers := d.manager.fetchStatuses(ctx, peers)
	d.mu.Lock()
	defer d.mu.Unlock()
	stats := map[raft.ServerID]*raftautopilot.ServerStats{}
	lastContact := map[raft.ServerID]time.Time{}
	for _, peer := range peers {
		id := raft.ServerID(peer.ID)
		if s, answered := answers[peer.ID]; answered && s.LastContact != math.MaxInt64 {
			stats[id] = &raftautopilot.ServerStats{LastContact: s.LastContact, LastTerm: s.LastTerm, LastIndex: s.LastIndex}
			lastContact[id] = time.Now().Add(-s.LastContact)
			continue
		}
		stats[id] = &raftautopilot.ServerStats{LastContact: -1} // never
		if last := d.state.Load(); last != nil && last.Servers[id] != nil && !d.lastContact[id].IsZero() {
			*stats[id] = last.Servers[id].Stats
			lastContact[id] = d.lastContact[id]
			stats[id].LastContact = time.Since(lastContact[id])
		}
	}
	d.lastContact = lastContact
	return stats
}

// RemoveFailedServer removes a dead server from Raft and from gossip.
func (d *delegate) RemoveFailedServer(dead *raftautopilot.Server) {
	m := d.manager
	if dead.NodeStatus == raftautopilot.NodeLeft || dead.NodeStatus == raftautopilot.NodeUnknown && d.clock.Now().Sub(d.began) < member.Grace {
		return // reconcilePeers removes a server that left, and gossip may yet find an unknown server
	}
	peers := m.Server.Peers()
	peer, found := findPeer(peers, withID(string(dead.ID)))
	// The library counts servers that are not yet voters towards min_quorum.
	if !found || peer.Voter && uint(len(voters(peers))) <= d.AutopilotConfig().MinQuorum {
		return
	}
	if _, err := m.fetchStatus(d.ctx, peer.ID, peer.Address); err == nil || d.clock.Recovering() {
		return // only its gossip has failed, or this server was stalled and missed its messages
	}
	err := m.removeAndExclude(d.ctx, peer, "it is dead")
	if s := m.servers.find(peer.ID); err == nil && s.Status == serf.StatusFailed {
		err = m.Pool.RemoveFailedNode(s.Name)
	}
	if err != nil && d.ctx.Err() == nil {
		d.throttle.once(err.Error(), func() {
			m.Logger.Warn("dead server not cleaned up", "server", dead.Name, "id", dead.ID, "reason", err)
		})
	}
}

// A strictPromoter makes every new server wait out the stabilisation time. The library's
// own promoter skips the wait for that long after each election.
type strictPromoter struct{ raftautopilot.StablePromoter }

func (*strictPromoter) CalculatePromotionsAndDemotions(c *raftautopilot.Config, state *raftautopilot.State) (changes raftautopilot.RaftChanges) {
	for id, s := range state.Servers {
		if s.State == raftautopilot.RaftNonVoter && s.Health.IsStable(time.Now(), c.ServerStabilizationTime) {
			changes.Promotions = append(changes.Promotions, id)
		}
	}
	return changes
}

// guardedRaft is the library's view of Raft.
type guardedRaft struct {
	*raft.Raft
	delegate *delegate
}

// AddVoter promotes only a server that is still a non-voter. The library acts on a state that
// may be a second old, and would bring back a server that has just been removed.
func (r guardedRaft) AddVoter(id raft.ServerID, _ raft.ServerAddress, _ uint64, _ time.Duration) raft.IndexFuture {
	m := r.delegate.manager
	m.changing.Lock()
	defer m.changing.Unlock()
	peers := m.Server.Peers()
	i := slices.IndexFunc(peers, withID(string(id)))
	if i < 0 || peers[i].Voter {
		return doneFuture{}
	}
	if _, err := m.fetchStatus(r.delegate.ctx, peers[i].ID, peers[i].Address); err != nil {
		return doneFuture{err}
	}
	peers[i].Voter = true
	if err := m.Server.PutPeer(r.delegate.ctx, peers[i]); !errors.Is(err, cluster.ErrNotLeader) {
		return doneFuture{err}
	}
	return doneFuture{}
}

// A doneFuture is a raft.IndexFuture that has already completed.
type doneFuture struct{ err error }

func (f doneFuture) Error() error { return f.err }
func (doneFuture) Index() uint64  { return 0 }
