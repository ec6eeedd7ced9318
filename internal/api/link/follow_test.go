package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/lib/wait"
)

func TestFollowStartsOverAfterAnErrorAndBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outage, refused := errors.New("no leader"), errors.New("refused")
		outcomes := []error{nil, outage, outage, nil, outage, refused}
		var rounds []string
		began := time.Now()
		err := Follow(t.Context(), Query[uint64]{
			From: 7, Retry: wait.NewBackoff(time.Second, time.Minute), Gap: 10 * time.Second,
			Fetch: func(_ context.Context, after uint64) (uint64, error) {
				rounds = append(rounds, fmt.Sprint(after, " at ", time.Since(began)))
				return after + 1, outcomes[len(rounds)-1]
			},
			Failed: func(err error) error {
				if errors.Is(err, refused) {
					return err
				}
				return nil
			},
		})
		want := []string{"7 at 0s", "8 at 10s", "0 at 11s", "0 at 13s", "1 at 23s", "0 at 24s"}
		if !errors.Is(err, refused) || !slices.Equal(rounds, want) {
			t.Errorf("got %v after %q, want %q", err, rounds, want)
		}
	})
}

func TestFollowWithoutRetriesEndsAtTheFirstError(t *testing.T) {
	outage := errors.New("no leader")
	err := Follow(t.Context(), Query[uint64]{Fetch: func(context.Context, uint64) (uint64, error) { return 0, outage }})
	if !errors.Is(err, outage) {
		t.Errorf("got %v", err)
	}
}

func TestFollowDoesNotReportTheEndOfItsContextAsAFailure(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	err := Follow(ctx, Query[uint64]{
		Fetch: func(ctx context.Context, _ uint64) (uint64, error) {
			cancel()
			return 0, ctx.Err()
		},
		Failed: func(err error) error { return fmt.Errorf("reported: %s", err.Error()) },
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
