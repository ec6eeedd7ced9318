package cluster

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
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

// maxUnread is how many replies may be open on one connection before new requests take another. A reply that
// nobody reads holds up to 4 MiB of the connection's window of 1 GiB, and a full window would stop all the rest.
const maxUnread = 64

// conns keeps the connections to the servers, so that a slow reader or writer delays no other request. Unlike
// http.Transport's pool it dials once for a crowd of requests, and never repeats a request by itself.
type conns struct {
	transport *http.Transport

	mu     sync.Mutex
	shared map[connKey][]*conn
}

type connKey struct {
	address    string
	apart      bool   // see Target.Apart
	generation string // see PortKeys.generation
}

type conn struct {
	dialed chan struct{} // closed when the next two are set
	*http.ClientConn
	err    error
	unread atomic.Int64 // replies whose bodies are open
}

func newConns(dial func(context.Context, string) (net.Conn, error)) *conns {
	return &conns{shared: map[connKey][]*conn{}, transport: &http.Transport{
		Protocols: h2c(), DisableCompression: true, IdleConnTimeout: 2 * time.Minute,
		HTTP2:       &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout, WriteByteTimeout: pingAfter + pingTimeout},
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) },
	}}
}

// roundTrip makes a request at its URL's host. sent is false if it cannot have arrived.
func (cs *conns) roundTrip(request *http.Request, key connKey) (reply *http.Response, sent bool, err error) {
	// The server's window is 1 MiB for a whole connection, which one body that it is slow to read would fill.
	streams := request.Body != nil && request.Body != http.NoBody && request.ContentLength <= 0
	if streams && !key.apart {
		return cs.roundTripAlone(request)
	}
	c := cs.get(key)
	select {
	case <-c.dialed:
	case <-request.Context().Done():
		return nil, false, request.Context().Err()
	}
	if c.err != nil {
		return nil, false, c.err
	}
	if reply, err = c.RoundTrip(request); err == nil {
		c.unread.Add(1)
		reply.Body = &watchedBody{ReadCloser: reply.Body, closed: func() { c.unread.Add(-1) }}
	}
	return reply, true, err
}

// roundTripAlone gives a request a connection of its own, which ends with the reply's body.
func (cs *conns) roundTripAlone(request *http.Request) (reply *http.Response, sent bool, err error) {
	c, err := cs.dial(request.Context(), request.URL.Host)
	if err != nil {
		return nil, false, err
	}
	if reply, err = c.RoundTrip(request); err != nil {
		_ = c.Close()
		return nil, true, err
	}
	reply.Body = &watchedBody{ReadCloser: reply.Body, closed: func() { _ = c.Close() }}
	return reply, true, nil
}

// A watchedBody calls closed after its first Close.
type watchedBody struct {
	io.ReadCloser
	once   sync.Once
	closed func()
}

func (b *watchedBody) Close() error {
	defer b.once.Do(b.closed)
	return b.ReadCloser.Close()
}

func (cs *conns) dial(ctx context.Context, address string) (*http.ClientConn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return cs.transport.NewClientConn(ctx, "http", address)
}

func (c *conn) broken() bool {
	select {
	case <-c.dialed:
		return c.err != nil || c.Err() != nil
	default:
		return false
	}
}

// get returns a shared connection with room, which may still be being dialled.
func (cs *conns) get(key connKey) *conn {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, c := range cs.shared[key] {
		if c.unread.Load() < maxUnread && !c.broken() {
			return c
		}
	}
	for other, held := range cs.shared {
		cs.shared[other] = slices.DeleteFunc(held, (*conn).broken)
		if len(cs.shared[other]) == 0 {
			delete(cs.shared, other)
		}
	}
	c := &conn{dialed: make(chan struct{})}
	cs.shared[key] = append(cs.shared[key], c)
	go func() {
		c.ClientConn, c.err = cs.dial(context.Background(), key.address)
		close(c.dialed)
	}()
	return c
}

func (cs *conns) close() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, held := range cs.shared {
		for _, c := range held {
			<-c.dialed
			if c.err == nil {
				_ = c.Close()
			}
		}
	}
}

// ServeForwarded answers the HTTP requests on the cluster port until ctx ends.
func (s *Server) ServeForwarded(ctx context.Context, handler http.Handler) error {
	return s.serve(ctx, s.port.api, maxStreams, checkCallers(handler))
}

func (s *Server) serve(ctx context.Context, from *lane, streams int, handler http.Handler) error {
	server := &http.Server{
		Handler: handler, Protocols: h2c(), ReadHeaderTimeout: greetingTimeout,
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: streams, SendPingTimeout: time.Minute, WriteByteTimeout: time.Minute},
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: withCaller,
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
