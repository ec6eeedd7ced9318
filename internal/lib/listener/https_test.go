package listener

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"
)

func TestHandshakesAreBoundedInNumberAndTime(t *testing.T) {
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var group sync.WaitGroup
	defer group.Wait()
	defer plain.Close()
	s := newTLSListener(plain, func() *tls.Config { return new(tls.Config) }, 1, &group)
	accepted := make(chan net.Conn, 2)
	group.Go(func() {
		for conn, err := s.Accept(); err == nil; conn, err = s.Accept() {
			accepted <- conn
		}
	})
	var silent [2]net.Conn
	for i := range silent {
		if silent[i], err = net.Dial("tcp", plain.Addr().String()); err != nil {
			t.Fatal(err)
		}
		defer silent[i].Close()
	}
	for i, conn := range silent {
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("connection %d was left open", i)
		}
	}
	if len(accepted) != 1 {
		t.Errorf("%d handshakes began, want 1", len(accepted))
	}
}
