package cluster

import (
	"context"
	"errors"
	"fmt"

	"muster/internal/store"
)

// ErrLevel refuses a write that uses a feature which some agent does not know. Nothing was written.
var ErrLevel = errors.New("the cluster is not fully upgraded")

// Level returns the cluster's feature level, as far as this server has applied the log.
func (s *Server) Level() store.Level { return s.Store().Snapshot().Level }

// RaiseLevel raises the cluster's level permanently. The caller has made sure that every peer knows the new level.
func (s *Server) RaiseLevel(ctx context.Context, to store.Level) error {
	return store.RaiseLevel(ctx, s, to)
}

// SetFeatureCheck makes the server pass the features of each write and restore to check, whose error
// must wrap ErrLevel. A feature above the cluster's level is refused even if check accepts it.
func (s *Server) SetFeatureCheck(check func([]store.Feature) error) { s.featureCheck.Store(&check) }

// CheckFeatures returns the error with which a write or restore that uses these features is refused, or nil.
func (s *Server) CheckFeatures(features []store.Feature) error {
	if len(features) == 0 {
		return nil
	}
	if check := s.featureCheck.Load(); check != nil {
		if err := (*check)(features); err != nil {
			return err
		}
	}
	for _, f := range features {
		if level := s.Level(); f.Level > level {
			return fmt.Errorf("%w: %s needs feature level %d, and the cluster is at %d", ErrLevel, f.Name, f.Level, level)
		}
	}
	return nil
}
