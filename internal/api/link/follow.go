package link

import (
	"context"
	"time"

	"muster/internal/lib/wait"
)

// A Query is a blocking query to repeat. Its cursor C is whatever makes the next round
// wait for a change, which is mostly an index. The zero cursor asks for an answer at once.
type Query[C any] struct {
	// Fetch makes the query once, acts on the answer, and returns the cursor for the next round.
	Fetch func(ctx context.Context, after C) (C, error)
	// From is the cursor of the first round.
	From C
	// Failed, if set, hears of each error of Fetch. If it returns an error, Follow ends with that.
	Failed func(error) error
	// Retry gives the pauses after errors. If it is nil, the first error ends Follow.
	Retry *wait.Backoff
	// Gap is the pause after each answer, so that a busy topic costs a bounded amount.
	Gap time.Duration
}

// Follow repeats a blocking query until ctx ends, when it returns ctx's error. After an error it
// asks from the zero cursor, since the server that answers next may have a lower index.
// The query may go over a Link or to an agent's HTTP API.
func Follow[C any](ctx context.Context, q Query[C]) error {
	cursor := q.From
	for ctx.Err() == nil {
		next, err := q.Fetch(ctx, cursor)
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			if err := q.recover(ctx, err); err != nil {
				return err
			}
			cursor = *new(C)
			continue
		}
		cursor = next
		if q.Retry != nil {
			q.Retry.Reset()
		}
		if q.Gap > 0 {
			wait.Sleep(ctx, q.Gap)
		}
	}
	return ctx.Err()
}

// recover pauses after a failed round, or returns the error that ends the query.
func (q Query[C]) recover(ctx context.Context, cause error) error {
	if q.Failed != nil {
		if err := q.Failed(cause); err != nil {
			return err
		}
	}
	if q.Retry == nil {
		return cause
	}
	q.Retry.Sleep(ctx)
	return nil
}
