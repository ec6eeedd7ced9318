package proxy

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

// socketPair returns the two ends of a TCP connection.
func socketPair(t *testing.T) (near, far net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if near, err = net.Dial("tcp", l.Addr().String()); err != nil {
		t.Fatal(err)
	}
	if far, err = l.Accept(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func TestADirectSocketCarriesMoreThanItsBuffersHold(t *testing.T) {
	near, far := socketPair(t)
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = direct(near).Write(sent)
		_ = near.Close()
	}()
	if got, err := io.ReadAll(direct(far)); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestADirectSocketFailsAsItsConnectionWould(t *testing.T) {
	for want, cause := range map[error]func(near, far net.Conn){
		os.ErrDeadlineExceeded: func(near, _ net.Conn) { _ = near.SetReadDeadline(time.Now()) },
		net.ErrClosed:          func(near, _ net.Conn) { _ = near.Close() },
		syscall.ECONNRESET:     func(_, far net.Conn) { reset(far) },
	} {
		near, far := socketPair(t)
		socket := direct(near)
		go cause(near, far)
		if _, err := socket.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
