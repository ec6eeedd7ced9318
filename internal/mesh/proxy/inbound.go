package proxy

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
)

const (
	maxHandshakes  = 1024
	maxAuthorizing = 8 // questions to the agent at once; each holds one of the connections that it allows a client
)

// A handshakeQueue holds the connections whose TLS handshake has not ended. When it is full
// the oldest is closed, so that peers which stay silent cannot keep others out.
type handshakeQueue struct {
	mu      sync.Mutex
	waiting list.List
}

func (l *handshakeQueue) add(conn net.Conn) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting.Len() >= maxHandshakes {
		_ = l.waiting.Remove(l.waiting.Front()).(net.Conn).Close()
	}
	place := l.waiting.PushBack(conn)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiting.Remove(place)
	}
}

// serveInbound takes a connection from the mesh to the local service.
func (p *Proxy) serveInbound(raw net.Conn) {
	plan := p.plan.Load()
	ctx, cancel := context.WithTimeout(p.alive, plan.handshakeTimeout)
	defer cancel()
	conn := tls.Server(&batcher{Conn: raw}, plan.credentials.server)
	remove := p.handshakes.add(raw)
	err := conn.HandshakeContext(ctx)
	remove()
	if err != nil {
		if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) { // as a TCP check ends
			p.log.warn("refused a connection in its handshake", "peer", host(raw.RemoteAddr()), "error", err)
		}
		return
	}
	open := p.inbound.Add(1)
	defer p.inbound.Add(-1)
	if open > int64(plan.maxInbound) {
		p.log.warn("refused a connection: the proxy has all that it may", "limit", plan.maxInbound,
			"fix", "raise MaxInboundConnections in the service's service-defaults")
		_ = full.send(conn)
		return
	}
	source, err := identify(conn.ConnectionState().PeerCertificates[0])
	if err != nil {
		p.log.warn("refused a connection: its certificate names no service", "error", err)
		_ = undecided.send(conn)
		return
	}
	untrack := p.inboundConns.add(conn, source)
	defer untrack()
	status := p.authorize(ctx, plan.credentials.leaf.service, conn, source)
	if status != connected {
		_ = status.send(conn)
		return
	}
	local, err := plan.dialLocal(p.alive)
	if err != nil {
		p.log.warn("cannot reach the local service", "error", err)
		_ = unreachable.send(conn)
		return
	}
	closeLocal := p.closeOnAbort(local)
	defer closeLocal()
	if err := connected.send(conn); err != nil {
		return
	}
	pipe(conn, local)
}

func host(address net.Addr) string {
	name, _, _ := net.SplitHostPort(address.String())
	return name
}

func (p *plan) dialLocal(ctx context.Context) (net.Conn, error) {
	if p.local == (endpoint{}) {
		return nil, errors.New("the proxy's registration has no LocalServicePort")
	}
	return (&net.Dialer{Timeout: p.localTimeout}).DialContext(ctx, p.local.network, p.local.address)
}
