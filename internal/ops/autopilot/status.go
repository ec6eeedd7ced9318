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
	statusPath    = "/v1/muster/node/raft"
	statusTimeout = 2 * time.Second
)

// A status is what a server says of itself when asked directly.
type status struct {
	ID            string
	Bootstrapping bool     `json:"Founding"` // it is about to start a cluster
	AliveServers  []string `json:"Sees"`     // the IDs of the servers that are alive in its gossip
	Peers         []cluster.Peer
	Leader        string      // its ID
	Level         store.Level // the highest feature level that it knows; 0 from Muster 0.1

	Term, LastTerm, LastIndex uint64
	LastContact               time.Duration
}

func (s status) hasState() bool { return s.Term > 0 || s.LastIndex > 0 }

func (m *Manager) status() status {
	// The bootstrapping flag is read first, because it is cleared only after the new cluster is stored.
	s := status{ID: m.Server.ID(), Level: store.MaxLevel, Bootstrapping: m.bootstrapping.Load(), AliveServers: ids(m.servers.alive())}
	raft := m.Server.Raft()
	_, leader := raft.LeaderWithID()
	s.Peers = m.Server.Peers()
	s.Leader = string(leader)
	s.LastContact = m.Server.LastContact()
	s.Term = raft.CurrentTerm()
	s.LastIndex = raft.LastIndex()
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

// fetchStatus returns the status of the server with that ID, or an error if another server is at that address.
func (m *Manager) fetchStatus(ctx context.Context, id, address string) (status, error) {
	if id == m.Server.ID() && address == m.Server.Addr() {
		return m.status(), nil
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	var s status
	_, err := m.Link.Call(ctx, link.Call{Method: http.MethodGet, Path: statusPath, Target: cluster.Target{Address: address}}, &s)
	if err == nil && s.ID != id {
		err = fmt.Errorf("the server at %s has the ID %s, not %s", address, s.ID, id)
	}
	return s, err
}

// fetchStatuses asks peers all at once, and returns the answers by ID.
func (m *Manager) fetchStatuses(ctx context.Context, peers []cluster.Peer) map[string]status {
	var mu sync.Mutex
	var group sync.WaitGroup
	answers := map[string]status{}
	for _, peer := range peers {
		if moved := m.locate(peer.ID); moved != "" {
			peer.Address = moved
		}
		group.Go(func() {
			if s, err := m.fetchStatus(ctx, peer.ID, peer.Address); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers[peer.ID] = s
			}
		})
	}
	group.Wait()
	return answers
}

// Answers asks a server's peers directly, and reports by ID which of them answer. It needs no token and no leader.
func (m *Manager) Answers(ctx context.Context, peers []cluster.Peer) map[string]bool {
	answers := map[string]bool{}
	for id := range m.fetchStatuses(ctx, peers) {
		answers[id] = true
	}
	return answers
}
