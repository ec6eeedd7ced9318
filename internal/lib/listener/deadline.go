package listener

import (
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A thriftyConn spares two costs of net/http's reading, which together are a tenth of a short request.
//
// net/http moves the read deadline seven times for each request, and only one of those meets a read.
// So a deadline reaches the socket only when a read does.
//
// It also reads right after each reply, when the client cannot have answered yet. So that read first
// lets others run: on a busy agent the next request has arrived by then, and on an idle one no time passes.
type thriftyConn struct {
	net.Conn
	opened  time.Time
	replied atomic.Bool // there has been a write since the last read

	mu              sync.Mutex // guards the rest
	wanted, applied time.Time  // the read deadline, and the socket's
	reads           int        // under way
}

func (c *thriftyConn) Read(p []byte) (int, error) {
	if err := c.beginRead(); err != nil {
		return 0, err
	}
	defer c.endRead()
	if c.replied.Swap(false) {
		runtime.Gosched()
	}
	return c.Conn.Read(p)
}

func (c *thriftyConn) beginRead() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.wanted.IsZero() && c.wanted.Before(c.opened) { // as net/http calls a read off
		return os.ErrDeadlineExceeded
	}
	if err := c.apply(); err != nil {
		return err
	}
	c.reads++
	return nil
}

func (c *thriftyConn) endRead() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reads--
}

// apply needs c.mu.
func (c *thriftyConn) apply() error {
	if c.wanted.Equal(c.applied) {
		return nil
	}
	c.applied = c.wanted
	return c.Conn.SetReadDeadline(c.wanted)
}

func (c *thriftyConn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wanted = t; c.reads == 0 {
		return nil
	}
	return c.apply()
}

func (c *thriftyConn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}
