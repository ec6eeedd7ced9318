package route_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// A batchServer keeps one read of each consistency under way, so that every later one goes into a batch.
type batchServer struct {
	*routetest.Server
	batches, slow atomic.Int64
	release       func()
}

func startBatchServer(t *testing.T, hasRoute bool) *batchServer {
	s := &batchServer{}
	released := make(chan struct{})
	s.release = sync.OnceFunc(func() { close(released) })
	entered := make(chan struct{}, 3)
	needs := []acl.Need{acl.KeyRead.On("{key}")}
	routes := []route.Route{
		{Pattern: "GET /v1/repeat/{key}", Doc: "Repeat the key", Needs: needs, Batched: true, Handle: func(r *route.Request) (any, error) {
			times, _ := strconv.Atoi(r.Query.Get("times"))
			r.Warn("one")
			r.Warn("two")
			return route.Text(http.StatusOK, strings.Repeat(r.PathValue("key"), times)), nil
		}},
		{Pattern: "GET /v1/slow/{key}", Doc: "Wait", Needs: needs, Batched: true, Handle: func(r *route.Request) (any, error) {
			if s.slow.Add(1) <= int64(cap(entered)) {
				entered <- struct{}{}
			}
			<-released
			return "slow", nil
		}},
		{Pattern: "GET /v1/alone/{key}", Doc: "Name the agent", Needs: needs, Handle: func(r *route.Request) (any, error) {
			return len(r.Header) > 0, nil // a read in a batch has no headers of its own
		}},
	}
	if hasRoute {
		counted := route.BatchRoute()
		counted.Handle = func(r *route.Request) (any, error) {
			s.batches.Add(1)
			return route.BatchRoute().Handle(r)
		}
		routes = append(routes, counted)
	}
	s.Server = routetest.New(t).Serve(routes)
	var held sync.WaitGroup
	t.Cleanup(held.Wait)
	t.Cleanup(s.release)
	for _, consistency := range []cluster.Consistency{cluster.Leased, cluster.Stale, cluster.Consistent} {
		held.Go(func() { _, _ = s.fetch(context.Background(), routetest.Root, "/v1/slow/first", consistency) })
		<-entered
	}
	return s
}

func (s *batchServer) fetch(ctx context.Context, token, path string, consistency cluster.Consistency) (link.Reply, error) {
	return s.Link.Fetch(ctx, link.Forward{Method: http.MethodGet, Path: path, Token: acl.Secret(token), Batched: true, Consistency: consistency})
}

// outline leaves out what differs between two replies to one request.
func outline(reply link.Reply) string {
	body, _, _ := bytes.Cut(reply.Body.Bytes, []byte("decision: "))
	header := reply.Header.Clone()
	decided := header.Get(wire.DecisionHeader) != ""
	header.Del(wire.DecisionHeader)
	header.Del("Date")
	return fmt.Sprint(reply.Status, header, decided, string(body))
}

func TestAReadInABatchGetsTheReplyThatItWouldAlone(t *testing.T) {
	for _, hasRoute := range []bool{true, false} { // the last release lacks it
		s := startBatchServer(t, hasRoute)
		var readers sync.WaitGroup
		for _, token := range []string{routetest.Root, s.Token(`key "a" { policy = "read" }`), "", "unknown", "not\xffUTF-8"} {
			for _, path := range []string{"repeat/a?times=2", "repeat/b?times=1", "repeat/%ff?times=1", "repeat/a?times=100000", "repeat/a?dc=far", "repeat/a?x=%zz", "alone/a?", "absent?"} {
				for consistency, flag := range map[cluster.Consistency]string{cluster.Leased: "", cluster.Stale: "&stale", cluster.Consistent: "&consistent"} {
					readers.Go(func() {
						path := "/v1/" + path + flag
						got, err := s.fetch(t.Context(), token, path, consistency)
						want, aloneErr := s.Link.Fetch(t.Context(), link.Forward{Method: http.MethodGet, Path: path, Token: acl.Secret(token)})
						if err = errors.Join(err, aloneErr); err != nil {
							t.Errorf("%s: %v", path, err)
						} else if outline(got) != outline(want) {
							t.Errorf("%s with %q:\n got %.400s\nwant %.400s", path, token, outline(got), outline(want))
						}
					})
				}
			}
		}
		readers.Wait()
		if hasRoute && s.batches.Load() == 0 {
			t.Error("no batch was sent")
		}
	}
}

func TestASlowReadDoesNotHoldUpItsBatch(t *testing.T) {
	s := startBatchServer(t, true)
	ctx, cancel := context.WithCancel(t.Context())
	var slow, quick sync.WaitGroup
	for range 20 {
		slow.Go(func() {
			if _, err := s.fetch(ctx, routetest.Root, "/v1/slow/a", cluster.Leased); !errors.Is(err, context.Canceled) {
				t.Errorf("a slow read ended with %v", err)
			}
		})
		quick.Go(func() {
			if reply, err := s.fetch(t.Context(), routetest.Root, "/v1/repeat/a?times=2", cluster.Leased); err != nil || string(reply.Body.Bytes) != "aa" {
				t.Errorf("got %+v, %v", reply, err)
			}
		})
	}
	quick.Wait()
	cancel()
	slow.Wait()
}

func FuzzDecodeBatch(f *testing.F) {
	f.Add([]byte("\x81\x88\x68/v1/kv/a\x61t\x60\xf4\x60\xf4\xf4\xf6"))
	f.Fuzz(func(t *testing.T, body []byte) {
		if reads, _ := link.DecodeBatch(body); len(reads) > link.MaxBatch {
			t.Errorf("%d reads", len(reads))
		}
	})
}

func TestABatchThatAwaitsReadersIsSentWhenTheyDoNotReturn(t *testing.T) {
	s := startBatchServer(t, true)
	s.release()
	read := func(times int) {
		reply, err := s.fetch(t.Context(), routetest.Root, fmt.Sprint("/v1/repeat/a?times=", times), cluster.Leased)
		if err != nil || string(reply.Body.Bytes) != strings.Repeat("a", times) {
			t.Errorf("a read of %d got %+v, %v", times, reply, err)
		}
	}
	for range 5 {
		var readers sync.WaitGroup
		for reader := range 100 {
			readers.Go(func() {
				for range 1 + reader%4 { // so that fewer return after each batch
					read(1 + reader)
				}
			})
		}
		readers.Wait()
		read(1)
	}
	if s.batches.Load() == 0 {
		t.Error("no batch was sent")
	}
}
