package enrol

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/serf"

	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/ops/member"
	"muster/internal/store"
)

// Config is what the servers' side works with.
type Config struct {
	Settings
	Server    *cluster.Server // nil on a client agent, which passes every request on
	Pool      *cluster.Pool
	Own       *Credentials // nil unless Managed
	Scheduler bool
	// RemovePeer takes a server out of Raft. If that is this one, it hands over leadership and returns cluster.ErrNotLeader.
	RemovePeer func(ctx context.Context, nodeID string) error
	Logger     hclog.Logger
}

// A Service admits, renews and evicts machines.
type Service struct {
	Config
	// rotating is held while new keys are made and stored, since a new CA is signed by the current one, and during an eviction.
	rotating sync.Mutex

	mu sync.Mutex
	// confirmed has the Trust.Version that each machine's agent last told this leader that it has.
	confirmed map[KeyID]uint64
}

// New returns the Service.
func New(config Config) *Service { return &Service{Config: config, confirmed: map[KeyID]uint64{}} }

func (s *Service) state() *store.Snapshot { return s.Server.Store().Snapshot() }

var errNotManaged = wire.BadRequest("This cluster has a hand-written configuration, and `muster cluster` changes only one that `muster cluster init` made: see docs/cluster-by-hand.md")

func (s *Service) trustIn(state *store.Snapshot) (*Trust, error) {
	if t := TrustIn(state); t != nil && s.Managed {
		return t, nil
	}
	return nil, errNotManaged
}

func (s *Service) confirm(key KeyID, version uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.confirmed[key] = version
}

func (s *Service) hasConfirmed(key KeyID, version uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.confirmed[key] >= version
}

// liveServers returns the servers that gossip finds alive, this one first.
func (s *Service) liveServers() []serf.Member {
	servers := []serf.Member{s.Pool.LocalMember()}
	for _, m := range s.Pool.Members() {
		if m.Status == serf.StatusAlive && m.Name != servers[0].Name && member.ProfileOf(m).Server {
			servers = append(servers, m)
		}
	}
	return servers
}

// rotate replaces the keys that are asked for, and any that an eviction has exposed.
func (s *Service) rotate(ctx context.Context, asked RotationRequest) error {
	s.rotating.Lock()
	defer s.rotating.Unlock()
	t := TrustIn(s.state())
	var r rotation
	if asked.Gossip || t.GossipKeyExposed {
		r.GossipKey = newGossipKey()
	}
	if asked.CA || t.CAExposed {
		next, err := newCA(&t.CA, time.Now())
		if err != nil {
			return err
		}
		r.CA = &next
		r.Replaces = t.CA.Root
	}
	if r.CA == nil && r.GossipKey == nil {
		return nil
	}
	s.Own.conns.verifyAll() // Raft would send the keys over any connection to an evicted server that is still open
	s.Logger.Info("rotating the cluster's keys", "ca", r.CA != nil, "gossip", r.GossipKey != nil)
	_, err := rotate.Run(ctx, s.Server, r)
	return err
}

// evict shuts a machine out. The leader's task then replaces the keys that it has.
func (s *Service) evict(ctx context.Context, m *Machine) error {
	s.rotating.Lock()
	defer s.rotating.Unlock()
	if m.Server {
		if err := s.RemovePeer(ctx, m.NodeID); err != nil {
			return err
		}
	}
	s.Logger.Warn("evicting a machine", "name", m.Name, "server", m.Server)
	_, err := evict.Run(ctx, s.Server, m.Key)
	return err
}
