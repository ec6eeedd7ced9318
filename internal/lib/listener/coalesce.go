package listener

import (
	"context"
	"net"
	"sync"
	"time"
)

// net/http sends a long reply in two writes: its buffer of 4 KiB, and then the rest.
// That wakes the client twice, and takes a quarter more time than one write does.
const buffered = 4 << 10

type gatheringListener struct{ net.Listener }

func (l gatheringListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		return &gatheringConn{thriftyConn: thriftyConn{Conn: tcp, opened: time.Now()}, tcp: tcp}, nil
	}
	return conn, err
}

// A gatheringConn can hold one write back, to send it with the next. Only the goroutine that serves it writes.
type gatheringConn struct {
	thriftyConn
	tcp   *net.TCPConn
	armed bool
	held  *[]byte
}

var heldBuffers = sync.Pool{New: func() any { return new(make([]byte, 0, buffered)) }}

// CloseWrite lets net/http end a connection without cutting off its last reply.
func (c *gatheringConn) CloseWrite() error { return c.tcp.CloseWrite() }

func (c *gatheringConn) Write(p []byte) (int, error) {
	c.replied.Store(true)
	switch {
	case c.armed && len(p) <= buffered:
		c.armed, c.held = false, heldBuffers.Get().(*[]byte)
		*c.held = append((*c.held)[:0], p...)
		return len(p), nil
	case c.held == nil:
		return c.tcp.Write(p)
	}
	held := c.held
	c.held = nil
	defer heldBuffers.Put(held)
	n, err := (&net.Buffers{*held, p}).WriteTo(c.tcp)
	return max(int(n)-len(*held), 0), err
}

type connKey struct{}

// CoalesceWrites calls write, which writes a body of that size to the reply of the request
// with ctx, and lets its start and its rest go out together.
func CoalesceWrites(ctx context.Context, size int, write func()) {
	var c *gatheringConn
	if size > 2*buffered {
		c, _ = ctx.Value(connKey{}).(*gatheringConn)
	}
	if c == nil {
		write()
		return
	}
	c.armed = true
	write()
	if c.armed = false; c.held != nil {
		_, _ = c.Write(nil) // the next write or read tells of a failure
	}
}
