package proxy

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"muster/internal/lib/proxyconf"
)

const defaultMaxPending = 1024

// limits are a target's proxyconf.Limits with their defaults. A count of zero is no limit, and zero passive settings eject nothing.
type limits struct {
	connections, pending, concurrent int64
	passive                          passiveSettings
}

func newLimits(l proxyconf.Limits) limits {
	return limits{int64(l.MaxConnections), int64(cmp.Or(l.MaxPendingRequests, defaultMaxPending)), int64(l.MaxConcurrentRequests), newPassiveSettings(l.PassiveHealthCheck)}
}

// A gate holds a target to its limits.
type gate struct {
	limits
	slots             *semaphore.Weighted // one for each connection in use; nil without a limit
	waiting, requests atomic.Int64
}

func (g *gate) open(l limits) {
	g.limits = l
	if l.connections > 0 {
		g.slots = semaphore.NewWeighted(l.connections)
	}
}

// enterConnection refuses a TCP connection that is over the limit. Call leaveConnection if it returns nil.
func (g *gate) enterConnection() error {
	if g.slots != nil && !g.slots.TryAcquire(1) {
		return fmt.Errorf("it has the %d connections that MaxConnections allows", g.connections)
	}
	return nil
}

func (g *gate) leaveConnection() {
	if g.slots != nil {
		g.slots.Release(1)
	}
}

// enterRequest admits a request. One in HTTP/1.1 takes a connection, and may wait for that. Call leaveRequest if it returns nil.
func (g *gate) enterRequest(ctx context.Context, http2 bool) error {
	if !http2 && g.enterConnection() != nil {
		if err := g.awaitConnection(ctx); err != nil {
			return err
		}
	}
	if open := g.requests.Add(1); g.concurrent > 0 && open > g.concurrent {
		g.leaveRequest(http2)
		return fmt.Errorf("it has the %d requests that MaxConcurrentRequests allows", g.concurrent)
	}
	return nil
}

func (g *gate) awaitConnection(ctx context.Context) error {
	waiting := g.waiting.Add(1)
	defer g.waiting.Add(-1)
	if waiting > g.pending {
		return fmt.Errorf("it has the %d connections that MaxConnections allows, and the %d waiting requests that MaxPendingRequests does", g.connections, g.pending)
	}
	return g.slots.Acquire(ctx, 1)
}

func (g *gate) leaveRequest(http2 bool) {
	g.requests.Add(-1)
	if !http2 {
		g.leaveConnection()
	}
}
