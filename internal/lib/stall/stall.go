// Package stall notices when this process has not run, as after SIGSTOP or in a paused
// virtual machine, so that it does not blame other agents for the heartbeats that it missed itself.
package stall

import (
	"sync"
	"time"
)

const (
	tick = 200 * time.Millisecond
	// threshold is the shortest gap between ticks that counts as a stall.
	threshold = time.Second
	// maxRecovery bounds the extra time that other agents get after a stall to reach this one. After a shorter stall they get the stall's length.
	maxRecovery = 5 * time.Second
)

// A Clock measures the time in which this process was able to receive messages. The
// zero Clock notices no stall until Start. It is safe for concurrent use.
type Clock struct {
	mu        sync.Mutex
	last      time.Time // when the process was last seen running; zero unless started
	lost      time.Duration
	recovered time.Time // the end of the recovery from the latest stall
}

// Start makes the clock notice stalls until stop is called.
func (c *Clock) Start() (stop func()) {
	c.setLast(time.Now())
	done := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		ticker := time.NewTicker(tick)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				c.Lost()
			case <-done:
				c.setLast(time.Time{})
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		ticking.Wait()
	})
}

func (c *Clock) setLast(last time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = last
}

// observe runs in every method, because after a stall a caller's timer may fire before the tick. The caller holds c.mu.
func (c *Clock) observe() time.Time {
	now := time.Now()
	if c.last.IsZero() {
		return now
	}
	if gap := now.Sub(c.last); gap >= threshold {
		recovery := min(gap, maxRecovery)
		c.lost += gap + recovery
		c.recovered = now.Add(recovery)
	}
	c.last = now
	return now
}

// Lost returns the total length of the stalls so far, each with its recovery.
func (c *Clock) Lost() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observe()
	return c.lost
}

// Now returns the time less Lost, so a stall postpones every deadline that was
// computed from it. Compare it only with other results of Now.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.observe()
	return now.Add(-c.lost)
}

// Recovering reports whether a stall has ended so recently that other agents may not have reached this one yet.
func (c *Clock) Recovering() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.observe()
	return now.Before(c.recovered)
}
