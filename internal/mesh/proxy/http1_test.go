//go:build linux

package proxy

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// answering returns a TLS connection to a service that answers each request with those records, in one write to its socket.
func answering(t *testing.T, records ...string) *http1Conn {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		under := conn.(*tls.Conn).NetConn().(*batcher)
		for err == nil {
			under.held = []byte{}
			for _, record := range records {
				_, _ = io.WriteString(conn, record)
			}
			_, _ = under.Conn.Write(under.held)
			_, err = http.ReadRequest(buffered.Reader)
		}
	}))
	server.Listener = batching{server.Listener}
	server.StartTLS()
	t.Cleanup(server.Close)
	raw, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = raw.Close() })
	config := server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	config.ServerName = loopback
	conn := tls.Client(newBatcher(raw), config)
	c := &http1Conn{Conn: conn, pool: &http1Pool{timeout: time.Hour}, limited: io.LimitedReader{R: conn}, writer: bufio.NewWriter(conn)}
	c.reader = bufio.NewReader(&c.limited)
	return c
}

type batching struct{ net.Listener }

func (l batching) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return newBatcher(conn), err
}

func TestAConnectionIsKeptOnlyIfNothingFollowsTheResponse(t *testing.T) {
	const empty = "HTTP/1.1 204 No Content\r\n\r\n"
	keptAfterRequest := func(c *http1Conn) bool {
		response, err := c.roundTrip(t.Context(), httptest.NewRequest(http.MethodGet, "/", nil))
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		return c.pool.take(false) == c
	}
	c := answering(t, empty)
	for n := range 2 {
		if !keptAfterRequest(c) {
			t.Fatalf("a sound connection is not kept after request %d", n+1)
		}
	}
	if keptAfterRequest(answering(t, empty, empty)) {
		t.Error("a connection is kept with a second response in it")
	}
}
