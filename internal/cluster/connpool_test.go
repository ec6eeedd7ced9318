package cluster

import (
	"io"
	"net/http"
	"sync"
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
