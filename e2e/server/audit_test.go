package server_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/audit"
)

type auditLog struct {
	t    *testing.T
	path string
}

func newAuditLog(t *testing.T) auditLog { return auditLog{t, filepath.Join(t.TempDir(), "audit.json")} }

func (l auditLog) hcl(more ...string) string {
	return fmt.Sprintf(`audit { enabled = true, sink "s" { path = %q, delivery_guarantee = "best-effort", %s } }`, l.path, strings.Join(more, ", "))
}

func (l auditLog) text() string {
	text, err := os.ReadFile(l.path)
	if err != nil {
		l.t.Fatal(err)
	}
	return string(text)
}

func (l auditLog) lines() (lines []audit.Line) {
	for text := range strings.Lines(l.text()) {
		var line audit.Line
		if !strings.HasSuffix(text, "\n") { // it is being written
			break
		} else if err := json.Unmarshal([]byte(text), &line); err != nil {
			l.t.Fatalf("%q: %v", text, err)
		}
		lines = append(lines, line)
	}
	return lines
}

// want waits for the line with the method, path and status of want, and compares the rest.
func (l auditLog) want(want audit.Line) {
	l.t.Helper()
	var got audit.Line
	agenttest.Eventually(l.t, fmt.Sprintf("%+v", want), func() bool {
		return slices.ContainsFunc(l.lines(), func(line audit.Line) bool {
			got = line
			return line.Method == want.Method && line.Path == want.Path && line.Status == want.Status
		})
	})
	if want.Decision == "any" && got.Decision != "" {
		want.Decision = got.Decision
	}
	if want.Via == "any" && got.Via != "" {
		want.Via = got.Via
	}
	if want.Time, want.Remote = got.Time, got.Remote; got != want || got.Time.IsZero() || !strings.HasPrefix(got.Remote, "127.0.0.1:") {
		l.t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func holder(a agenttest.API, secret string) route.AuditedToken {
	var token struct{ AccessorID string }
	a.Do(secret, "GET", "/v1/acl/token/self", nil).Into(&token)
	return route.AuditedToken{Accessor: token.AccessorID}
}

func TestAuditIsOffByDefaultAndGoesInTheDataDirectory(t *testing.T) {
	dir := t.TempDir()
	log := auditLog{t, filepath.Join(dir, "audit", "audit.json")}
	for _, hcl := range []string{"", "audit { enabled = true }"} {
		if _, err := os.Stat(filepath.Dir(log.path)); err == nil {
			t.Fatal("there is an audit directory")
		}
		a := agenttest.Run(t, "-data-dir", dir, "-hcl", hcl)
		for range 200 {
			a.Do("", "GET", "/v1/agent/services", nil).Want(200)
		}
		if err := a.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if n := len(log.lines()); n != 200 {
		t.Errorf("%d lines after the shutdown", n)
	}
	if info, _ := os.Stat(log.path); info.Mode() != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("mode %v", info.Mode())
	}
}

func TestAuditThroughAClientAgent(t *testing.T) {
	atServer, atClient := newAuditLog(t), newAuditLog(t)
	server := agenttest.Start(t, agenttest.Deny, atServer.hcl())
	secret := server.Token("app", `key_prefix "app/" { policy = "write" }`)
	app, lent := holder(server.API, secret), holder(server.API, secret)
	lent.Slot = "default"
	client := agenttest.Run(t, "-data-dir", t.TempDir(), "-node", "web", "-retry-join", agenttest.Loopback(server.Ports.Gossip), "-hcl", atClient.hcl(),
		"-hcl", fmt.Sprintf(`acl { enabled = true, default_policy = "deny", tokens { default = %q } }`, secret))
	client.AwaitLeader()
	client.Do(root, "PUT", "/v1/kv/other", "x").Want(200)
	anonymous := route.AuditedToken{Accessor: "00000000-0000-0000-0000-000000000002", Anonymous: true}
	for _, tc := range []struct {
		secret, query string
		audit.Line
	}{
		{secret, "", audit.Line{Method: "PUT", Path: "/v1/kv/app/a", Status: 200, AuditedToken: app}},
		{secret, "?index=1", audit.Line{Method: "GET", Path: "/v1/kv/app/a", Status: 200, AuditedToken: app}},
		{"", "", audit.Line{Method: "PUT", Path: "/v1/kv/app/b", Status: 200, AuditedToken: lent}},
		{secret, "", audit.Line{Method: "PUT", Path: "/v1/kv/db", Status: 403, AuditedToken: app, Missing: "key:write"}},
		{secret, "", audit.Line{Method: "GET", Path: "/v1/kv/?recurse", Status: 200, AuditedToken: app, Missing: "key:read", Filtered: true}},
		{"anonymous", "", audit.Line{Method: "PUT", Path: "/v1/kv/c", Status: 403, AuditedToken: anonymous, Missing: "key:write"}},
		{"wrong", "", audit.Line{Method: "PUT", Path: "/v1/kv/d", Status: 403, AuditedToken: route.AuditedToken{Unknown: true}, Missing: "key:write"}},
		{secret, "", audit.Line{Method: "GET", Path: "/v1/acl/replication", Status: 200, AuditedToken: app}},
	} {
		reply := client.Do(tc.secret, tc.Method, tc.Path+tc.query, nil).Want(tc.Status)
		if told := reply.Header.Get("X-Muster-Caller"); told != "" {
			t.Errorf("the client was told %s", told)
		}
		tc.API, tc.Decision = "consul", reply.Header.Get(wire.DecisionHeader)
		atClient.want(tc.Line)
		tc.Via = "web"
		atServer.want(tc.Line)
	}
	server.Do("", "GET", "/v1/kv/?keys", nil)
	atServer.want(audit.Line{API: "consul", Method: "GET", Path: "/v1/kv/?keys", Status: 200, AuditedToken: anonymous, Decision: "any", Missing: "key:read", Filtered: true})

	agenttest.Eventually(t, "the client's own row", func() bool {
		return strings.Contains(server.Do(root, "GET", "/v1/catalog/node/web", nil).Body, `"lan"`)
	})
	if text := atServer.text(); strings.Contains(text, "/v1/muster/node") {
		t.Errorf("a node's own requests are in the log:\n%s", text)
	}
}

func TestAuditOfTheScheduler(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the task is a Unix command")
	}
	atServer, atClient := newAuditLog(t), newAuditLog(t)
	server := agenttest.StartNomad(t, agenttest.NomadACL, atServer.hcl())
	server.BootstrapNomad()
	atServer.want(audit.Line{API: "nomad", Method: "PUT", Path: "/v1/acl/bootstrap", Namespace: "default", Status: 200})
	client := agenttest.RunNomad(t, agenttest.NomadACL, agenttest.NomadClient, agenttest.ServedBy(server.API), atClient.hcl())
	client.AwaitLeader()
	secret := server.NomadToken("nothing", `node { policy = "read" }`)
	reply := client.Do(secret, "GET", "/v1/job/web?namespace=prod", nil).Want(403)
	refused := audit.Line{API: "nomad", Method: "GET", Path: "/v1/job/web", Namespace: "prod", Status: 403,
		AuditedToken: holder(server.API, secret), Decision: reply.Header.Get(wire.DecisionHeader), Missing: "nomad.namespace:read-job"}
	atClient.want(refused)
	refused.Via = "any"
	atServer.want(refused)

	// A stream has its line while it is open.
	manager, jobs := holder(server.API, root), server.Nomad(root)
	if _, err := client.Nomad(root).EventStream().Stream(t.Context(), nil, 0, nil); err != nil {
		t.Fatal(err)
	}
	atClient.want(audit.Line{API: "nomad", Method: "GET", Path: "/v1/event/stream", Namespace: "default", Status: 200, AuditedToken: manager})

	// A websocket passes the relay's proxy on the server, and ends on the client.
	task := nomad.NewTask("t", "raw_exec").SetConfig("command", "/bin/sleep").SetConfig("args", []string{"600"})
	if _, _, err := jobs.Jobs().Register(nomad.NewServiceJob("web", "web", "global", 50).AddTaskGroup(nomad.NewTaskGroup("g", 1).AddTask(task)), nil); err != nil {
		t.Fatal(err)
	}
	defer server.StopJobs(root)
	var running []*nomad.AllocationListStub
	agenttest.Eventually(t, "the task", func() bool {
		running, _, _ = jobs.Allocations().List(nil)
		return len(running) == 1 && running[0].ClientStatus == nomad.AllocClientStatusRunning
	})
	path := "/v1/client/allocation/" + running[0].ID + "/exec"
	conn, _, err := websocket.Dial(t.Context(), server.URL()+path+"?task=t&command="+url.QueryEscape(`["/bin/echo", "hello"]`), //nolint:bodyclose // Dial closes it
		&websocket.DialOptions{HTTPHeader: http.Header{"X-Nomad-Token": {root}}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.CloseNow() }()
	if _, _, err := conn.Read(t.Context()); err != nil {
		t.Fatal(err)
	}
	atServer.want(audit.Line{API: "nomad", Method: "GET", Path: path, Namespace: "default", Status: 101, AuditedToken: manager})
	agenttest.Eventually(t, "the node's line", func() bool {
		return slices.ContainsFunc(atClient.lines(), func(l audit.Line) bool { return l.Path == path && l.Status == 101 && l.AuditedToken == manager })
	})
}

func TestTheAuditLogHoldsNoSecret(t *testing.T) {
	log := newAuditLog(t)
	a, scheduler := agenttest.StartBoth(t, agenttest.Deny+"\n"+log.hcl()+"\n"+`http_config { block_endpoints = ["/v1/acl/clone"] }`, agenttest.NomadACL)
	secret := a.Token("nothing", "")
	var session, query struct{ ID string }
	agenttest.Eventually(t, "the node's own row", func() bool {
		return strings.Contains(a.Do(root, "GET", "/v1/health/state/passing", nil).Body, "serfHealth")
	})
	a.Do(root, "PUT", "/v1/session/create", nil).Into(&session)
	a.Do(root, "POST", "/v1/query", api.PreparedQueryDefinition{Session: session.ID, Token: secret, Service: api.ServiceQuery{Service: "web"}}).Into(&query)
	sent := 0
	send := func(method, target string, header http.Header) {
		request, err := http.NewRequestWithContext(t.Context(), method, target, strings.NewReader(`{"SecretID": "`+secret+`"}`))
		if err != nil {
			t.Fatal(err)
		}
		request.Header = header
		reply, err := http.DefaultTransport.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		_ = reply.Body.Close()
		sent++
	}
	before := len(log.lines())
	for base, routes := range map[string][]route.Route{a.URL(): a.Routes(), scheduler.URL(): a.NomadRoutes()} {
		for _, rt := range routes {
			method, path, flag := rt.Parts()
			value := "x"
			for prefix, id := range map[string]string{"/v1/acl/": root, "/v1/query/": query.ID, "/v1/session/": session.ID} {
				if strings.HasPrefix(path, prefix) && !strings.Contains(path, "{node") {
					value = id
				}
			}
			path = strings.TrimSuffix(wildcard.ReplaceAllString(path, value), "{$}")
			send(method, base+path+"?"+flag, http.Header{"X-Consul-Token": {secret}, "X-Nomad-Token": {secret}})
			send(method, base+path+"?"+flag, http.Header{"Authorization": {"Bearer " + secret}})
			send(method, base+path+"?token="+secret+"&"+flag, http.Header{})
			// No route serves these.
			send("PATCH", base+path, http.Header{})
			send(method, base+"/"+path, http.Header{})
			send(method, base+path+"?%zz&token="+secret, http.Header{})
			send(method, base+"/v2"+path+"/"+secret, http.Header{})
		}
	}
	if err := a.Close(); err != nil {
		t.Fatal(err)
	}
	for text := range strings.Lines(log.text()) {
		for _, hidden := range []string{root, secret, session.ID, query.ID} {
			if strings.Contains(text, hidden) {
				t.Fatalf("a secret is in %s", text)
			}
		}
	}
	if n := len(log.lines()) - before; n < sent {
		t.Errorf("%d lines for %d requests", n, sent)
	}
	log.want(audit.Line{API: "consul", Method: "PUT", Path: "/v1/acl/clone/{...}", Status: 403})
}

func TestHostileNamesStayOneAuditLine(t *testing.T) {
	log := newAuditLog(t)
	_, scheduler := agenttest.StartBoth(t, "", log.hcl())
	const name = "a\n{\"status\":200}\u2028\\"
	scheduler.Do("", "GET", "/v1/job/"+url.PathEscape(name)+"?namespace="+url.QueryEscape("\r\x1b\xff"+name), nil).Want(404)
	log.want(audit.Line{API: "nomad", Method: "GET", Path: "/v1/job/" + name, Namespace: "\r\x1b\ufffd" + name, Status: 404})
	long := "/v1/job/" + strings.Repeat("x", 100_000)
	scheduler.Do("", "GET", long, nil).Want(404)
	log.want(audit.Line{API: "nomad", Method: "GET", Path: long[:2048] + "…", Namespace: "default", Status: 404})
}

func TestTheAuditLogRotates(t *testing.T) {
	log := newAuditLog(t)
	a := agenttest.Run(t, "-dev", "-hcl", log.hcl("rotate_bytes = 1000", "rotate_max_files = 2", `mode = "0660"`))
	files := func() []string {
		all, _ := filepath.Glob(filepath.Join(filepath.Dir(log.path), "*"))
		return all
	}
	seen := map[string]bool{}
	agenttest.Eventually(t, "four rotations", func() bool {
		a.Do("", "GET", "/v1/agent/services", nil).Want(200)
		for _, path := range files() {
			seen[path] = true
		}
		return len(seen) > 4
	})
	if err := a.Close(); err != nil {
		t.Fatal(err)
	}
	agenttest.Eventually(t, "the old files to go", func() bool { return len(files()) == 3 })
	for _, path := range files() {
		info, err := os.Stat(path)
		if err != nil || len(auditLog{t, path}.lines()) == 0 || info.Mode() != fs.FileMode(0o660) && runtime.GOOS != "windows" {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}
