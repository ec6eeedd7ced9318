package listener

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"
)

const (
	handshakeTimeout = 5 * time.Second
	maxHandshakes    = 1024 // at once on one address; further connections are closed
)

// A secured listener yields TLS connections, and bounds their handshakes.
type secured struct {
	net.Listener
	settings func() *tls.Config
	slots    chan struct{}
	group    *sync.WaitGroup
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
		conn := tls.Server(plain, s.settings())
		s.group.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
			defer cancel()
			_ = conn.HandshakeContext(ctx) // net/http waits for the same handshake, and reports its failure
			<-s.slots
		})
		return conn, nil
	}
}
