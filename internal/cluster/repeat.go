package cluster

import (
	"context"
	"time"

	"muster/internal/store"
)

// Repeat is the loop of a Duty that follows the state. It calls step now, after
// each change to one of topics, and at the time that step last returned, unless
// that was zero. It ends with ctx, or with step's first error.
func (s *Server) Repeat(ctx context.Context, step func(*store.Snapshot) (again time.Time, err error), topics ...store.Topic) error {
	for ctx.Err() == nil {
		state := s.Store().Snapshot()
		again, err := step(state)
		if err != nil {
			return err
		}
		wait, cancel := ctx, func() {}
		if !again.IsZero() {
			wait, cancel = context.WithDeadline(ctx, again)
		}
		_ = s.Store().Wait(wait, state, topics...) // either way, it is time to look again
		cancel()
	}
	return nil
}

// Sooner returns the earlier of two times, of which a zero one means never.
func Sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
