package proxy

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"
)

// This file sends the commonest request, one in HTTP/1.1 whose body is in memory. net/http writes it and reads the response,
// in the request's own goroutine. http.Transport takes two more goroutines for that, and BenchmarkHTTPPair shows their cost.

// maxInformational is how many 1xx responses may come before the final one.
const maxInformational = 8

// An http1Conn is a connection to an instance.
type http1Conn struct {
	net.Conn
	pool      *http1Pool
	limited   io.LimitedReader // bounds a response's headers
	reader    *bufio.Reader
	writer    *bufio.Writer
	idleSince time.Time
	// toMuster says that the peer is a proxy of Muster's, which sends nothing but its responses and the connection's end.
	toMuster bool
}

// An http1Pool holds an instance's idle connections, the last used at the end.
type http1Pool struct {
	timeout time.Duration

	mu       sync.Mutex
	idle     []*http1Conn
	sweeping bool // a sweep is due
}

// take returns an idle connection on which nothing has come, not even its end. It returns nil if there is none.
// A repeatable request may get one that has ended.
func (p *http1Pool) take(repeatable bool) *http1Conn {
	for {
		p.mu.Lock()
		last := len(p.idle) - 1
		if last < 0 {
			p.mu.Unlock()
			return nil
		}
		c := p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
		p.mu.Unlock()
		if time.Since(c.idleSince) < p.timeout && (c.toMuster && repeatable || isSilent(socket(c.Conn))) {
			return c
		}
		c.drop()
	}
}

func (p *http1Pool) put(c *http1Conn) {
	c.idleSince = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == maxIdleConns {
		c.drop()
		return
	}
	p.idle = append(p.idle, c)
	p.sweepLater()
}

// sweepLater needs p.mu.
func (p *http1Pool) sweepLater() {
	if p.sweeping || len(p.idle) == 0 {
		return
	}
	p.sweeping = true
	time.AfterFunc(p.timeout, func() {
		p.closeOlder(p.timeout)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.sweeping = false
		p.sweepLater()
	})
}

func (p *http1Pool) closeOlder(age time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(c *http1Conn) bool {
		old := time.Since(c.idleSince) >= age
		if old {
			c.drop()
		}
		return old
	})
}

// hasSurplus reports whether more than the response has been read from the socket. The next request would take that for its own response.
// TLS holds records of its own, which only a read brings out. With its deadline past, that read leaves the socket alone.
func (c *http1Conn) hasSurplus() bool {
	if _, secured := c.Conn.(*tls.Conn); !secured || c.toMuster {
		return c.reader.Buffered() > 0
	}
	_ = c.SetReadDeadline(time.Unix(0, 1))
	_, err := c.reader.Peek(1)
	_ = c.SetReadDeadline(time.Time{})
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

// drop closes the socket, which unlike the end of TLS never waits for the peer.
func (c *http1Conn) drop() { _ = socket(c.Conn).Close() }

// roundTripHTTP1 is http.Transport's RoundTrip for such a request. If it is repeatable, it is sent again when a kept connection turns out to be closed.
func (i *instance) roundTripHTTP1(ctx context.Context, r *http.Request, repeatable bool) (*http.Response, error) {
	if c := i.http1.take(repeatable); c != nil {
		response, err := c.roundTrip(ctx, r)
		if answered := c.limited.N < maxResponseHeaders; err == nil || answered || !repeatable || ctx.Err() != nil {
			return response, err
		}
		if r.GetBody != nil {
			r.Body, _ = r.GetBody() // it is in memory
		}
	}
	conn, err := i.dial(ctx, alpnHTTP1)
	if err != nil {
		return nil, err
	}
	stream := direct(conn)
	c := &http1Conn{Conn: conn, pool: &i.http1, limited: io.LimitedReader{R: stream}, writer: bufio.NewWriter(stream)}
	c.reader = bufio.NewReader(&c.limited)
	if secured, ok := conn.(*tls.Conn); ok {
		c.toMuster = secured.ConnectionState().NegotiatedProtocol == statusProtocol
	}
	return c.roundTrip(ctx, r)
}

func (c *http1Conn) roundTrip(ctx context.Context, r *http.Request) (*http.Response, error) {
	c.limited.N = maxResponseHeaders
	keep := context.AfterFunc(ctx, c.drop)
	response, err := c.exchange(r)
	if err != nil {
		keep()
		c.drop()
		return nil, err
	}
	c.limited.N = math.MaxInt64
	reusable := !response.Close && response.StatusCode != http.StatusSwitchingProtocols
	response.Body = &http1Body{source: response.Body, conn: c, keep: keep, reusable: reusable, whole: response.Body == http.NoBody}
	return response, nil
}

func (c *http1Conn) exchange(r *http.Request) (*http.Response, error) {
	if err := cmp.Or(r.Write(c.writer), c.writer.Flush()); err != nil {
		return nil, err
	}
	for range maxInformational {
		response, err := http.ReadResponse(c.reader, r)
		if err != nil || response.StatusCode >= http.StatusOK || response.StatusCode == http.StatusSwitchingProtocols {
			return response, err
		}
	}
	return nil, errors.New("the service sent only informational responses")
}

// An http1Body gives its connection back to the pool if it has been read to its end.
type http1Body struct {
	source          io.Reader
	conn            *http1Conn
	keep            func() bool // false if the request's context has closed the connection
	reusable, whole bool
}

func (b *http1Body) Read(buffer []byte) (int, error) {
	n, err := b.source.Read(buffer)
	b.whole = b.whole || errors.Is(err, io.EOF)
	return n, err
}

// Close may be called only once.
func (b *http1Body) Close() error {
	if open := b.keep(); open && b.reusable && b.whole && !b.conn.hasSurplus() {
		b.conn.pool.put(b.conn)
	} else {
		b.conn.drop()
	}
	return nil
}
