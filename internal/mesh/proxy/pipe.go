package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// A stream waits with a small buffer, and borrows a large one only while its
// reads come back full, so that idle connections are cheap.
const (
	smallBuffer = 4 << 10
	largeBuffer = 64 << 10
)

// halfClosedTimeout is how long a peer has to read what is left once the other peer has gone.
const halfClosedTimeout = 30 * time.Second

var largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}

// pipe copies both ways until both have ended. The end of one direction is passed on as a half-close.
func pipe(a, b net.Conn) {
	var group sync.WaitGroup
	group.Go(func() { stream(a, b) })
	stream(b, a)
	group.Wait()
}

func stream(to, from net.Conn) {
	small := make([]byte, smallBuffer)
	var large *[largeBuffer]byte
	for buffer := small; ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if err := send(to, buffer[:n]); err != nil {
				// The other direction may still have a reply to deliver, and then ends too.
				_ = from.SetWriteDeadline(time.Now().Add(halfClosedTimeout))
				return
			}
		}
		switch {
		case errors.Is(err, io.EOF):
			closeWrite(to)
			return
		case err != nil:
			reset(to)
			return
		case n >= smallBuffer && large == nil:
			large = largeBuffers.Get().(*[largeBuffer]byte)
			buffer = large[:]
		case n < smallBuffer && large != nil:
			largeBuffers.Put(large)
			large = nil
			buffer = small
		}
	}
}

// closeWrite half-closes TCP as well as TLS, since TLS gives up sending its close alert to a peer that is slow to read.
func closeWrite(conn net.Conn) {
	if secured, ok := conn.(*tls.Conn); ok {
		_ = secured.CloseWrite()
	}
	if half, ok := socket(conn).(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}

// reset closes conn so that its peer does not take a broken stream for a whole one.
func reset(conn net.Conn) {
	conn = socket(conn)
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// closeOnAbort resets conn if p.alive ends. The function that it returns closes conn normally instead.
func (p *Proxy) closeOnAbort(conn net.Conn) (release func()) {
	stop := context.AfterFunc(p.alive, func() { reset(conn) })
	return func() {
		stop()
		_ = conn.Close()
	}
}
