package listener

import "net"

// A tunedListener adds three speed-ups to each plain TCP connection. Each relies on how net/http uses
// a connection, so each has a file of its own, a test that fails if net/http changes, and a benchmark.
// None depends on another: to remove one, delete its file and its lines in Accept.
type tunedListener struct{ net.Listener }

func (l tunedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn, err
	}
	coalescing := &coalescingConn{Conn: conn} // innermost, since only the TCP connection can write two buffers at once
	conn = coalescing
	conn = &yieldingConn{Conn: conn}
	conn = newLazyDeadlineConn(conn) // outermost, so that a read which net/http has cancelled does not yield
	return &tunedConn{Conn: conn, tcp: tcp, coalescing: coalescing}, nil
}

type tunedConn struct {
	net.Conn
	tcp        *net.TCPConn
	coalescing *coalescingConn
}

// CloseWrite lets net/http end a connection without cutting off its last reply.
func (c *tunedConn) CloseWrite() error { return c.tcp.CloseWrite() }
