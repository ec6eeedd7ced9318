package cluster

import (
	"context"
	"time"

	"muster/internal/store"
)

// Repeat is the loop of a LeaderTask that follows the state. It calls step now, after
// each change to one of topics, and at the time that step last returned, unless
// that was zero. It ends with ctx, or with step's first error.
func (s *Server) Repeat(ctx context.Context, step func(*store.Snapshot) (again time.Time, err error), topics ...store.Topic) error {
	for ctx.Err() == nil {
		state := s.Store().Snapshot()
		again, err := step(state)
		if err != nil {
			return err
		}
		waiting := ctx
		cancel := func() {}
		if !again.IsZero() {
			waiting, cancel = context.WithDeadline(ctx, again)
		}
		_ = s.Store().Wait(waiting, state, topics...) // a change and the deadline both call for another step
		cancel()
	}
	return nil
}
