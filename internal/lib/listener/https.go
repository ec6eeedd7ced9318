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

// A secured listener yields TLS connections, and bounds their handshakes.
type secured struct {
	net.Listener
	settings func() *tls.Config
	slots    chan struct{} // one for each handshake
	closing  chan struct{} // one for each connection that lingers
	group    *sync.WaitGroup
}

func secure(l net.Listener, settings func() *tls.Config, limit int, group *sync.WaitGroup) secured {
	return secured{l, settings, make(chan struct{}, limit), make(chan struct{}, limit), group}
}

func (s secured) Accept() (net.Conn, error) {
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
		beneath := &lingering{Conn: plain, closing: s.closing}
		conn := tls.Server(beneath, s.settings())
		s.group.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
			defer cancel()
			// net/http waits for the same handshake, and reports its failure.
			if conn.HandshakeContext(ctx) == nil {
				beneath.admitted.Store(true)
			}
			<-s.slots
		})
		return conn, nil
	}
}

// A lingering connection stays open a moment after a failed handshake. In TLS 1.3
// a client writes before it learns that it was refused, and the reset from a
// closed socket would hide the alert that says why.
type lingering struct {
	net.Conn
	closing          chan struct{}
	admitted, closed atomic.Bool
}

func (l *lingering) Close() error {
	if l.admitted.Load() {
		return l.Conn.Close()
	}
	if l.closed.Swap(true) {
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
