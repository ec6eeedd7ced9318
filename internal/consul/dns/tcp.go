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

// A limitedListener closes at once the connections that it has no seat for.
type limitedListener struct {
	net.Listener
	seats *semaphore.Weighted
}

func (l limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.seats.TryAcquire(1) {
			return &seatedConn{conn, sync.OnceFunc(func() { l.seats.Release(1) })}, nil
		}
		_ = conn.Close()
	}
}

type seatedConn struct {
	net.Conn
	leave func()
}

// Write gives up on a client that does not read.
func (c *seatedConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c *seatedConn) Close() error {
	c.leave()
	return c.Conn.Close()
}
