package cluster

import (
	"context"
	"sync"
	"time"
)

const (
	clockTick = 250 * time.Millisecond
	// maxClockStep is the longest silence of the clock's own ticker that is not taken for a stall.
	maxClockStep = time.Second
)

// A clock stands still while the process does not run: when it is stopped, swapped out or starved.
type clock struct {
	mu      sync.Mutex
	last    time.Time
	stalled time.Duration
}

func (c *clock) at(now time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if gap := now.Sub(c.last); !c.last.IsZero() && gap > maxClockStep {
		c.stalled += gap - clockTick
	}
	if now.After(c.last) {
		c.last = now
	}
	return now.Add(-c.stalled)
}

func (c *clock) run(ctx context.Context) {
	ticker := time.NewTicker(clockTick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			c.at(time.Now())
		case <-ctx.Done():
			return
		}
	}
}

// Now returns the time for deadlines that others must meet, such as a heartbeat's. It leaves out the spells in
// which this server was stalled, and so could hear nobody. Compare it only with other results of Now.
func (s *Server) Now() time.Time { return s.clock.at(time.Now()) }
