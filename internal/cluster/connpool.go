package cluster

import (
	"context"
	"errors"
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
	// A connection to a frozen or unreachable server is closed after pingAfter of silence and a further pingTimeout.
	pingAfter   = 2 * time.Second
	pingTimeout = 3 * time.Second
	// rarePing stands for both after PingRarely. A ping costs a server about 40 µs, and a node has two connections.
	rarePing   = 10 * time.Second
	maxStreams = 1 << 18 // requests at once on one connection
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

// A connPool keeps the connections to the servers, so that a slow reader or writer delays no other request. Unlike
// http.Transport's pool it dials only once for many simultaneous requests, and never repeats a request by itself.
type connPool struct {
	transport atomic.Pointer[http.Transport] // for new connections

	mu     sync.Mutex
	shared map[connKey][]*pooledConn
}

type connKey struct {
	address    string
	dedicated  bool   // see Target.Dedicated
	generation string // see PortKeys.generation
}

type pooledConn struct {
	dialed chan struct{} // closed once ClientConn and err are set
	*http.ClientConn
	err    error
	unread atomic.Int64 // replies whose bodies are open

	users   atomic.Int64 // requests that have been given the connection and have not ended
	retired atomic.Bool  // it takes no new requests, and is closed after the last
}

func newConnPool(dial func(context.Context, string) (net.Conn, error)) *connPool {
	p := &connPool{shared: map[connKey][]*pooledConn{}}
	p.transport.Store(&http.Transport{
		Protocols: h2c(), DisableCompression: true, IdleConnTimeout: 2 * time.Minute, HTTP2: pinging(pingAfter, pingTimeout),
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) },
	})
	return p
}

func pinging(after, timeout time.Duration) *http.HTTP2Config {
	return &http.HTTP2Config{SendPingTimeout: after, PingTimeout: timeout, WriteByteTimeout: after + timeout}
}

// PingRarely is for an agent among thousands, whose pings would take a fifth of a server's core. From then on it
// takes 20 s, not 5 s, to notice a server that has gone silent. Requests under way keep their connections.
func (u *Upstream) PingRarely() { u.conns.pingRarely() }

func (p *connPool) pingRarely() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.transport.Load().HTTP2.SendPingTimeout == rarePing {
		return
	}
	transport := p.transport.Load().Clone()
	transport.HTTP2 = pinging(rarePing, rarePing)
	p.transport.Store(transport)
	for _, list := range p.shared { // an open connection's pings cannot be changed
		for _, c := range list {
			c.retire()
		}
	}
}

// retire keeps new requests off the connection. It needs the pool's mu.
func (c *pooledConn) retire() {
	c.users.Add(1)
	c.retired.Store(true)
	c.release()
}

// release ends one request's use of the connection.
func (c *pooledConn) release() {
	if c.users.Add(-1) == 0 && c.retired.Load() {
		go c.close()
	}
}

func (c *pooledConn) close() {
	<-c.dialed
	if c.err == nil {
		_ = c.Close()
	}
}

// roundTrip makes a request at its URL's host. sent is false if the request cannot have arrived.
func (p *connPool) roundTrip(request *http.Request, key connKey) (reply *http.Response, sent bool, err error) {
	// The server's window is 1 MiB for a whole connection, and one streamed body that it reads slowly would fill that.
	streams := request.Body != nil && request.Body != http.NoBody && request.ContentLength <= 0
	if streams && !key.dedicated {
		return p.roundTripAlone(request)
	}
	c := p.get(key)
	defer func() {
		if err != nil {
			c.release()
		}
	}()
	select {
	case <-c.dialed:
	case <-request.Context().Done():
		return nil, false, request.Context().Err()
	}
	if c.err != nil {
		return nil, false, c.err
	}
	reply, err = c.RoundTrip(request)
	// A rare ping may find the connection dead only after the node's deadline, so the next heartbeat takes a new one.
	if key.dedicated && errors.Is(err, context.DeadlineExceeded) {
		p.mu.Lock()
		c.retire()
		p.mu.Unlock()
	}
	if err == nil {
		c.unread.Add(1)
		reply.Body = &notifyingBody{ReadCloser: reply.Body, closed: func() {
			c.unread.Add(-1)
			c.release()
		}}
	}
	return reply, true, err
}

// roundTripAlone gives a request a connection of its own, which ends with the reply's body.
func (p *connPool) roundTripAlone(request *http.Request) (reply *http.Response, sent bool, err error) {
	c, err := p.dial(request.Context(), request.URL.Host)
	if err != nil {
		return nil, false, err
	}
	if reply, err = c.RoundTrip(request); err != nil {
		_ = c.Close()
		return nil, true, err
	}
	reply.Body = &notifyingBody{ReadCloser: reply.Body, closed: func() { _ = c.Close() }}
	return reply, true, nil
}

// A notifyingBody calls closed after its first Close.
type notifyingBody struct {
	io.ReadCloser
	once   sync.Once
	closed func()
}

func (b *notifyingBody) Close() error {
	defer b.once.Do(b.closed)
	return b.ReadCloser.Close()
}

func (p *connPool) dial(ctx context.Context, address string) (*http.ClientConn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return p.transport.Load().NewClientConn(ctx, "http", address)
}

func (c *pooledConn) broken() bool {
	select {
	case <-c.dialed:
		return c.err != nil || c.Err() != nil
	default:
		return false
	}
}

// get returns a shared connection with room, which may still be being dialled. The caller releases it.
func (p *connPool) get(key connKey) *pooledConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.shared[key] {
		if c.unread.Load() < maxUnread && !c.broken() && !c.retired.Load() {
			c.users.Add(1)
			return c
		}
	}
	for other, list := range p.shared {
		p.shared[other] = slices.DeleteFunc(list, (*pooledConn).broken)
		if len(p.shared[other]) == 0 {
			delete(p.shared, other)
		}
	}
	c := &pooledConn{dialed: make(chan struct{})}
	c.users.Add(1)
	p.shared[key] = append(p.shared[key], c)
	go func() {
		c.ClientConn, c.err = p.dial(context.Background(), key.address)
		close(c.dialed)
	}()
	return c
}

func (p *connPool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, list := range p.shared {
		for _, c := range list {
			c.close()
		}
	}
}
