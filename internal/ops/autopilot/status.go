package autopilot

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"muster/internal/api/link"
	"muster/internal/cluster"
	"muster/internal/store"
)

const (
	statusPath = "/v1/muster/node/raft"
	askTimeout = 2 * time.Second
)

// A status is what a server says of itself when asked directly.
type status struct {
	ID       string
	Founding bool     // it is about to start a cluster
	Sees     []string // the IDs of the servers that are alive in its gossip
	Peers    []cluster.Peer
	Leader   string      // its ID
	Level    store.Level // the highest feature level that it knows; 0 from Muster 0.1

	Term, LastTerm, LastIndex uint64
	LastContact               time.Duration
}

func (s status) hasState() bool { return s.Term > 0 || s.LastIndex > 0 }

func (k *Keeper) status() status {
	// Founding is read first: it is cleared only after the new cluster is stored.
	s := status{ID: k.Server.ID(), Level: store.MaxLevel, Founding: k.founding.Load(), Sees: ids(k.roster.alive())}
	raft := k.Server.Raft()
	_, leader := raft.LeaderWithID()
	s.Peers, s.Leader, s.LastContact = k.Server.Peers(), string(leader), k.Server.LastContact()
	s.Term, s.LastIndex = raft.CurrentTerm(), raft.LastIndex()
	s.LastTerm, _ = strconv.ParseUint(raft.Stats()["last_log_term"], 10, 64)
	return s
}

func ids(servers []server) []string {
	list := make([]string, len(servers))
	for i, s := range servers {
		list[i] = s.NodeID
	}
	return list
}

// ask returns the status of the server with that ID, if it is the one at that address.
func (k *Keeper) ask(ctx context.Context, id, address string) (status, error) {
	if id == k.Server.ID() && address == k.Server.Addr() {
		return k.status(), nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var s status
	_, err := k.Link.Call(ctx, link.Call{Method: http.MethodGet, Path: statusPath, Target: cluster.Target{Address: address}}, &s)
	if err == nil && s.ID != id {
		err = fmt.Errorf("the server at %s has the ID %s, not %s", address, s.ID, id)
	}
	return s, err
}

// poll asks peers all at once, and returns the answers by ID.
func (k *Keeper) poll(ctx context.Context, peers []cluster.Peer) map[string]status {
	var mu sync.Mutex
	var group sync.WaitGroup
	answers := map[string]status{}
	for _, peer := range peers {
		if moved := k.locate(peer.ID); moved != "" {
			peer.Address = moved
		}
		group.Go(func() {
			if s, err := k.ask(ctx, peer.ID, peer.Address); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers[peer.ID] = s
			}
		})
	}
	group.Wait()
	return answers
}

// Answers asks a server's peers directly, and reports by ID which of them answer. It takes no token and no leader.
func (k *Keeper) Answers(ctx context.Context, peers []cluster.Peer) map[string]bool {
	answers := map[string]bool{}
	for id := range k.poll(ctx, peers) {
		answers[id] = true
	}
	return answers
}
