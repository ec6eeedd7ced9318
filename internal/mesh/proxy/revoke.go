package proxy

import (
	"context"
	"crypto/tls"
	"maps"
	"strings"
	"sync"
)

// inboundConns are the open inbound connections, so that a change of the intentions can end those that it denies.
type inboundConns struct {
	mu   sync.Mutex
	open map[*tls.Conn]identity
}

// add tracks a connection. Call it before the connection is authorised, so that no change of the intentions falls between the two.
func (c *inboundConns) add(conn *tls.Conn, source identity) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[*tls.Conn]identity{}
	}
	c.open[conn] = source
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.open, conn)
	}
}

func (c *inboundConns) all() map[*tls.Conn]identity {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.open)
}

// endDenied resets the open connections that a new copy of the intentions denies. The agent is
// asked once for each such source, since it may know a later change, and it records the refusal.
func (p *Proxy) endDenied(ctx context.Context, copied *copiedIntentions) {
	statuses := map[identity]connStatus{}
	for conn, source := range p.inboundConns.all() {
		allowed, _ := copied.Decide(source.trustDomain, source.service)
		// The intentions of servers that have lost their data say nothing of a connection from before.
		if allowed || !strings.EqualFold(source.trustDomain, copied.TrustDomain) {
			continue
		}
		if _, asked := statuses[source]; !asked {
			statuses[source] = p.authorize(ctx, copied.service, conn, source)
		}
		if statuses[source] != connected {
			reset(conn)
		}
	}
}
