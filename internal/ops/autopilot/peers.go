package autopilot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/serf/serf"

	"muster/internal/api/wire"
	"muster/internal/cluster"
)

const (
	peersEvery = 500 * time.Millisecond // a round costs nothing while gossip and Raft agree
	// excludeFor is how long a server that was removed while alive stays out, unless it restarts.
	excludeFor = time.Minute
)

// A removal records that a live server was removed from Raft.
type removal struct {
	at           time.Time
	secretDigest string // the server's SecretDigest, which is new at each start
}

func findPeer(peers []cluster.Peer, test func(cluster.Peer) bool) (cluster.Peer, bool) {
	if i := slices.IndexFunc(peers, test); i >= 0 {
		return peers[i], true
	}
	return cluster.Peer{}, false
}

func withID(id string) func(cluster.Peer) bool {
	return func(p cluster.Peer) bool { return p.ID == id }
}

func withAddress(address string) func(cluster.Peer) bool {
	return func(p cluster.Peer) bool { return p.Address == address }
}

func voters(peers []cluster.Peer) []cluster.Peer {
	return slices.DeleteFunc(slices.Clone(peers), func(p cluster.Peer) bool { return !p.Voter })
}

// reconcilePeers adds the servers that are alive and removes those that left. The autopilot library promotes servers, and removes dead ones.
func (m *Manager) reconcilePeers(ctx context.Context) error {
	throttle := logThrottle{}
	report := func(message, name string, err error) {
		if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrNotLeader) {
			throttle.once(name+err.Error(), func() { m.Logger.Warn(message, "server", name, "reason", err) })
		}
	}
	names := map[string]string{} // by ID, the names of the peers that gossip has known in this term
	m.repeat(ctx, peersEvery, func() bool {
		for _, s := range m.servers.alive() {
			report("server not added to Raft", s.Name, m.addPeer(ctx, s))
		}
		known := map[string]string{}
		for _, peer := range m.Server.Peers() {
			s := m.servers.find(peer.ID)
			pruned := s.Name == "" && names[peer.ID] != ""
			known[peer.ID] = s.Name
			if pruned {
				known[peer.ID] = names[peer.ID]
			}
			if peer.ID != m.Server.ID() && (pruned || s.Status == serf.StatusLeft) {
				report("departed server not removed from Raft", known[peer.ID], m.removeAndExclude(ctx, peer, "it left"))
			}
		}
		names = known
		return false
	})
	return nil
}

// addPeer makes sure that a live server is a peer, at its present address.
func (m *Manager) addPeer(ctx context.Context, s server) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	peers := m.Server.Peers()
	peer, known := findPeer(peers, withID(s.NodeID))
	if known && peer.Address == s.Address && s.Level >= m.Server.Level() {
		return nil
	}
	if out := m.removed[s.NodeID]; out.secretDigest == s.SecretDigest && time.Since(out.at) < excludeFor {
		return nil
	}
	if m.MayBePeer != nil && !m.MayBePeer(s.NodeID) {
		return errors.New("no machine has joined as a server with its node ID")
	}
	answer, err := m.fetchStatus(ctx, s.NodeID, s.Address)
	if err != nil {
		return err
	}
	if err := m.checkLevel(answer); err != nil {
		return errors.Join(err, m.remove(ctx, cluster.Peer{ID: s.NodeID}, "it is below the cluster's feature level"))
	}
	if known && peer.Address == s.Address {
		return nil // the server was upgraded, and gossip does not show that yet
	}
	if known {
		if _, err := m.fetchStatus(ctx, peer.ID, peer.Address); err == nil && s.Address != m.Server.Addr() && m.locate(peer.ID) == "" {
			return fmt.Errorf("the server at %s has the same node ID", peer.Address)
		}
	} else if isOfOtherCluster(answer, peers) {
		return errors.New("it has a cluster of its own: to add it, stop it, empty its data_dir and start it without bootstrap")
	}
	if old, taken := findPeer(peers, withAddress(s.Address)); taken {
		if err := m.remove(ctx, old, "another server has its address"); err != nil {
			return err
		}
	}
	m.Logger.Info("adding a server to Raft", "server", s.Name, "id", s.NodeID, "address", s.Address, "voter", peer.Voter)
	return m.Server.PutPeer(ctx, cluster.Peer{ID: s.NodeID, Address: s.Address, Voter: peer.Voter})
}

// isOfOtherCluster reports whether a server's log may be another cluster's. Raft takes
// entries with the same index and term to be equal, so it would merge the two.
func isOfOtherCluster(s status, ours []cluster.Peer) bool {
	isOurs := func(id string) bool { return slices.ContainsFunc(ours, withID(id)) }
	if s.Leader != "" {
		return !isOurs(s.Leader)
	}
	return len(s.Peers) > 0 && !slices.ContainsFunc(s.Peers, func(p cluster.Peer) bool { return isOurs(p.ID) })
}

// removeAndExclude removes a peer, and keeps it from being added again at once.
func (m *Manager) removeAndExclude(ctx context.Context, peer cluster.Peer, why string) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	if err := m.remove(ctx, peer, why); err != nil {
		return err
	}
	for id, out := range m.removed {
		if time.Since(out.at) > excludeFor {
			delete(m.removed, id)
		}
	}
	if s := m.servers.find(peer.ID); s.alive() {
		m.removed[peer.ID] = removal{time.Now(), s.SecretDigest}
	}
	return nil
}

// remove takes a peer out unless the other voters would have no quorum. The caller holds k.changing.
func (m *Manager) remove(ctx context.Context, peer cluster.Peer, why string) error {
	peers := m.Server.Peers()
	peer, found := findPeer(peers, withID(peer.ID))
	if !found {
		return nil
	}
	if rest := slices.DeleteFunc(voters(peers), withID(peer.ID)); len(rest) == 0 {
		return wire.Conflict("Server %s is the only voter, and cannot be removed", peer.ID)
	} else if peer.Voter {
		if answering := len(m.fetchStatuses(ctx, rest)); answering <= len(rest)/2 {
			return wire.Conflict("Removing server %s would cost the quorum: %d of the other %d voters answer", peer.ID, answering, len(rest))
		}
	}
	m.Logger.Info("removing a server from Raft", "id", peer.ID, "address", peer.Address, "reason", why)
	return m.Server.RemovePeer(ctx, peer.ID)
}
