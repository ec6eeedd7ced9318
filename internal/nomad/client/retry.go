package client

import (
	"context"
	"time"

	"muster/internal/lib/wait"
)

// These bound the pause after a failure, which doubles each time.
const (
	firstPause = 100 * time.Millisecond
	lastPause  = 5 * time.Second
)

// retry calls try until it succeeds or ctx ends, and reports whether it succeeded. failed gets each error.
func retry(ctx context.Context, try func() error, failed func(error)) bool {
	backoff := wait.NewBackoff(firstPause, lastPause)
	for {
		err := try()
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		failed(err)
		if !backoff.Sleep(ctx) {
			return false
		}
	}
}

// wake wakes the one goroutine that receives from c, now or when it next looks. c has a buffer of one.
func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
