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
	autopilot "github.com/hashicorp/raft-autopilot"
	"github.com/hashicorp/serf/serf"

	"muster/internal/cluster"
	"muster/internal/lib/stall"
	"muster/internal/ops/member"
)

const (
	healthEvery = time.Second // a server has half of this to answer
	actEvery    = 250 * time.Millisecond
)

// A pilot is autopilot for one term of leadership. The library judges health and
// proposes promotions and removals; the pilot checks each against the present.
type pilot struct {
	keeper *Keeper
	ctx    context.Context // the term's; the library's callbacks take none
	clock  *stall.Clock
	began  time.Time
	state  atomic.Pointer[autopilot.State]
	said   reminder

	mu    sync.Mutex
	heard map[raft.ServerID]time.Time // each peer's last known contact with the leader
}

func (k *Keeper) fly(ctx context.Context) error {
	p := &pilot{keeper: k, ctx: ctx, clock: k.Server.Clock(), began: k.Server.Clock().Now(), said: reminder{}}
	library := autopilot.New(guardedRaft{k.Server.Raft(), p}, p,
		autopilot.WithLogger(k.Logger), autopilot.WithPromoter(new(patient)),
		autopilot.WithUpdateInterval(healthEvery), autopilot.WithReconcileInterval(actEvery))
	k.pilot.Store(p)
	defer k.pilot.Store(nil)
	library.Start(context.WithoutCancel(ctx))
	<-ctx.Done()
	<-library.Stop()
	return nil
}

func (p *pilot) AutopilotConfig() *autopilot.Config {
	s := p.keeper.settings(p.keeper.Server.Store().Snapshot())
	return &autopilot.Config{
		CleanupDeadServers: s.CleanupDeadServers, LastContactThreshold: s.LastContactThreshold, MaxTrailingLogs: s.MaxTrailingLogs,
		MinQuorum: s.MinQuorum, ServerStabilizationTime: s.ServerStabilizationTime,
	}
}

// NotifyState also restarts StableSince when a server's health changes, which
// v0.3.0 of the library fails to do. Nobody else reads the state until it returns.
func (p *pilot) NotifyState(state *autopilot.State) {
	if last := p.state.Load(); last != nil {
		for id, s := range state.Servers {
			if before := last.Servers[id]; before != nil && before.Health.Healthy != s.Health.Healthy {
				s.Health.StableSince = time.Now()
			}
		}
	}
	p.state.Store(state)
}

// KnownServers lists every peer, in gossip or not: the library would remove a missing one unasked.
func (p *pilot) KnownServers() map[raft.ServerID]*autopilot.Server {
	known := map[raft.ServerID]*autopilot.Server{}
	for _, peer := range p.keeper.Server.Peers() {
		s, status := p.keeper.roster.find(peer.ID), autopilot.NodeUnknown
		if s.Status != serf.StatusNone {
			status = autopilot.NodeStatus(s.Status.String())
		}
		known[raft.ServerID(peer.ID)] = &autopilot.Server{
			ID: raft.ServerID(peer.ID), Name: s.Name, Address: raft.ServerAddress(peer.Address), NodeStatus: status,
			Version: s.ConsulVersion, RaftVersion: 3, IsLeader: peer.ID == p.keeper.Server.ID(), NodeType: autopilot.NodeVoter,
		}
	}
	return known
}

// FetchServerStats ages the last contact of a server that does not answer, so that it turns unhealthy before gossip notices.
func (p *pilot) FetchServerStats(ctx context.Context, _ map[raft.ServerID]*autopilot.Server) map[raft.ServerID]*autopilot.ServerStats {
	peers := p.keeper.Server.Peers()
	answers := p.keeper.poll(ctx, peers)
	p.mu.Lock()
	defer p.mu.Unlock()
	stats, heard := map[raft.ServerID]*autopilot.ServerStats{}, map[raft.ServerID]time.Time{}
	for _, peer := range peers {
		id := raft.ServerID(peer.ID)
		if s, answered := answers[peer.ID]; answered && s.LastContact != math.MaxInt64 {
			stats[id] = &autopilot.ServerStats{LastContact: s.LastContact, LastTerm: s.LastTerm, LastIndex: s.LastIndex}
			heard[id] = time.Now().Add(-s.LastContact)
			continue
		}
		stats[id] = &autopilot.ServerStats{LastContact: -1} // never
		if last := p.state.Load(); last != nil && last.Servers[id] != nil && !p.heard[id].IsZero() {
			*stats[id], heard[id] = last.Servers[id].Stats, p.heard[id]
			stats[id].LastContact = time.Since(heard[id])
		}
	}
	p.heard = heard
	return stats
}

// RemoveFailedServer is the clean-up of a dead server.
func (p *pilot) RemoveFailedServer(dead *autopilot.Server) {
	k := p.keeper
	if dead.NodeStatus == autopilot.NodeLeft || dead.NodeStatus == autopilot.NodeUnknown && p.clock.Now().Sub(p.began) < member.Grace {
		return // the first is keepPeers' work, and gossip may yet bring the second
	}
	peers := k.Server.Peers()
	peer, found := findPeer(peers, withID(string(dead.ID)))
	// The library counts servers that are not yet voters towards min_quorum.
	if !found || peer.Voter && uint(len(voters(peers))) <= p.AutopilotConfig().MinQuorum {
		return
	}
	if _, err := k.ask(p.ctx, peer.ID, peer.Address); err == nil || p.clock.Recovering() {
		return // only its gossip has failed, or this server was stalled and could not hear it
	}
	err := k.dismiss(p.ctx, peer, "it is dead")
	if s := k.roster.find(peer.ID); err == nil && s.Status == serf.StatusFailed {
		err = k.Pool.RemoveFailedNode(s.Name)
	}
	if err != nil && p.ctx.Err() == nil && p.said.due(err.Error()) {
		k.Logger.Warn("dead server not cleaned up", "server", dead.Name, "id", dead.ID, "reason", err)
	}
}

// patient makes every new server wait out the stabilisation time. The library's
// own rule waives it for that long after each election.
type patient struct{ autopilot.StablePromoter }

func (*patient) CalculatePromotionsAndDemotions(c *autopilot.Config, state *autopilot.State) (changes autopilot.RaftChanges) {
	for id, s := range state.Servers {
		if s.State == autopilot.RaftNonVoter && s.Health.IsStable(time.Now(), c.ServerStabilizationTime) {
			changes.Promotions = append(changes.Promotions, id)
		}
	}
	return changes
}

// guardedRaft is the library's view of Raft.
type guardedRaft struct {
	*raft.Raft
	pilot *pilot
}

// AddVoter promotes only a present non-voter: the library acts on a state that
// may be a second old, and would bring back a server that has just been removed.
func (r guardedRaft) AddVoter(id raft.ServerID, _ raft.ServerAddress, _ uint64, _ time.Duration) raft.IndexFuture {
	k := r.pilot.keeper
	k.changing.Lock()
	defer k.changing.Unlock()
	peers := k.Server.Peers()
	i := slices.IndexFunc(peers, withID(string(id)))
	if i < 0 || peers[i].Voter {
		return outcome{}
	}
	if _, err := k.ask(r.pilot.ctx, peers[i].ID, peers[i].Address); err != nil {
		return outcome{err}
	}
	peers[i].Voter = true
	if err := k.Server.PutPeer(r.pilot.ctx, peers[i]); !errors.Is(err, cluster.ErrNotLeader) {
		return outcome{err}
	}
	return outcome{}
}

type outcome struct{ err error }

func (o outcome) Error() error { return o.err }
func (outcome) Index() uint64  { return 0 }
