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
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/mesh/chain"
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

// An inbound is a service, or one subset of it, for which the proxy takes the mesh's connections.
type inbound struct {
	credentials *credentials
	intentions  *intentions
	protocol    string
	local       func() *resolver

	maxConns, maxHeaderBytes    int
	requestTimeout, idleTimeout time.Duration
}

// inboundFor returns what a caller asks for by a server name, or nil. A proxy that has one service needs no name.
func (p *plan) inboundFor(serverName string) *inbound {
	if in := p.inbound[serverName]; in != nil || p.kind == api.ServiceKindTerminatingGateway && serverName != "" {
		return in
	}
	return p.inbound[""]
}

// handshake completes the TLS handshake of a connection that the proxy has accepted, or returns nil.
func (p *Proxy) handshake(ctx context.Context, raw net.Conn, config *tls.Config, way direction) *tls.Conn {
	began := time.Now()
	conn := tls.Server(newBatcher(raw), config)
	remove := p.handshakes.add(raw)
	err := conn.HandshakeContext(ctx)
	remove()
	if err == nil {
		return conn
	}
	if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) { // as a TCP check ends
		p.log.warn("refused a connection in its handshake", "peer", host(raw.RemoteAddr()), "error", err)
		p.record(&visit{direction: way, peer: raw.RemoteAddr().String(), began: began, step: stepAccept})
	}
	return nil
}

// serveInbound takes a connection from the mesh to the local service or, on a terminating gateway, to a linked one.
func (p *Proxy) serveInbound(raw net.Conn) {
	current := p.plan.Load()
	ctx, cancel := context.WithTimeout(p.alive, current.handshakeTimeout)
	defer cancel()
	conn := p.handshake(ctx, raw, current.meshTLS, inward)
	if conn == nil {
		return
	}
	state := conn.ConnectionState()
	in := current.inboundFor(state.ServerName)
	p.inbound.Add(1)
	defer p.inbound.Add(-1)
	open := in.intentions.connections.Add(1)
	defer in.intentions.connections.Add(-1)
	source, err := identify(state.PeerCertificates[0])
	v := visit{direction: inward, source: source.service, destination: in.intentions.service, peer: raw.RemoteAddr().String(), began: time.Now()}
	switch {
	case open > int64(in.maxConns):
		p.log.warn("refused a connection: the proxy has all that it may", "limit", in.maxConns,
			"fix", "raise MaxInboundConnections in the service's service-defaults")
		v.step = stepLimit
		p.record(&v)
		_ = full.send(conn)
	case err != nil:
		p.log.warn("refused a connection: its certificate names no service", "error", err)
		_ = undecided.send(conn)
	case chain.IsHTTP(in.protocol):
		if connected.send(conn) == nil {
			p.serveInboundHTTP(conn, in, source)
		}
	default:
		p.carryInbound(ctx, conn, in, source, &v)
		p.record(&v)
	}
}

// carryInbound passes a connection that intentions allow to the service, without looking at its bytes.
func (p *Proxy) carryInbound(ctx context.Context, conn *tls.Conn, in *inbound, source identity, v *visit) {
	untrack := in.intentions.openConns.add(conn, source)
	defer untrack()
	if status := p.authorize(ctx, in.intentions, conn, source); status != connected {
		v.step = stepDenied
		if status == undecided {
			v.step = stepIntentions
		}
		_ = status.send(conn)
		return
	}
	local, err := p.connect(in.local(), v)
	if err != nil {
		p.log.warn("cannot reach the local service", "service", in.intentions.service, "error", err)
		_ = unreachable.send(conn)
		return
	}
	defer local.release()
	if err := connected.send(conn); err == nil {
		pipe(conn, local.conn)
	}
}

func host(address net.Addr) string { return endpoint{address: address.String()}.host() }
