package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// The limits on a caller.
const (
	defaultHeadersKB = 60
	headerTimeout    = 10 * time.Second // from a request's first byte to the end of its headers
	idleTimeout      = 5 * time.Minute  // between requests
	maxStreams       = 1000             // of one HTTP/2 connection
	maxRequests      = 20_000           // in flight through one proxy
	// drainGrace is how long a stopping proxy tells callers to close their connections, before it closes the idle ones.
	drainGrace = time.Second
)

// An httpConn is a connection whose requests the proxy looks at.
type httpConn struct {
	net.Conn
	set       *listenerSet
	direction direction // empty for requests that are not recorded
	source    string
	secure    bool // a caller outside the mesh speaks TLS
	// handle answers a request as a plan says. It returns false if the plan no longer has the connection's listener or service.
	handle func(*plan, *exchange) bool

	direct   io.ReadWriter
	framing  framing
	first    []byte    // read, and not yet passed on
	extended time.Time // when the deadline for writes was last moved
	closed   chan struct{}
	once     sync.Once
}

func (c *httpConn) Read(buffer []byte) (int, error) {
	if c.framing.err != nil {
		return 0, c.framing.err
	}
	if len(c.first) > 0 {
		n := copy(buffer, c.first)
		c.first = c.first[n:]
		return c.framing.scan(buffer[:n])
	}
	n, err := c.direct.Read(buffer)
	n, ambiguous := c.framing.scan(buffer[:n])
	return n, cmp.Or(ambiguous, err)
}

// Write gives up on a caller that has stopped reading. The deadline is moved at most once a second, which keeps it cheap.
func (c *httpConn) Write(data []byte) (int, error) {
	if now := time.Now(); now.Sub(c.extended) > time.Second {
		c.extended = now
		_ = c.Conn.SetWriteDeadline(now.Add(stallTimeout))
	}
	return c.direct.Write(data)
}

// SetWriteDeadline does nothing, since net/http would clear the deadline that Write has set.
func (*httpConn) SetWriteDeadline(time.Time) error { return nil }

// CloseWrite lets net/http end a refusal so that the caller can still read it.
func (c *httpConn) CloseWrite() error {
	closeWrite(c.Conn)
	return nil
}

func (c *httpConn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// An httpServer serves the connections that it is handed. It is its own listener.
type httpServer struct {
	http.Server
	conns   chan net.Conn
	stopped context.Context
	stop    context.CancelFunc
}

type handoff struct{ *httpServer }

func (l handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.stopped.Done():
		return nil, net.ErrClosed
	}
}

func (l handoff) Close() error {
	l.stop()
	return nil
}

func (handoff) Addr() net.Addr { return new(net.TCPAddr) }

type connKey struct{}

// server returns the set's server with that limit on headers.
func (p *Proxy) server(set *listenerSet, maxHeaderBytes int) *httpServer {
	set.mu.Lock()
	defer set.mu.Unlock()
	if s := set.servers[maxHeaderBytes]; s != nil {
		return s
	}
	s := &httpServer{conns: make(chan net.Conn), Server: http.Server{
		Handler: http.HandlerFunc(p.serveRequest), ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		ErrorLog: p.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	s.stopped, s.stop = context.WithCancel(p.alive)
	set.servers[maxHeaderBytes] = s
	go func() { _ = s.Serve(handoff{s}) }() // it ends with s.stopped
	context.AfterFunc(set.closing, func() { _ = s.Shutdown(p.alive) })
	return s
}

// serveHTTP serves a connection's requests, and returns once it is closed.
func (p *Proxy) serveHTTP(c *httpConn, maxHeaderBytes int) {
	c.closed = make(chan struct{})
	c.direct = direct(c.Conn)
	if !c.awaitFirstBytes() {
		return
	}
	s := p.server(c.set, maxHeaderBytes)
	select {
	case s.conns <- c:
		<-c.closed
	case <-s.stopped.Done():
	}
}

// awaitFirstBytes lets a caller in the mesh or on this machine open a connection long before it uses it. Others get headerTimeout.
func (c *httpConn) awaitFirstBytes() bool {
	limit := idleTimeout
	if c.direction != inward && c.direction != outbound {
		limit = headerTimeout
	}
	_ = c.SetReadDeadline(time.Now().Add(limit))
	stop := context.AfterFunc(c.set.closing, func() { _ = c.SetReadDeadline(time.Now()) })
	buffer := make([]byte, 512)
	n, _ := c.Conn.Read(buffer)
	c.first = buffer[:n]
	return stop() && n > 0
}

func (p *Proxy) serveRequest(w http.ResponseWriter, r *http.Request) {
	conn := r.Context().Value(connKey{}).(*httpConn)
	x := &exchange{proxy: p, plan: p.plan.Load(), conn: conn, w: w, r: r, ctx: r.Context()}
	x.visit = visit{direction: conn.direction, source: conn.source, peer: r.RemoteAddr, began: time.Now(), method: r.Method, protocol: r.Proto}
	defer p.record(&x.visit)
	open := p.requests.Add(1)
	defer p.requests.Add(-1)
	switch {
	case open > maxRequests:
		x.fail(stepLimit, fmt.Errorf("the proxy has the %d requests that it may", maxRequests))
	case !x.read():
	case !conn.handle(x.plan, x):
		x.closeAfter = true
		x.fail(stepListener, errors.New("the proxy no longer serves what this connection was opened for"))
	}
}
