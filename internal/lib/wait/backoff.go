package wait

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// A Backoff gives the pauses between retries. Each is twice the last, up to a limit.
// It is not safe for concurrent use.
type Backoff struct{ policy backoff.ExponentialBackOff }

// NewBackoff returns a Backoff whose pauses grow from first to longest. If the two are equal, the pause is constant.
func NewBackoff(first, longest time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2}}
}

// WithJitter makes each pause longer or shorter by up to half, so that
// agents which failed together do not retry together. It returns b.
func (b *Backoff) WithJitter() *Backoff {
	b.policy.RandomizationFactor = 0.5
	return b
}

// Next returns the pause after one more failure.
func (b *Backoff) Next() time.Duration { return b.policy.NextBackOff() }

// Sleep waits for the Next pause, and reports whether that passed before ctx ended.
func (b *Backoff) Sleep(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Reset starts again from the first pause. Call it after a success.
func (b *Backoff) Reset() { b.policy.Reset() }
