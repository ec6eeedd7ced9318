package proxy

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
)

// recordSize is the most that one TLS record carries.
const recordSize = 16 << 10

var batches = sync.Pool{New: func() any { return new([largeBuffer + largeBuffer/16]byte) }}

// A batcher lies under a TLS connection, and sends the records of one large write in one system call.
type batcher struct {
	net.Conn
	direct io.ReadWriter

	mu   sync.Mutex // the reading side of TLS writes too, as when keys are updated
	held []byte     // nil outside a batch
}

func newBatcher(conn net.Conn) *batcher { return &batcher{Conn: conn, direct: direct(conn)} }

func (b *batcher) Read(buffer []byte) (int, error) { return b.direct.Read(buffer) }

func (b *batcher) Write(record []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held == nil {
		return b.direct.Write(record)
	}
	b.held = append(b.held, record...)
	return len(record), nil
}

// send writes data to conn. A TLS connection must have a batcher under it.
func send(conn net.Conn, data []byte) error {
	secured, ok := conn.(*tls.Conn)
	if !ok || len(data) <= recordSize {
		_, err := conn.Write(data)
		return err
	}
	b := secured.NetConn().(*batcher)
	room := batches.Get().(*[largeBuffer + largeBuffer/16]byte)
	defer batches.Put(room)
	b.mu.Lock()
	b.held = room[:0]
	b.mu.Unlock()
	_, err := secured.Write(data)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		_, err = b.Conn.Write(b.held)
	}
	b.held = nil
	return err
}

// socket returns what lies under TLS, or else conn.
func socket(conn net.Conn) net.Conn {
	if secured, ok := conn.(*tls.Conn); ok {
		return secured.NetConn().(*batcher).Conn
	}
	return conn
}
