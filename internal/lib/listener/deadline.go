package listener

import (
	"net"
	"os"
	"sync"
	"time"
)

// A lazyDeadlineConn passes a read deadline to the socket only when there is a read for it to apply to.
//
// net/http sets the read deadline six times for each request, and most of those are replaced before any read.
// TestNetHTTPSetsDeadlinesThatNoReadUses checks this, and BenchmarkShortRequest measures the gain.
type lazyDeadlineConn struct {
	net.Conn
	opened time.Time

	mu      sync.Mutex // guards the rest
	wanted  time.Time  // the read deadline that was last set
	applied time.Time  // the read deadline that the socket has
	reads   int        // the reads under way
}

func newLazyDeadlineConn(conn net.Conn) *lazyDeadlineConn {
	return &lazyDeadlineConn{Conn: conn, opened: time.Now()}
}

func (c *lazyDeadlineConn) Read(p []byte) (int, error) {
	if err := c.beginRead(); err != nil {
		return 0, err
	}
	defer c.endRead()
	return c.Conn.Read(p)
}

func (c *lazyDeadlineConn) beginRead() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.wanted.IsZero() && c.wanted.Before(c.opened) { // net/http cancels a read by setting a deadline long past
		return os.ErrDeadlineExceeded
	}
	if err := c.apply(); err != nil {
		return err
	}
	c.reads++
	return nil
}

func (c *lazyDeadlineConn) endRead() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reads--
}

// apply passes the wanted deadline to the socket. The caller holds c.mu.
func (c *lazyDeadlineConn) apply() error {
	if c.wanted.Equal(c.applied) {
		return nil
	}
	c.applied = c.wanted
	return c.Conn.SetReadDeadline(c.wanted)
}

func (c *lazyDeadlineConn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wanted = t
	if c.reads == 0 {
		return nil
	}
	return c.apply()
}

func (c *lazyDeadlineConn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}
