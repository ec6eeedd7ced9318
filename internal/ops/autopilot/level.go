package autopilot

import (
	"context"
	"fmt"

	"muster/internal/cluster"
	"muster/internal/store"
)

// LevelLeaderTask raises the cluster's feature level once every peer knows a higher level. It
// goes before all other leader tasks, so that a new cluster is at its level from the first request.
func (m *Manager) LevelLeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "raise the feature level", Prepare: m.raiseLevel, Run: func(ctx context.Context) (err error) {
		m.repeat(ctx, peersEvery, func() bool {
			err = m.raiseLevel(ctx)
			return err != nil || m.Server.Level() == store.MaxLevel
		})
		return err
	}}
}

func (m *Manager) raiseLevel(ctx context.Context) error {
	m.changing.Lock() // no server is added between asking the peers and running the command
	defer m.changing.Unlock()
	peers := m.Server.Peers()
	current := m.Server.Level()
	if current == store.MaxLevel {
		return nil
	}
	// Checking gossip first avoids waiting for the answer of a peer that is old or down.
	for _, peer := range peers {
		if s := m.servers.find(peer.ID); peer.ID != m.Server.ID() && (!s.alive() || s.Level <= current) {
			return nil
		}
	}
	level := store.MaxLevel
	answers := m.fetchStatuses(ctx, peers)
	for _, peer := range peers {
		level = min(level, answers[peer.ID].Level) // 0 if it did not answer
	}
	if level <= current {
		return nil
	}
	if err := m.Server.RaiseLevel(ctx, level); err != nil {
		return err
	}
	m.Logger.Info("every server knows a higher feature level, so the cluster is now at it", "level", level)
	return nil
}

// checkLevel refuses a server that could not read the cluster's log.
func (m *Manager) checkLevel(answer status) error {
	knows := max(answer.Level, store.Level1)
	if level := m.Server.Level(); knows < level {
		return fmt.Errorf("it knows feature level %d, and the cluster is at %d: upgrade it", knows, level)
	}
	return nil
}
