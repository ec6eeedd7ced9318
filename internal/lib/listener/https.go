package listener

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	handshakeTimeout = 5 * time.Second
	maxHandshakes    = 1024 // at once on one address; further connections are closed
	linger           = 500 * time.Millisecond
)

// A tlsListener yields TLS connections, and bounds their handshakes.
type tlsListener struct {
	net.Listener
	settings func() *tls.Config
	slots    chan struct{} // one for each handshake
	closing  chan struct{} // one for each connection that lingers
	group    *sync.WaitGroup
}

func newTLSListener(l net.Listener, settings func() *tls.Config, limit int, group *sync.WaitGroup) tlsListener {
	return tlsListener{l, settings, make(chan struct{}, limit), make(chan struct{}, limit), group}
}

func (s tlsListener) Accept() (net.Conn, error) {
	for {
		plain, err := s.Listener.Accept()
		if err != nil {
			return nil, err
		}
		select {
		case s.slots <- struct{}{}:
		default:
			_ = plain.Close()
			continue
		}
		beneath := &lingeringConn{Conn: plain, closing: s.closing}
		conn := tls.Server(beneath, s.settings())
		s.group.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
			defer cancel()
			// net/http waits for the same handshake, and reports its failure.
			if err := conn.HandshakeContext(ctx); err == nil {
				beneath.established.Store(true)
			}
			<-s.slots
		})
		return conn, nil
	}
}

// A lingeringConn stays open a moment after a failed handshake. In TLS 1.3
// a client writes before it learns that it was refused, and the reset from a
// closed socket would hide the alert that says why.
type lingeringConn struct {
	net.Conn
	closing             chan struct{}
	established, closed atomic.Bool
}

func (l *lingeringConn) Close() error {
	if l.established.Load() {
		return l.Conn.Close()
	}
	wasClosed := l.closed.Swap(true)
	if wasClosed {
		return net.ErrClosed
	}
	select {
	case l.closing <- struct{}{}:
	default:
		return l.Conn.Close()
	}
	time.AfterFunc(linger, func() {
		_ = l.Conn.Close()
		<-l.closing
	})
	return l.SetDeadline(time.Now())
}
