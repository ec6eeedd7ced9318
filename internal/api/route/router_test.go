package route_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/store"
)

const root = routetest.Root

type box struct {
	Name string
	Tags []string
}

var (
	boxes  = store.NewTable("boxes", func(b *box) string { return b.Name })
	putBox = store.NewCommand("boxes.put", func(tx *store.Tx, b box) (bool, error) {
		boxes.Put(tx, &b)
		return true, nil
	})
)

// A shop is a small feature whose boxes are guarded like keys.
type shop struct {
	*routetest.Server
	evaluations atomic.Int32
	polled      chan struct{} // receives each time a list request is admitted
}

func openShop(t *testing.T) *shop {
	s := &shop{Server: routetest.New(t), polled: make(chan struct{}, 1000)}
	write := []acl.Permission{acl.KeyWrite}
	put := func(r *route.Request) (any, error) {
		b := box{Name: r.PathValue("name")}
		if err := r.DecodeOptional(&b); err != nil {
			return nil, err
		}
		return putBox.Run(r.Context(), r, b)
	}
	s.Serve([]route.Route{
		{Pattern: "PUT /box/{name...}", Doc: "put", Needs: []acl.Need{acl.KeyWrite.On("{name}")}, MaxBody: 100, Handle: put},
		{Pattern: "PUT /forgetful/{name}", Doc: "checks nothing", Checks: write, Handle: put},
		{Pattern: "PUT /v1/acl/{id}", Doc: "touches every box", Checks: write, Handle: func(r *route.Request) (any, error) {
			var needs []acl.Need
			for b := range boxes.Scan(r.State, "") {
				needs = append(needs, acl.KeyWrite.OnStored(b.Name))
			}
			return nil, r.Require(needs...)
		}},
		{
			Pattern: "GET /boxes", Doc: "list", Filters: []acl.Permission{acl.KeyRead}, Shared: true,
			Watch: func(*route.Request) store.Topic {
				s.polled <- struct{}{}
				return boxes.Topic()
			},
			Handle: func(r *route.Request) (any, error) {
				s.evaluations.Add(1)
				all := slices.Collect(boxes.Scan(r.State, ""))
				return route.Filter(r, slices.DeleteFunc(all, func(b *box) bool { return !r.FilterRow(acl.KeyRead.OnStored(b.Name)) }))
			},
		},
	})
	return s
}

// watch starts a blocking list and returns once the server has admitted it.
func (s *shop) watch(secret string) <-chan routetest.Response {
	index := s.Do(secret, "GET", "/boxes", nil).Index()
	for len(s.polled) > 0 {
		<-s.polled
	}
	reply := make(chan routetest.Response, 1)
	go func() { reply <- s.Do(secret, "GET", "/boxes?wait=1m&index="+index, nil) }()
	<-s.polled
	return reply
}

func TestARefusalExplainsItselfAndIsRecorded(t *testing.T) {
	s := openShop(t)
	reply := s.Do(s.Token("\nkey_prefix \"a/\" { policy = \"read\" }"), "PUT", "/box/a/b", nil)
	id := reply.Header.Get(wire.DecisionHeader)
	want := `Permission denied: token with AccessorID 'accessor-1' lacks permission 'key:write' on "a/b"
because: policy "test" line 2, key_prefix "a/", grants only read
to allow: key "a/b" { policy = "write" }
add to: policy "test"
decision: ` + id
	if reply.Want(403).Body != want || reply.Header.Get(wire.MissingHeader) != "key:write" {
		t.Errorf("got\n%s\n%v", reply.Body, reply.Header)
	}
	if record := s.Decisions.Get(id); record == nil || record.Request != "PUT /box/a/b" || record.Checks[0].Rule != `key_prefix "a/" { policy = "read" }` {
		t.Errorf("recorded %+v", record)
	}
}

func TestAnonymousAndUnknownTokensKeepOneLine(t *testing.T) {
	s := openShop(t)
	for secret, want := range map[string]string{
		"":      `Permission denied: anonymous token lacks permission 'key:write' on "x". The anonymous token is used implicitly when a request does not specify a token.`,
		"wrong": "ACL not found",
	} {
		reply := s.Do(secret, "PUT", "/box/x", nil).Want(403)
		if reply.Body != want || reply.Header.Get(wire.MissingHeader) != "key:write" || s.Decisions.Get(reply.Header.Get(wire.DecisionHeader)) == nil {
			t.Errorf("got %q with %v", reply.Body, reply.Header)
		}
	}
}

func TestARefusalNamesEveryCheckButNoHiddenRow(t *testing.T) {
	s := openShop(t)
	for _, name := range []string{"open/1", "open/2", "payroll", "pension"} {
		s.Do(root, "PUT", "/box/"+name, nil).Want(200)
	}
	reply := s.Do(s.Token(`key_prefix "open/" { policy = "read" } key_prefix "pay" { policy = "deny" }`), "PUT", "/v1/acl/hunter2", nil)
	reply.Want(403, `on "open/1"`, `also lacks permission 'key:write' on "open/2"`)
	if strings.Contains(reply.Body, "pay") || strings.Count(reply.Body, "lacks permission") != 3 {
		t.Errorf("hidden rows show in\n%s", reply.Body)
	}
	if record := s.Decisions.Get(reply.Header.Get(wire.DecisionHeader)); len(record.Checks) != 4 || strings.Contains(record.Request, "hunter2") {
		t.Errorf("recorded %+v", record)
	}
}

func TestAListThatFiltersNothingIsNotSent(t *testing.T) {
	s := routetest.New(t)
	read, open := []acl.Permission{acl.KeyRead}, []acl.Need{acl.OperatorRead.Need()}
	all := func(r *route.Request) (any, error) { return slices.Collect(boxes.Scan(r.State, "")), nil }
	s.Serve([]route.Route{
		{Pattern: "PUT /box/{name}", Doc: "put", Needs: []acl.Need{acl.KeyWrite.On("{name}")}, Handle: func(r *route.Request) (any, error) {
			return putBox.Run(r.Context(), r, box{Name: r.PathValue("name")})
		}},
		{Pattern: "GET /plain", Doc: "list", Filters: read, Handle: all},
		{Pattern: "GET /shared", Doc: "list", Filters: read, Watch: route.Watching(boxes.Topic()), Shared: true, Handle: all},
		{Pattern: "GET /guarded", Doc: "list", Needs: open, Filters: read, Handle: all},
		{Pattern: "GET /widened", Doc: "list", Filters: read, RevealsMore: []acl.Permission{acl.KeyringRead}, Handle: func(r *route.Request) (any, error) {
			r.Allows(acl.KeyringRead.Need())
			return all(r)
		}},
		{Pattern: "GET /stream", Doc: "list", Filters: read, Handle: func(*route.Request) (any, error) {
			return route.Stream(func(w http.ResponseWriter) error { _, err := io.WriteString(w, "secret"); return err }), nil
		}},
	})
	reader := s.Token(`operator = "read"`)
	lists := []string{"/plain", "/plain?pretty", "/shared", "/guarded", "/widened"}
	for _, path := range lists {
		s.Do(reader, "GET", path, nil).Want(http.StatusOK) // there is no row to show yet
	}
	s.Do(root, "PUT", "/box/secret", nil).Want(http.StatusOK)
	s.Do(root, "GET", "/shared", nil).Want(http.StatusInternalServerError) // or the next reader would be given this reply
	for _, path := range append(lists, "/stream") {
		if reply := s.Do(reader, "GET", path, nil).Want(http.StatusInternalServerError, "filtered none"); strings.Contains(reply.Body, "secret") {
			t.Errorf("%s gave %s", path, reply.Body)
		}
	}
}

func TestAHandlerThatChecksNothingCannotWrite(t *testing.T) {
	s := openShop(t)
	s.Do("", "PUT", "/forgetful/x", nil).Want(500)
	if boxes.Len(s.State()) != 0 {
		t.Error("the write went through")
	}
	defer func() {
		if recover() == nil {
			t.Error("a route with no declaration was added")
		}
	}()
	s.Router.Add(route.Route{Pattern: "GET /open", Doc: "open", Handle: func(*route.Request) (any, error) { return nil, nil }})
}

func TestReadersWhoSeeTheSameRowsShareOneEvaluation(t *testing.T) {
	s := openShop(t)
	s.Do(root, "PUT", "/box/a", nil)
	s.Do(root, "PUT", "/box/b", nil)
	var group sync.WaitGroup
	for i := range 40 {
		name := []string{"a", "b"}[i%2]
		secret := s.Token(fmt.Sprintf(`key %q { policy = "read" } key "own-%d" { policy = "write" }`, name, i))
		group.Go(func() {
			reply := s.Do(secret, "GET", "/boxes", nil)
			if reply.Body != `[{"Name":"`+name+`","Tags":null}]` || reply.Header.Get(wire.FilteredHeader) != "true" {
				t.Errorf("reader of %s got %s, %v", name, reply.Body, reply.Header)
			}
		})
	}
	group.Wait()
	if n := s.evaluations.Load(); n != 2 {
		t.Errorf("%d evaluations for two views", n)
	}
}

func TestDifferentQueriesNeverShareAReply(t *testing.T) {
	s := openShop(t)
	s.Do(root, "PUT", "/box/a", nil)
	s.Do(root, "GET", "/boxes?x=1?filter=Name==b", nil).Want(200, `"a"`)
	s.Do(root, "GET", "/boxes?x=1&filter=Name==b", nil).Want(200, "[]")
}

func TestABlockingQueryWakesAndIsAuthorisedAgain(t *testing.T) {
	s := openShop(t)
	kept, revoked := s.Token(`key_prefix "" { policy = "read" }`), s.Token(`key_prefix "" { policy = "read" }`)
	first, second := s.watch(kept), s.watch(revoked)
	s.Revoke(revoked)
	s.Do(root, "PUT", "/box/news", nil)
	(<-first).Want(200, "news")
	(<-second).Want(403, "ACL not found")
	s.Do(root, "GET", "/boxes?index=999999&wait=1ms", nil).Want(200, "news")
}

func TestEachKindOfRouteKeepsToItsPort(t *testing.T) {
	s := routetest.New(t)
	whoAsks := func(r *route.Request) (any, error) { return r.AgentName(), nil }
	s.Serve([]route.Route{
		{Pattern: "GET /local", Doc: "local", Public: "a test", Runs: route.OnAgent, Handle: whoAsks},
		{Pattern: "GET /node", Doc: "node", For: route.Nodes, Handle: whoAsks},
	})
	s.Do(root, "GET", "/local", nil).Want(200)
	s.Do(root, "GET", "/node", nil).Want(404)
	for path, served := range map[string]bool{"/local": false, "/node": true} {
		if _, err := s.Link.Call(t.Context(), link.Call{Method: "GET", Path: path, Token: root}, nil); (err == nil) != served {
			t.Errorf("%s on the cluster port: %v", path, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	s := openShop(t)
	s.Do(root, "PUT", "/box/a", `{"tags": ["x"], "Newer": 1}`).Want(200)
	filter := func(expression string) string { return "/boxes?filter=" + url.QueryEscape(expression) }
	for _, c := range []struct {
		method, path, body string
		status             int
		text               string
	}{
		{"GET", "/nowhere", "", 404, "no route"},
		{"POST", "/boxes", "", 405, "not allowed"},
		{"GET", "/boxes?wait=5", "", 400, "Invalid wait"},
		{"GET", "/boxes?index=-1", "", 400, "?index"},
		{"GET", "/boxes?stale&consistent", "", 400, "?stale"},
		{"GET", "/boxes?ns=blue", "", 400, "namespaces"},
		{"GET", "/boxes?dc=dc9", "", 400, "No path to datacenter"},
		{"GET", "/boxes?a=%zz", "", 400, "query string"},
		{"GET", filter(`"x" in Tags`), "", 200, `"a"`},
		{"GET", filter(`Name == "((((((((("`), "", 200, "[]"},
		{"GET", filter(`Name ==`), "", 400, "Invalid filter"},
		{"GET", filter(`Colour == "red"`), "", 400, "Colour"},
		{"GET", filter(`Name matches "("`), "", 400, "Invalid filter"},
		{"GET", filter(strings.Repeat("(", 30) + `Name == "a"` + strings.Repeat(")", 30)), "", 400, "nested too deeply"},
		{"PUT", "/box/a%0Ab", "", 400, "control character"},
		{"GET", "/boxes/../boxes", "", 404, "no route"},
		{"PUT", "/box/a", `{"Tags": 1}`, 400, "field Tags cannot be a JSON number"},
		{"PUT", "/box/a", `{"Tags": [`, 400, "Request decode failed"},
		{"PUT", "/box/a", "\ufeff{}", 200, "true"},
		{"PUT", "/box/a", strings.Repeat(" ", 8<<20), 413, "max size: 100"},
	} {
		s.Do(root, c.method, c.path, c.body).Want(c.status, c.text)
	}
}

func TestBodiesAreCappedBeforeTheyAreRead(t *testing.T) {
	s := openShop(t)
	for _, rest := range []string{
		"Content-Length: 99999999999\r\n\r\n",
		"Transfer-Encoding: chunked\r\n\r\n200\r\n" + strings.Repeat(" ", 0x200) + "\r\n",
	} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(s.URL, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(conn, "PUT /box/a HTTP/1.1\r\nHost: x\r\nAuthorization: bearer "+root+"\r\n"+rest)
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil || reply.StatusCode != http.StatusRequestEntityTooLarge {
			t.Fatalf("%.30q: %v, %v", rest, reply, err)
		}
		_ = conn.Close()
		_ = reply.Body.Close()
	}
}
