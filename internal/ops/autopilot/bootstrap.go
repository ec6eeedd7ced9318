package autopilot

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"muster/internal/cluster"
)

// Bootstrap carries out bootstrap_expect. It returns once this server is part of a cluster, or ctx ends.
//
// Only the server with the lowest ID writes the first Raft configuration. It does so once every live server
// has told it that it has no Raft state, sees the same servers, and is not bootstrapping a cluster itself.
// Two servers that both bootstrapped would have to share a server, which would have told the later about the earlier.
func (m *Manager) Bootstrap(ctx context.Context) {
	if m.Expect < 2 {
		return
	}
	throttle := logThrottle{}
	m.repeat(ctx, retryEvery, func() bool {
		if len(m.Server.Peers()) > 0 {
			return true
		}
		err := m.tryBootstrap(ctx)
		if err != nil && ctx.Err() == nil {
			throttle.once(err.Error(), func() {
				m.Logger.Info("waiting to form a cluster", "bootstrap_expect", m.Expect, "reason", err)
			})
		}
		return err == nil
	})
}

func (m *Manager) tryBootstrap(ctx context.Context) error {
	if first, _ := initialVoters(m.servers.alive(), m.Expect); len(first) > 0 && first[0].ID == m.Server.ID() {
		m.bootstrapping.Store(true)
		defer m.bootstrapping.Store(false)
	}
	alive := m.servers.alive() // read again, to include any server that asked before the flag was set
	voters, unready := initialVoters(alive, m.Expect)
	for _, s := range alive {
		if s.NodeID == m.Server.ID() {
			continue
		}
		answer, err := m.fetchStatus(ctx, s.NodeID, s.Address)
		switch {
		case err != nil:
			unready = cmp.Or(unready, fmt.Errorf("server %q does not answer: %w", s.Name, err))
		case answer.hasState():
			return fmt.Errorf("server %q is already part of a cluster, whose leader will add this one", s.Name)
		case unready != nil:
		case answer.Bootstrapping:
			unready = fmt.Errorf("server %q is forming it", s.Name)
		case !slices.Equal(answer.AliveServers, ids(alive)):
			unready = fmt.Errorf("server %q does not yet see the same servers", s.Name)
		}
	}
	if unready != nil {
		return unready
	}
	if voters[0].ID != m.Server.ID() || !m.bootstrapping.Load() {
		return fmt.Errorf("server %q is to form it", m.servers.find(voters[0].ID).Name)
	}
	m.Logger.Info("found the expected servers; forming a cluster", "servers", len(voters))
	return m.Server.Bootstrap(voters)
}

// initialVoters returns the voters of a new cluster in order of ID, or why there can be none yet.
func initialVoters(alive []server, expect int) ([]cluster.Peer, error) {
	var voters []cluster.Peer
	var names []string
	for i, s := range alive {
		switch {
		case i > 0 && alive[i-1].NodeID == s.NodeID:
			return nil, fmt.Errorf("servers %q and %q have the same node ID", alive[i-1].Name, s.Name)
		case s.Expect == expect:
			voters = append(voters, cluster.Peer{ID: s.NodeID, Address: s.Address, Voter: true})
			names = append(names, s.Name)
		case s.Expect != 0:
			return nil, fmt.Errorf("server %q has bootstrap_expect = %d: give all servers the same number", s.Name, s.Expect)
		}
	}
	if len(voters) < expect {
		return nil, fmt.Errorf("%d of %d servers have joined: %v", len(voters), expect, names)
	}
	return voters, nil
}
