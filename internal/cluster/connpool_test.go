package cluster

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestPingingRarelyTakesNewConnectionsAndBreaksNoRequest(t *testing.T) {
	s := lead(t, config(""))
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	finish := make(chan struct{})
	serving.Go(func() {
		_ = s.ServeForwarded(t.Context(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/wait" {
				_ = http.NewResponseController(w).Flush()
				select {
				case <-finish:
				case <-r.Context().Done():
				}
			}
			_, _ = io.WriteString(w, r.RemoteAddr)
		}))
	})
	upstream := NewUpstream(UpstreamConfig{Servers: func() []string { return []string{s.Addr()} }})
	defer upstream.Close()
	send := func(path string) io.ReadCloser {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, path, nil)
		check(t, err)
		reply, err := upstream.Do(request, Target{})
		check(t, err)
		return reply.Body
	}
	caller := func(body io.ReadCloser) string {
		defer body.Close()
		address, err := io.ReadAll(body)
		check(t, err)
		return string(address)
	}

	waiting := send("/wait")
	old := upstream.conns.shared[connKey{address: s.Addr()}][0]
	upstream.PingRarely()
	second := caller(send("/"))
	upstream.PingRarely()
	third := caller(send("/"))
	close(finish)
	if first := caller(waiting); first == second || second != third {
		t.Errorf("the requests came from %s, %s and %s; want the last two to share a new connection", first, second, third)
	}
	for deadline := time.Now().Add(time.Minute); !old.broken(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the old connection stays open after its last request")
		}
	}
}

// With rare pings, a dead connection can outlast the deadline of the node whose heartbeats it carries.
func TestAHeartbeatThatTimesOutIsNotRepeatedOnItsConnection(t *testing.T) {
	s := lead(t, config(""))
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() {
		_ = s.ServeForwarded(t.Context(), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	})
	upstream := NewUpstream(UpstreamConfig{Servers: func() []string { return []string{s.Addr()} }})
	defer upstream.Close()
	dialed := make(chan *lossyConn, 8)
	dial := upstream.conns.transport.Load().DialContext
	upstream.conns.transport.Load().DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		c := &lossyConn{Conn: conn}
		dialed <- c
		return c, nil
	}
	upstream.PingRarely()
	heartbeat := func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPut, "/", nil)
		check(t, err)
		reply, err := upstream.Do(request, Target{Dedicated: true})
		if err != nil {
			return err
		}
		return reply.Body.Close()
	}

	check(t, heartbeat(t.Context()))
	(<-dialed).losing.Store(true)
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := heartbeat(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a heartbeat on the dead connection: %v, want a timeout", err)
	}
	if err := heartbeat(t.Context()); err != nil {
		t.Errorf("the next heartbeat: %v", err)
	}
}

// A lossyConn drops all that is written once losing is set, as a firewall does that has forgotten the connection.
type lossyConn struct {
	net.Conn
	losing atomic.Bool
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if c.losing.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}
