package cluster

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"muster/internal/store"
)

// throttle returns an address that passes connections on to another, at about 8 MiB a second, until ctx ends.
func throttle(ctx context.Context, t *testing.T, to string) string {
	listener, err := net.Listen("tcp", loopback.String())
	check(t, err)
	var work sync.WaitGroup
	t.Cleanup(work.Wait)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	pass := func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", to)
		if err != nil {
			return
		}
		defer far.Close()
		defer context.AfterFunc(ctx, func() { _ = near.Close() })()
		work.Go(func() { _, _ = io.Copy(near, far) })
		for buffer := make([]byte, 32<<10); ; {
			n, err := near.Read(buffer)
			if _, failed := far.Write(buffer[:n]); err != nil || failed != nil {
				return
			}
			time.Sleep(time.Duration(n) * time.Second / (8 << 20))
		}
	}
	work.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			work.Go(func() { pass(near) })
		}
	})
	return listener.Addr().String()
}

func TestAFollowerOnASlowLinkCatchesUp(t *testing.T) {
	c := config("")
	c.raftTimeout = time.Second
	leader := lead(t, c)
	// Neither the first entry alone, nor the rest together, get through within the timeout.
	last := mustAddNote(t, leader, strings.Repeat("x", 15<<20))
	for i := range 15 {
		last = mustAddNote(t, leader, strings.Repeat("x", 1<<20+i))
	}
	c.NodeID, c.Bootstrap = "two", false
	follower, err := Open(c, store.New())
	check(t, err)
	defer follower.Close()
	check(t, leader.PutPeer(t.Context(), Peer{ID: "two", Address: throttle(t.Context(), t, follower.Addr())}))
	awaitIndex(t, follower, last)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestASlowStreamDelaysNoOtherRequest(t *testing.T) {
	s := lead(t, config(""))
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() {
		_ = s.ServeForwarded(t.Context(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/echo" {
				_, _ = io.Copy(io.Discard, r.Body)
				return
			}
			_ = http.NewResponseController(w).Flush() // and the body is never read
			<-r.Context().Done()
		}))
	})
	upstream := NewUpstream(UpstreamConfig{Servers: func() []string { return []string{s.Addr()} }})
	defer upstream.Close()
	send := func(path string, body io.Reader) *http.Response {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		t.Cleanup(cancel)
		request, err := http.NewRequestWithContext(ctx, http.MethodPut, path, body)
		check(t, err)
		reply, err := upstream.Do(request, Target{})
		check(t, err)
		return reply
	}

	endless := send("/stall", zeros{})
	defer endless.Body.Close()
	for range 20 {
		check(t, send("/echo", strings.NewReader(strings.Repeat("x", 256<<10))).Body.Close())
	}

	for range maxUnread + 1 {
		defer send("/stall", nil).Body.Close()
	}
	if n := len(upstream.conns.shared[connKey{address: s.Addr()}]); n != 2 {
		t.Errorf("%d unread replies share %d connections, want 2", maxUnread+1, n)
	}
}
