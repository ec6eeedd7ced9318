package autopilot

import (
	"context"
	"fmt"

	"muster/internal/cluster"
	"muster/internal/store"
)

// LevelLeaderTask raises the cluster's feature level once every peer knows a higher one. It
// goes before all other duties, so that a new cluster is at its level from the first request.
func (k *Keeper) LevelLeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "raise the feature level", Prepare: k.raiseLevel, Run: func(ctx context.Context) (err error) {
		k.repeat(ctx, peersEvery, func() bool {
			err = k.raiseLevel(ctx)
			return err != nil || k.Server.Level() == store.MaxLevel
		})
		return err
	}}
}

func (k *Keeper) raiseLevel(ctx context.Context) error {
	k.changing.Lock() // no server is added between the question and the command
	defer k.changing.Unlock()
	peers, current := k.Server.Peers(), k.Server.Level()
	if current == store.MaxLevel {
		return nil
	}
	// Gossip spares the wait for a peer that is old or down.
	for _, peer := range peers {
		if s := k.roster.find(peer.ID); peer.ID != k.Server.ID() && (!s.alive() || s.Level <= current) {
			return nil
		}
	}
	level, answers := store.MaxLevel, k.poll(ctx, peers)
	for _, peer := range peers {
		level = min(level, answers[peer.ID].Level) // 0 if it did not answer
	}
	if level <= current {
		return nil
	}
	if err := k.Server.RaiseLevel(ctx, level); err != nil {
		return err
	}
	k.Logger.Info("every server knows a higher feature level, so the cluster is now at it", "level", level)
	return nil
}

// checkLevel refuses a server that could not read the cluster's log.
func (k *Keeper) checkLevel(answer status) error {
	if knows, level := max(answer.Level, store.Level1), k.Server.Level(); knows < level {
		return fmt.Errorf("it knows feature level %d, and the cluster is at %d: upgrade it", knows, level)
	}
	return nil
}
