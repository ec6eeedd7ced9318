package relay_test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/coder/websocket"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/relay"
	"muster/internal/nomad/server/servertest"
)

// agent returns a router whose routes say which agent they ran on. It has the allocation has, if any.
func agent(c *servertest.Cluster, servers *link.Link, name, has string, hungUp chan<- struct{}) *route.Router {
	logs := []acl.Permission{acl.ReadLogs}
	guarded := func(stream func(*route.Request, http.ResponseWriter) error) func(*route.Request) (any, error) {
		return func(r *route.Request) (any, error) {
			return route.Stream(func(w http.ResponseWriter) error { return stream(r, w) }), r.Require(acl.ReadLogs.On("default"))
		}
	}
	router := route.New(route.Config{API: wire.Nomad, Link: servers, Resolver: c.Resolver, Recorder: c.Decisions, Logger: c.Logger})
	router.Add(relay.Relay{Link: servers, Has: func(id string) bool { return id == has }}.Wrap([]route.Route{{
		Pattern: "GET /v1/client/follow/{id}", Doc: "-", Runs: route.OnAgent, Checks: logs,
		Handle: guarded(func(r *route.Request, w http.ResponseWriter) error {
			_, err := io.WriteString(route.Flushing(w), name+"\n")
			<-r.Context().Done()
			hungUp <- struct{}{}
			return err
		}),
	}, {
		Pattern: "GET /v1/client/echo/{id}", Doc: "-", Runs: route.OnAgent, Checks: logs,
		Handle: guarded(func(r *route.Request, w http.ResponseWriter) error {
			socket, err := websocket.Accept(w, r.Request, nil)
			if err != nil {
				return err
			}
			defer func() { _ = socket.CloseNow() }()
			kind, text, _ := socket.Read(r.Context())
			return socket.Write(r.Context(), kind, append(text, name...))
		}),
	}, {
		Pattern: "PUT /v1/client/metadata", Doc: "-", Runs: route.OnAgent, Needs: []acl.Need{acl.NomadNodeWrite.Need()},
		Handle: func(r *route.Request) (any, error) {
			body, err := r.Bytes()
			return route.Text(http.StatusOK, name+string(body)), err
		},
	}})...)
	return router
}

func TestRequestsReachANodeThatNobodyCanDial(t *testing.T) {
	c := servertest.New(t)
	n := c.AddNode("far")
	c.Run("shop", "", servertest.Task(100, 100, ""))
	id, hungUp := c.Active("shop")[0].ID, make(chan struct{}, 1)
	ctx, stop := context.WithCancel(t.Context())
	var answering sync.WaitGroup
	defer answering.Wait()
	defer stop()
	answering.Go(func() { nodeapi.ServeRelayed(ctx, n.Link, agent(c, n.Link, "far", id, hungUp), nil, c.Logger) })
	near := httptest.NewServer(agent(c, c.Link, "near", "", nil))
	defer near.Close()
	reader := http.Header{"X-Nomad-Token": {c.Token(`namespace "default" { capabilities = ["read-logs"] }`)}}

	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, near.URL+"/v1/client/follow/"+id, nil)
	request.Header = reader
	reply, err := http.DefaultClient.Do(request)
	c.Must(err)
	if line, _ := bufio.NewReader(reply.Body).ReadString('\n'); line != "far\n" {
		t.Errorf("a stream began with %q", line)
	}
	c.Must(reply.Body.Close())
	<-hungUp

	socket, _, err := websocket.Dial(ctx, near.URL+"/v1/client/echo/"+id, &websocket.DialOptions{HTTPHeader: reader}) //nolint:bodyclose // Dial does
	c.Must(err)
	c.Must(socket.Write(ctx, websocket.MessageText, []byte("hello ")))
	if _, text, err := socket.Read(ctx); string(text) != "hello far" {
		t.Errorf("the websocket gave %q, %v", text, err)
	}
	_ = socket.CloseNow()

	do := func(token, method, path string, body any) routetest.Response {
		return routetest.Do(t, token, method, near.URL+path, body)
	}
	do(routetest.Root, "PUT", "/v1/client/metadata", `{"NodeID":"`+n.ID+`"}`).Want(200, `far{"NodeID"`)
	do(routetest.Root, "PUT", "/v1/client/metadata", "{}").Want(200, "near{}")
	do(routetest.Root, "PUT", "/v1/client/metadata?node_id=absent", "{}").Want(404, "node not found")
	do(routetest.Root, "GET", "/v1/client/follow/absent", nil).Want(404, "alloc not found")
	// The leader refuses a token that may do nothing there, and the node one that may do something else.
	for _, rules := range []string{"", `namespace "default" { policy = "read" }`} {
		refusal := do(c.Token(rules), "GET", "/v1/client/follow/"+id, nil).Want(403, "nomad.namespace:read-logs")
		if refusal.Header.Get(wire.DecisionHeader) == "" {
			t.Errorf("a refusal has no decision: %v", refusal.Header)
		}
	}
}
