package cluster

import (
	"context"
	"io"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// A raftStreamLayer is the raft.StreamLayer that carries Raft's traffic over the cluster port.
type raftStreamLayer struct {
	*protocolListener
	dialer Dialer
}

func (l raftStreamLayer) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(l.ctx, timeout)
	defer cancel()
	return l.closeWithListener(l.dialer.dial(ctx, string(address), raftProtocol))
}

func (l raftStreamLayer) Accept() (net.Conn, error) {
	return l.closeWithListener(l.protocolListener.Accept())
}

// A watchedStreamLayer is a raftStreamLayer that reports the end of each connection that it has accepted.
type watchedStreamLayer struct {
	raftStreamLayer
	ended chan<- struct{} // a report is dropped if this is full
}

func (l watchedStreamLayer) Accept() (net.Conn, error) {
	conn, err := l.raftStreamLayer.Accept()
	if err != nil {
		return nil, err
	}
	return watchedConn{conn, l.ended}, nil
}

// A watchedConn reports its Close, which Raft calls as soon as a read fails. TestTheEndOfARaftConnectionIsReported checks that.
type watchedConn struct {
	net.Conn
	ended chan<- struct{}
}

func (c watchedConn) Close() error {
	select {
	case c.ended <- struct{}{}:
	default:
	}
	return c.Conn.Close()
}

// closeWithListener makes a connection end when the listener is closed. Raft's transport, when it is closed,
// leaves open both the connections in its pool and those that it has accepted.
func (l raftStreamLayer) closeWithListener(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	release := context.AfterFunc(l.ctx, func() { _ = conn.Close() })
	return &raftConn{Conn: conn, listening: l.ctx, release: release}, nil
}

// A raftConn turns Raft's timeout for a whole call into a timeout for a lack of progress, since one large entry may
// take longer on a slow link. It relies on which deadlines Raft sets, and TestRaftSetsADeadlineBeforeEachCall checks that.
type raftConn struct {
	net.Conn
	listening context.Context // ends when the listener is closed
	release   func() bool
	timeout   time.Duration // of the call that is being written, if it has one
}

// writeStep is how many bytes must be written within a call's timeout for the timeout to start again.
const writeStep = 64 << 10

// SetDeadline is what Raft calls before each ordinary call.
func (c *raftConn) SetDeadline(at time.Time) error {
	c.timeout = max(time.Until(at), 0)
	return c.Conn.SetDeadline(at)
}

// SetWriteDeadline is what Raft calls before each call in a pipeline, whose replies have deadlines of their own.
func (c *raftConn) SetWriteDeadline(at time.Time) error {
	c.timeout = 0
	return c.Conn.SetWriteDeadline(at)
}

func (c *raftConn) Write(p []byte) (written int, err error) {
	if c.timeout == 0 || len(p) <= writeStep {
		return c.Conn.Write(p)
	}
	for step := range slices.Chunk(p, writeStep) {
		n, err := c.Conn.Write(step)
		written += n
		if err != nil {
			return written, err
		}
		_ = c.Conn.SetDeadline(time.Now().Add(c.timeout)) // a failure shows in the next write
	}
	return written, nil
}

// Read reports the closing of the listener as io.EOF, the only error that Raft does not log.
func (c *raftConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && c.listening.Err() != nil {
		return n, io.EOF
	}
	return n, err
}

func (c *raftConn) Close() error {
	c.release()
	return c.Conn.Close()
}
