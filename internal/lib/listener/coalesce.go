package listener

import (
	"context"
	"net"
	"sync"
)

// httpBufferSize is the size of net/http's write buffer.
const httpBufferSize = 4 << 10

// A coalescingConn can hold one write back, to send it with the next. Only the goroutine that serves the connection writes.
//
// net/http sends a long reply in two writes: its full buffer, and then the rest. That takes two system calls, and
// wakes the client twice. TestNetHTTPSendsALongReplyInTwoWrites checks this, and BenchmarkLongReply measures the gain.
type coalescingConn struct {
	net.Conn
	holdNext bool    // the next write that fits the buffer is to be held back
	held     *[]byte // that write, until the one after it
}

var heldBuffers = sync.Pool{New: func() any { return new(make([]byte, 0, httpBufferSize)) }}

func (c *coalescingConn) Write(p []byte) (int, error) {
	switch {
	case c.holdNext && len(p) <= httpBufferSize:
		c.holdNext = false
		c.held = heldBuffers.Get().(*[]byte)
		*c.held = append((*c.held)[:0], p...)
		return len(p), nil
	case c.held == nil:
		return c.Conn.Write(p)
	}
	held := c.held
	c.held = nil
	defer heldBuffers.Put(held)
	n, err := (&net.Buffers{*held, p}).WriteTo(c.Conn)
	return max(int(n)-len(*held), 0), err
}

// connKey is the context key of a request's connection.
type connKey struct{}

// CoalesceWrites calls write, which writes a body of the given size in reply to the request
// that ctx belongs to, and sends the start and the rest of that reply in one system call.
func CoalesceWrites(ctx context.Context, size int, write func()) {
	var conn *tunedConn
	if size > 2*httpBufferSize {
		conn, _ = ctx.Value(connKey{}).(*tunedConn)
	}
	if conn == nil {
		write()
		return
	}
	c := conn.coalescing
	c.holdNext = true
	write()
	c.holdNext = false
	if c.held != nil {
		_, _ = c.Write(nil) // a failure shows in the next write or read
	}
}
