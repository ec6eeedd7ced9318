package dns

import (
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// Bounds on TCP clients. The library already ends a connection that is idle for
// 8 s or has asked 128 questions.
const (
	maxConnections = 1024
	writeTimeout   = 2 * time.Second
)

// A limitedListener closes new connections at once while maxConnections are open.
type limitedListener struct {
	net.Listener
	slots *semaphore.Weighted
}

func (l limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.slots.TryAcquire(1) {
			return &limitedConn{conn, sync.OnceFunc(func() { l.slots.Release(1) })}, nil
		}
		_ = conn.Close()
	}
}

type limitedConn struct {
	net.Conn
	release func()
}

// Write gives up on a client that does not read.
func (c *limitedConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c *limitedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
