package listener

import (
	"net"
	"runtime"
	"sync/atomic"
)

// A yieldingConn lets other goroutines run before the first read after a reply.
//
// net/http reads right after each reply, when the client cannot have sent its next request yet, so that
// system call finds nothing. On a busy agent the request has arrived once the others have run, and on
// an idle agent no time passes. TestNetHTTPReadsRightAfterAReply checks this, and BenchmarkShortRequest measures the gain.
type yieldingConn struct {
	net.Conn
	replied atomic.Bool // there has been a write since the last read
}

func (c *yieldingConn) Write(p []byte) (int, error) {
	c.replied.Store(true)
	return c.Conn.Write(p)
}

func (c *yieldingConn) Read(p []byte) (int, error) {
	replied := c.replied.Swap(false)
	if replied {
		runtime.Gosched()
	}
	return c.Conn.Read(p)
}
