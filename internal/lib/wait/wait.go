// Package wait has the ways in which a goroutine waits: for a time, for a signal, and between retries.
package wait

import (
	"context"
	"time"
)

// Sleep waits for d, and reports whether that passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Sooner returns the earlier of two times, of which a zero one means never.
func Sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
