package cluster

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	dialTimeout = 2 * time.Second
	// A server that is frozen or cut off is given up after pingAfter of silence and pingTimeout more.
	pingAfter   = 2 * time.Second
	pingTimeout = 3 * time.Second
	maxStreams  = 1 << 18 // requests at once on one connection
)

// h2c is the protocol of the cluster port's HTTP: version 2, with any TLS beneath it.
func h2c() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

// conns keeps one connection to each server. Unlike http.Transport's pool it
// dials once for a crowd of requests, and never repeats a request by itself.
type conns struct {
	transport *http.Transport

	mu        sync.Mutex
	byAddress map[string]*conn
}

type conn struct {
	dialed chan struct{} // closed when the rest is set
	*http.ClientConn
	err error
}

func newConns(dial func(context.Context, string) (net.Conn, error)) *conns {
	return &conns{byAddress: map[string]*conn{}, transport: &http.Transport{
		Protocols: h2c(), DisableCompression: true, IdleConnTimeout: 2 * time.Minute,
		HTTP2:       &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout, WriteByteTimeout: pingAfter + pingTimeout},
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) },
	}}
}

func (c *conn) broken() bool {
	select {
	case <-c.dialed:
		return c.err != nil || c.Err() != nil
	default:
		return false
	}
}

func (cs *conns) get(ctx context.Context, address string) (*http.ClientConn, error) {
	cs.mu.Lock()
	c := cs.byAddress[address]
	if c == nil || c.broken() {
		for other, old := range cs.byAddress {
			if old.broken() {
				delete(cs.byAddress, other)
			}
		}
		c = &conn{dialed: make(chan struct{})}
		cs.byAddress[address] = c
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
			defer cancel()
			c.ClientConn, c.err = cs.transport.NewClientConn(ctx, "http", address)
			close(c.dialed)
		}()
	}
	cs.mu.Unlock()
	select {
	case <-c.dialed:
		return c.ClientConn, c.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (cs *conns) close() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, c := range cs.byAddress {
		if <-c.dialed; c.err == nil {
			_ = c.Close()
		}
	}
}

// ServeForwarded answers the HTTP requests on the cluster port until ctx ends.
func (s *Server) ServeForwarded(ctx context.Context, handler http.Handler) error {
	return s.serve(ctx, s.port.api, maxStreams, handler)
}

func (s *Server) serve(ctx context.Context, from *lane, streams int, handler http.Handler) error {
	server := &http.Server{
		Handler: handler, Protocols: h2c(), ReadHeaderTimeout: greetingTimeout,
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: streams, SendPingTimeout: time.Minute, WriteByteTimeout: time.Minute},
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    s.config.Logger.StandardLogger(nil),
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(from) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = server.Shutdown(grace)
	<-served
	return server.Close()
}
