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
	peersEvery = 500 * time.Millisecond // costs nothing while gossip and Raft agree
	// keepOut is how long a server that was removed while alive stays out, unless it restarts.
	keepOut = time.Minute
)

type removal struct {
	at  time.Time
	run string // the server's SecretDigest, which is new at each start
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

// keepPeers adds the servers that are alive and removes those that left. Autopilot promotes, and removes the dead.
func (k *Keeper) keepPeers(ctx context.Context) error {
	said := reminder{}
	report := func(message, name string, err error) {
		if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrNotLeader) && said.due(name+err.Error()) {
			k.Logger.Warn(message, "server", name, "reason", err)
		}
	}
	names := map[string]string{} // of the peers that gossip has known in this term
	k.repeat(ctx, peersEvery, func() bool {
		for _, s := range k.roster.alive() {
			report("server not added to Raft", s.Name, k.admit(ctx, s))
		}
		known := map[string]string{}
		for _, peer := range k.Server.Peers() {
			s := k.roster.find(peer.ID)
			pruned := s.Name == "" && names[peer.ID] != ""
			if known[peer.ID] = s.Name; pruned {
				known[peer.ID] = names[peer.ID]
			}
			if peer.ID != k.Server.ID() && (pruned || s.Status == serf.StatusLeft) {
				report("departed server not removed from Raft", known[peer.ID], k.dismiss(ctx, peer, "it left"))
			}
		}
		names = known
		return false
	})
	return nil
}

// admit makes sure that a live server is a peer, at its present address.
func (k *Keeper) admit(ctx context.Context, s server) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	peers := k.Server.Peers()
	peer, known := findPeer(peers, withID(s.NodeID))
	if known && peer.Address == s.Address && s.Level >= k.Server.Level() {
		return nil
	}
	if out := k.removed[s.NodeID]; out.run == s.SecretDigest && time.Since(out.at) < keepOut {
		return nil
	}
	answer, err := k.ask(ctx, s.NodeID, s.Address)
	if err != nil {
		return err
	}
	if err := k.checkLevel(answer); err != nil {
		return errors.Join(err, k.remove(ctx, cluster.Peer{ID: s.NodeID}, "it is below the cluster's feature level"))
	}
	if known && peer.Address == s.Address {
		return nil // gossip has yet to hear of its upgrade
	}
	if known {
		if _, err := k.ask(ctx, peer.ID, peer.Address); err == nil && s.Address != k.Server.Addr() && k.locate(peer.ID) == "" {
			return fmt.Errorf("the server at %s has the same node ID", peer.Address)
		}
	} else if foreign(answer, peers) {
		return errors.New("it has a cluster of its own: to add it, stop it, empty its data_dir and start it without bootstrap")
	}
	if old, taken := findPeer(peers, withAddress(s.Address)); taken {
		if err := k.remove(ctx, old, "another server has its address"); err != nil {
			return err
		}
	}
	k.Logger.Info("adding a server to Raft", "server", s.Name, "id", s.NodeID, "address", s.Address, "voter", peer.Voter)
	return k.Server.PutPeer(ctx, cluster.Peer{ID: s.NodeID, Address: s.Address, Voter: peer.Voter})
}

// foreign reports whether a server's log may be another cluster's. Raft takes
// entries with the same index and term to be equal, so it would merge the two.
func foreign(s status, ours []cluster.Peer) bool {
	isOurs := func(id string) bool { return slices.ContainsFunc(ours, withID(id)) }
	if s.Leader != "" {
		return !isOurs(s.Leader)
	}
	return len(s.Peers) > 0 && !slices.ContainsFunc(s.Peers, func(p cluster.Peer) bool { return isOurs(p.ID) })
}

// dismiss removes a peer, and keeps it from being added again at once.
func (k *Keeper) dismiss(ctx context.Context, peer cluster.Peer, why string) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	if err := k.remove(ctx, peer, why); err != nil {
		return err
	}
	for id, out := range k.removed {
		if time.Since(out.at) > keepOut {
			delete(k.removed, id)
		}
	}
	if s := k.roster.find(peer.ID); s.alive() {
		k.removed[peer.ID] = removal{time.Now(), s.SecretDigest}
	}
	return nil
}

// remove takes a peer out unless the other voters would have no quorum. The caller holds k.changing.
func (k *Keeper) remove(ctx context.Context, peer cluster.Peer, why string) error {
	peers := k.Server.Peers()
	peer, found := findPeer(peers, withID(peer.ID))
	if !found {
		return nil
	}
	if rest := slices.DeleteFunc(voters(peers), withID(peer.ID)); len(rest) == 0 {
		return wire.Conflict("Server %s is the only voter, and cannot be removed", peer.ID)
	} else if peer.Voter {
		if answering := len(k.poll(ctx, rest)); answering <= len(rest)/2 {
			return wire.Conflict("Removing server %s would cost the quorum: %d of the other %d voters answer", peer.ID, answering, len(rest))
		}
	}
	k.Logger.Info("removing a server from Raft", "id", peer.ID, "address", peer.Address, "reason", why)
	return k.Server.RemovePeer(ctx, peer.ID)
}
