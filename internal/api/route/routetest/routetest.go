// Package routetest serves a feature's routes from a real one-server cluster on loopback.
package routetest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/hashicorp/raft"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions"
	"muster/internal/cluster"
	"muster/internal/store"
	"muster/internal/store/storetest"
)

// The server's names, and the secret of a token that may do anything.
const (
	NodeName   = "alpha"
	Datacenter = "dc1"
	Region     = "global"
	Root       = "root-secret"
)

// A Server is a running cluster of one. Its default policy is deny.
type Server struct {
	Cluster   *cluster.Server
	Decisions *decisions.Log
	Logger    hclog.Logger
	Link      *link.Link // to this server's cluster port, as its own node
	// Resolver knows Root and the tokens that Token makes. Replace it before Serve to test another.
	Resolver guard.Resolver
	Router   *route.Router // set by Serve
	URL      string        // likewise

	admit  func(*store.Snapshot, string, acl.Secret) error // set for the Nomad API
	t      testing.TB
	tokens *tokens
}

// New opens a server in memory, which ends with the test. Its log is then checked with storetest.Replay. Call Serve next.
func New(t testing.TB) *Server {
	t.Helper()
	logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Error, Output: t.Output()})
	loopback := netip.MustParseAddrPort("127.0.0.1:0")
	server, err := cluster.Open(cluster.Config{NodeID: "test", Bind: loopback, Advertise: loopback, Bootstrap: true, Logger: logger}, store.New())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Close()
		storetest.Replay(t, nil, entries(server.Log()), maxReplayed)
	})
	known := &tokens{callers: map[acl.Secret]guard.Caller{
		Root:                  {Accessor: "root", Authorizer: acl.Unrestricted},
		guard.AnonymousSecret: {Accessor: "anonymous", Anonymous: true, Authorizer: acl.Compile(false)},
	}}
	upstream := cluster.NewUpstream(cluster.UpstreamConfig{Self: server, Servers: func() []string { return []string{server.Addr()} }})
	t.Cleanup(upstream.Close)
	servers := &link.Link{Upstream: upstream, NodeName: NodeName, NodeSecret: "node-secret", DefaultToken: func() acl.Secret { return "" }}
	return &Server{Cluster: server, Link: servers, Decisions: decisions.NewLog(NodeName, false, logger), Logger: logger, Resolver: known, t: t, tokens: known}
}

// maxReplayed bounds the bytes of snapshots that the check of a test's log takes, and so its time.
const maxReplayed = 4 << 20

// entries returns the commands from the start of a log up to the first gap, which a restore or a compaction leaves.
func entries(log raft.LogStore) (all [][]byte) {
	for index := uint64(1); ; index++ {
		var entry raft.Log
		if log.GetLog(index, &entry) != nil {
			return all
		}
		if entry.Type == raft.LogCommand {
			all = append(all, entry.Data)
		}
	}
}

// NewNomad is New for the Nomad API, in Region, with admit as route.Config.CheckNodeSecret.
func NewNomad(t testing.TB, admit func(*store.Snapshot, string, acl.Secret) error) *Server {
	s := New(t)
	s.Link.API, s.admit = wire.Nomad, admit
	return s
}

// Serve starts the leader tasks and the routes, and returns once the server leads.
func (s *Server) Serve(routes []route.Route, tasks ...cluster.LeaderTask) *Server {
	s.t.Helper()
	place := Datacenter
	if s.Link.API == wire.Nomad {
		place = Region
	}
	s.Router = route.New(route.Config{
		API: s.Link.API, CheckNodeSecret: s.admit, NodeName: NodeName, Datacenter: place, Server: s.Cluster, Resolver: s.Resolver, Recorder: s.Decisions, Logger: s.Logger,
		Link: s.Link, VerifyNode: func(name string, secret acl.Secret) bool { return name == NodeName && secret == s.Link.NodeSecret },
	})
	s.Router.Add(routes...)
	raise := cluster.LeaderTask{Prepare: func(ctx context.Context) error { return s.Cluster.RaiseLevel(ctx, store.MaxLevel) }}
	s.Cluster.Lead(append([]cluster.LeaderTask{raise}, tasks...)...)
	if err := s.Cluster.Await(s.t.Context(), cluster.Leased); err != nil {
		s.t.Fatal(err)
	}
	var forwarded sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	forwarded.Go(func() { _ = s.Cluster.ServeForwarded(ctx, route.ClusterPortHandler(s.Router)) })
	s.t.Cleanup(func() {
		s.Link.Upstream.Close()
		stop()
		forwarded.Wait()
	})
	listener := httptest.NewServer(s.Router)
	s.t.Cleanup(func() {
		listener.CloseClientConnections()
		listener.Close()
	})
	s.URL = listener.URL
	return s
}

// State returns the latest snapshot.
func (s *Server) State() *store.Snapshot { return s.Cluster.Store().Snapshot() }

type tokens struct {
	mu      sync.Mutex
	callers map[acl.Secret]guard.Caller
	made    int
}

func (ts *tokens) Resolve(_ context.Context, secret acl.Secret) (guard.Caller, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if caller, ok := ts.callers[cmp.Or(secret, guard.AnonymousSecret)]; ok {
		return caller, nil
	}
	return guard.Caller{}, &guard.UnknownTokenError{Reason: "no token has that secret"}
}

// Token returns the secret of a new token with one policy, named "test".
func (s *Server) Token(rules string) string {
	s.t.Helper()
	dialect := acl.Consul
	if s.Link.API == wire.Nomad {
		dialect = acl.Nomad
	}
	policy, err := acl.Parse(acl.Source{Kind: "policy", Name: "test"}, dialect, rules)
	if err != nil {
		s.t.Fatal(err)
	}
	s.tokens.mu.Lock()
	defer s.tokens.mu.Unlock()
	s.tokens.made++
	secret := fmt.Sprint("secret-", s.tokens.made)
	s.tokens.callers[acl.Secret(secret)] = guard.Caller{Accessor: fmt.Sprint("accessor-", s.tokens.made), Authorizer: acl.Compile(false, policy)}
	return secret
}

// Revoke deletes a token that Token made.
func (s *Server) Revoke(secret string) {
	s.tokens.mu.Lock()
	defer s.tokens.mu.Unlock()
	delete(s.tokens.callers, acl.Secret(secret))
}

// Client returns the official client, with that token.
func (s *Server) Client(secret string) *api.Client {
	s.t.Helper()
	client, err := api.NewClient(&api.Config{Address: s.URL, Token: secret})
	if err != nil {
		s.t.Fatal(err)
	}
	return client
}

// NomadClient returns Nomad's official client, with that token.
func (s *Server) NomadClient(secret string) *nomad.Client {
	s.t.Helper()
	client, err := nomad.NewClient(&nomad.Config{Address: s.URL, SecretID: secret})
	if err != nil {
		s.t.Fatal(err)
	}
	return client
}

// Do sends a request to the server; see the function Do.
func (s *Server) Do(secret, method, path string, body any) Response {
	s.t.Helper()
	return Do(s.t, secret, method, s.URL+path, body)
}

// A Response is a whole HTTP reply.
type Response struct {
	Status int
	Header http.Header
	Body   string

	t       testing.TB
	request string
}

// Do sends one request. A body that is not nil or a string is sent as JSON. It
// may be called from any goroutine.
func Do(t testing.TB, secret, method, url string, body any) Response {
	t.Helper()
	response := Response{t: t, request: method + " " + url}
	var content []byte
	if text, ok := body.(string); ok {
		content = []byte(text)
	} else if body != nil {
		content, _ = json.Marshal(body)
	}
	request, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(content))
	if err != nil {
		t.Errorf("%s: %v", response.request, err)
		return response
	}
	request.Header.Set("X-Consul-Token", secret)
	request.Header.Set("X-Nomad-Token", secret)
	reply, err := http.DefaultTransport.RoundTrip(request)
	if err == nil {
		content, err = io.ReadAll(reply.Body)
		_ = reply.Body.Close()
		response.Status = reply.StatusCode
		response.Header = reply.Header
		response.Body = string(content)
	}
	if err != nil {
		t.Errorf("%s: %v", response.request, err)
	}
	return response
}

// Want fails the test unless the reply has that status and holds every fragment.
func (r Response) Want(status int, fragments ...string) Response {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("%.200s: status %d, want %d: %.2000s", r.request, r.Status, status, r.Body)
	}
	for _, fragment := range fragments {
		if !bytes.Contains([]byte(r.Body), []byte(fragment)) {
			r.t.Fatalf("%.200s: no %q in %.2000s", r.request, fragment, r.Body)
		}
	}
	return r
}

// Into requires a 200 and decodes its body into v.
func (r Response) Into(v any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Want(http.StatusOK).Body), v); err != nil {
		r.t.Fatalf("%.200s: %v in %.2000s", r.request, err, r.Body)
	}
}

// Index returns the reply's index, on either API.
func (r Response) Index() string {
	return cmp.Or(r.Header.Get(wire.Consul.IndexHeader()), r.Header.Get(wire.Nomad.IndexHeader()))
}
