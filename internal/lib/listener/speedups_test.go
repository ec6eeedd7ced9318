package listener

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
)

// A recordingConn records the calls that reach a socket. It does not see a writev, which net.Buffers makes on the TCPConn itself.
type recordingConn struct {
	*net.TCPConn
	reads, deadlines, pastDeadlines atomic.Int64

	mu     sync.Mutex
	writes []int
}

func (c *recordingConn) Read(p []byte) (int, error) {
	c.reads.Add(1)
	return c.TCPConn.Read(p)
}

func (c *recordingConn) SetReadDeadline(at time.Time) error {
	c.deadlines.Add(1)
	if !at.IsZero() && time.Since(at) > 24*time.Hour {
		c.pastDeadlines.Add(1)
	}
	return c.TCPConn.SetReadDeadline(at)
}

func (c *recordingConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	c.writes = append(c.writes, len(p))
	c.mu.Unlock()
	return c.TCPConn.Write(p)
}

func (c *recordingConn) writeSizes() []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.writes)
}

// awaitCount returns once count has reached n, or after a minute.
func awaitCount(count *atomic.Int64, n int64) {
	for deadline := time.Now().Add(time.Minute); count.Load() < n && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// coalesced returns conn with the coalescing of writes and no other speed-up.
func coalesced(conn net.Conn) net.Conn {
	coalescing := &coalescingConn{Conn: conn}
	return &tunedConn{Conn: coalescing, coalescing: coalescing}
}

type wrappingListener struct {
	*net.TCPListener
	wrap func(*net.TCPConn) net.Conn
}

func (l wrappingListener) Accept() (net.Conn, error) {
	tcp, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return l.wrap(tcp), nil
}

// serve runs a Group's HTTP server on connections that wrap has wrapped, and returns its address.
func serve(t testing.TB, handler http.HandlerFunc, wrap func(*net.TCPConn) net.Conn) string {
	t.Helper()
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	g := &Group{config: Config{Logger: hclog.NewNullLogger()}}
	server := g.httpServer(t.Context(), handler)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(wrappingListener{l, wrap}) })
	t.Cleanup(func() {
		_ = server.Close()
		serving.Wait()
	})
	return l.Addr().String()
}

func bodyOf(size int) []byte {
	body := make([]byte, size)
	for i := range body {
		body[i] = byte(i % 251)
	}
	return body
}

// reply returns a handler that sends a body of that size as a route does.
func reply(size int) http.HandlerFunc {
	body := bodyOf(size)
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(size))
		CoalesceWrites(r.Context(), size, func() { _, _ = w.Write(body) })
	}
}

// A testClient makes requests on one connection, one at a time.
type testClient struct {
	conn    net.Conn
	replies *bufio.Reader
	body    bytes.Buffer
}

func dial(t testing.TB, address string) *testClient {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return &testClient{conn: conn, replies: bufio.NewReaderSize(conn, 64<<10)}
}

// get returns the body of a reply, which is valid until the next call.
func (c *testClient) get() ([]byte, error) {
	if _, err := io.WriteString(c.conn, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	c.body.Reset()
	_, err = c.body.ReadFrom(response.Body)
	return c.body.Bytes(), err
}

func TestATunedConnectionServesRepliesOfEverySize(t *testing.T) {
	g, err := Open(Config{Addrs: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")}, Logger: hclog.NewNullLogger()})
	if err != nil {
		t.Fatal(err)
	}
	var size atomic.Int64
	handler := func(w http.ResponseWriter, r *http.Request) { reply(int(size.Load()))(w, r) }
	var serving sync.WaitGroup
	serving.Go(func() { _ = g.Serve(t.Context(), http.HandlerFunc(handler)) })
	t.Cleanup(serving.Wait)
	client := dial(t, g.listeners[0].Addr().String())
	for _, n := range []int{0, 1, httpBufferSize, 2 * httpBufferSize, 2*httpBufferSize + 1, 4 << 20, 1} {
		size.Store(int64(n))
		if body, err := client.get(); err != nil || !slices.Equal(body, bodyOf(n)) {
			t.Fatalf("for a body of %d bytes, got %d other bytes, %v", n, len(body), err)
		}
	}
}
