package cluster

import (
	"bytes"
	"context"
	"fmt"

	"github.com/hashicorp/raft"

	"muster/internal/store"
)

// Restore replaces the state of the whole cluster, and returns once the leader
// serves the new state. It takes a decoded state because Raft panics on a
// snapshot that the store rejects.
func (s *Server) Restore(ctx context.Context, state *store.Snapshot) error {
	if err := s.CheckFeatures(state.Features()); err != nil {
		return err
	}
	if err := s.install(state); err != nil {
		return err
	}
	ended := make(chan struct{})
	select {
	case s.leadership.restart <- ended:
		<-ended
	case <-s.stopped.Done():
	}
	if err := s.Await(ctx, Leased); err != nil {
		return fmt.Errorf("%w: %w", ErrUnsure, err)
	}
	return nil
}

func (s *Server) install(state *store.Snapshot) error {
	s.batcher.commits.Lock()
	defer s.batcher.commits.Unlock()
	if _, err := s.batcher.catchUp(); err != nil {
		return err
	}
	s.batcher.caughtUpTerm = 0 // a restore that fails may still take effect
	state.Advance(s.Store().Snapshot())
	var encoded bytes.Buffer
	if err := state.Encode(&encoded); err != nil {
		return err
	}
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Size: int64(encoded.Len())}
	if err := s.raft.Restore(meta, &encoded, 0); err != nil {
		return fmt.Errorf("restore: %w: %w", ErrUnsure, err)
	}
	return nil
}
