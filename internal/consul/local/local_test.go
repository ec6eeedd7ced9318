package local

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/route/routetest"
	"muster/internal/cluster"
	"muster/internal/consul/catalog"
	"muster/internal/lib/hcltree"
)

const (
	root = routetest.Root
	node = routetest.NodeName
)

// An agent is a registry on a real one-server cluster.
type agent struct {
	*routetest.Server
	t        *testing.T
	registry *Registry
	slot     atomic.Value // the acl.Secret for entries from files
	log      logBuffer
}

type logBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) count(fragment string) int {
	l.Lock()
	defer l.Unlock()
	return strings.Count(l.text.String(), fragment)
}

// settings reads service and check blocks.
func settings(t *testing.T, text string) Settings {
	t.Helper()
	var file struct {
		Services []Definition `key:"service"`
		Definition
	}
	tree, err := hcltree.Parse([]byte(text))
	must(t, err)
	must(t, hcltree.Decoder{}.Decode(tree, &file))
	for i := range file.Services {
		must(t, file.Services[i].Normalize())
	}
	for i := range file.Check {
		must(t, file.Check[i].Normalize())
	}
	return Settings{
		Node:     catalog.Node{Node: node, Address: "127.0.0.1", Datacenter: routetest.Datacenter, Meta: file.Meta},
		Services: file.Services, Checks: file.Check, UpdateInterval: time.Hour,
	}
}

func start(t *testing.T, config Config, file string) *agent {
	t.Helper()
	a := &agent{Server: routetest.New(t), t: t}
	a.slot.Store(acl.Secret(root))
	config.NodeName, config.Datacenter = node, routetest.Datacenter
	config.Link = a.Link
	config.FileToken = func() acl.Secret { return a.slot.Load().(acl.Secret) }
	config.Logger = hclog.New(&hclog.LoggerOptions{Output: &a.log.text, Mutex: &a.log})
	var err error
	a.registry, err = Open(config, settings(t, file))
	must(t, err)
	t.Cleanup(a.registry.Close)
	a.Serve(append(a.registry.Routes(), catalog.Routes(routetest.Datacenter, catalog.CentralConfig{})...), cluster.LeaderTask{Prepare: func(ctx context.Context) error {
		// In an agent, the leader enters the node from gossip.
		return catalog.Register(ctx, a.Cluster, catalog.Registration{
			Node: catalog.Node{Node: node, Address: "127.0.0.1"}, Checks: []catalog.Check{{Node: node, CheckID: catalog.SerfCheckID, Status: catalog.Passing}},
		}, acl.Housekeeping)
	}})
	a.settle()
	return a
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// settle waits for the sync, however slow the machine.
func (a *agent) settle() {
	a.t.Helper()
	eventually(a.t, "the sync", func() bool {
		a.registry.mu.Lock()
		defer a.registry.mu.Unlock()
		return a.registry.progress.done == a.registry.progress.wanted
	})
}

func (a *agent) resync() {
	a.registry.Resync()
	a.settle()
}

func (a *agent) put(secret, path string, body any) routetest.Response {
	a.t.Helper()
	defer a.settle()
	return a.Do(secret, "PUT", "/v1/agent/"+path, body)
}

// inCatalog lists the node's service IDs, then its checks with their statuses.
func (a *agent) inCatalog() string {
	var words []string
	state := a.State()
	for _, s := range catalog.ServicesOn(state, node) {
		words = append(words, s.ID)
	}
	for _, c := range catalog.ChecksOn(state, node) {
		if c.CheckID != catalog.SerfCheckID || c.Status != catalog.Passing { // that one is always there
			words = append(words, c.CheckID+"="+string(c.Status))
		}
	}
	return strings.Join(words, " ")
}

func (a *agent) wantCatalog(want string) {
	a.t.Helper()
	a.settle()
	if got := a.inCatalog(); got != want {
		a.t.Fatalf("the catalog has %q, want %q", got, want)
	}
}

func (a *agent) awaitCatalog(want string) {
	a.t.Helper()
	eventually(a.t, want, func() bool { return a.inCatalog() == want })
}

func TestOfficialClientRegistersAndReads(t *testing.T) {
	a := start(t, Config{}, "")
	client := a.Client(root).Agent()
	must(t, client.ServiceRegister(&api.AgentServiceRegistration{
		ID: "shop/a", Name: "shop", Address: "10.0.0.1", Port: 80, Tags: []string{"blue"}, Weights: &api.AgentWeights{},
		Checks: api.AgentServiceChecks{{TTL: "1h"}, {}, {TTL: "1h", Status: "passing"}},
	}))
	a.wantCatalog("shop/a service:shop/a:1=critical service:shop/a:2=passing")

	got, meta, err := client.Service("shop/a", nil)
	must(t, err)
	if got.Meta == nil || got.Proxy != nil || got.Connect != nil || got.Datacenter != "dc1" || got.Weights.Passing != 1 ||
		got.TaggedAddresses["lan_ipv4"].Port != 80 || got.ContentHash == "" || got.ContentHash != meta.LastContentHash {
		t.Errorf("got %+v", got)
	}
	for filter, want := range map[string]int{"blue in Tags": 1, "Port == 81": 0} {
		if services, err := client.ServicesWithFilter(filter); err != nil || len(services) != want {
			t.Errorf("%s: %v, %v", filter, services, err)
		}
	}
	a.Do(root, "GET", "/v1/agent/health/service/name/shop?format=text", nil).Want(503, "critical")
	must(t, client.UpdateTTL("service:shop/a:1", "slow", "warn"))
	a.Do(root, "GET", "/v1/agent/health/service/id/shop/a", nil).Want(429, `"AggregatedStatus":"warning"`, `"Output":"slow"`)
	a.put(root, "check/pass/service%3Ashop/a%3A1?note=ok", nil).Want(200)
	if checks, err := client.ChecksWithFilter("Output == ok"); err != nil || len(checks) != 1 || checks["service:shop/a:1"].Type != "ttl" {
		t.Errorf("%v, %v", checks, err)
	}

	must(t, client.EnableServiceMaintenance("shop/a", "new disk"))
	a.put(root, "service/register?replace-existing-checks", `{"id": "shop/a", "name": "shop", "enable_tag_override": true, "Future": 1,
		"check": {"check_id": "service:shop/a:1", "ttl": 3600000000000}}`).Want(200)
	a.wantCatalog("shop/a _service_maintenance:shop/a=critical service:shop/a:1=passing")
	a.Do(root, "GET", "/v1/agent/health/service/name/shop", nil).Want(503, `"maintenance"`, "new disk", `"EnableTagOverride":true`)
	must(t, client.DisableServiceMaintenance("shop/a"))
	a.Do(root, "GET", "/v1/agent/health/service/name/shop", nil).Want(200)
	must(t, client.EnableNodeMaintenance(""))
	must(t, client.ServiceDeregister("shop/a"))
	a.wantCatalog("_node_maintenance=critical")
	must(t, client.DisableNodeMaintenance())
	a.wantCatalog("")
}

func TestMistakesAreNamed(t *testing.T) {
	a := start(t, Config{}, `check { name = "tcp", tcp = "127.0.0.1:1", interval = "1h" }`)
	for _, c := range []struct {
		path, body string
		status     int
		want       string
	}{
		{"service/register", `null`, 400, "JSON object"},
		{"service/register", `{"Name": "a"`, 400, "decode failed"},
		{"service/register", `{"Port": 1}`, 400, "Missing service name"},
		{"service/register", `{"Name": "a", "Port": "x"}`, 400, "port: expected a whole number"},
		{"service/register", `{"Name": "consul"}`, 400, "servers' own entry"},
		{"service/register", `{"Name": "a", "Connect": {"SidecarService": {}}}`, 400, "No port is free"},
		{"service/register", `{"Name": "a", "Checks": [{"CheckID": "x", "TTL": "1s"}, {"CheckID": "x", "TTL": "1s"}]}`, 400, "two checks"},
		{"service/register", `{"Name": "a", "x": ` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `}`, 400, "nested"},
		{"check/register", `{"Name": "a", "TTL": "nope"}`, 400, "invalid duration"},
		{"check/register", `{"Name": "a", "TTL": "1s", "ServiceID": "nope"}`, 400, "does not exist"},
		{"check/register", `{"Name": "serfHealth", "TTL": "1s"}`, 400, "reserved"},
		{"check/register", `{"Name": "a", "ScriptArgs": ["true"], "Interval": "1s"}`, 400, "enable_script_checks"},
		{"check/update/tcp", `{"Status": "fine"}`, 400, "Invalid check status"},
		{"check/pass/tcp", "", 400, "does not have associated TTL"},
		{"check/pass/nope", "", 404, "Unknown check ID"},
		{"service/deregister/nope", "", 404, "Unknown service ID"},
		{"service/deregister/", "", 400, "Missing service ID"},
		{"maintenance", "", 400, "Missing value for enable"},
	} {
		a.put(root, c.path, c.body).Want(c.status, c.want)
	}
	a.wantCatalog("tcp=critical")
}

func TestEntriesOfOthersAreProtected(t *testing.T) {
	a := start(t, Config{}, `service { id = "p1", name = "payroll", check { ttl = "1h" } } check { name = "disk", ttl = "1h" }`)
	web := a.Token(`service "web" { policy = "write" }`)
	for path, body := range map[string]string{
		"service/register":                   `{"ID": "p1", "Name": "web"}`,
		"service/register?":                  `{"Name": "web", "Check": {"CheckID": "service:p1", "TTL": "1h"}}`,
		"service/register?&":                 `{"Name": "web", "Check": {"CheckID": "disk", "TTL": "1h"}}`,
		"check/register":                     `{"Name": "x", "ServiceID": "p1", "TTL": "1h"}`,
		"check/register?":                    `{"Name": "x", "TTL": "1h"}`,
		"service/deregister/p1":              "",
		"service/maintenance/p1?enable=true": "",
		"maintenance?enable=true":            "",
		"check/pass/service:p1":              "",
		"check/deregister/disk":              "",
	} {
		if reply := a.put(web, path, body).Want(403, "Permission denied"); strings.Contains(reply.Body, "payroll") {
			t.Errorf("%s names a hidden service: %s", path, reply.Body)
		}
	}
	a.put(web, "service/register", `{"Name": "web", "Check": {"TTL": "1h", "Status": "passing"}}`).Want(200)
	a.wantCatalog("p1 web disk=critical service:p1=critical service:web=passing")
	for path, status := range map[string]int{
		"agent/services": 200, "agent/checks": 200, "muster/agent/sync": 200, "agent/health/service/id/web": 503,
		"agent/service/p1": 403, "agent/health/service/id/p1": 403,
	} {
		body := a.Do(web, "GET", "/v1/"+path, nil).Want(status).Body
		if strings.Contains(body, "payroll") || strings.Contains(body, "disk") || status != 403 && (strings.Contains(body, "p1") || !strings.Contains(body, "web")) {
			t.Errorf("%s: %s", path, body)
		}
	}
}

func TestAWaitingReadWakesAndIsAuthorisedAgain(t *testing.T) {
	a := start(t, Config{}, `service { name = "web" }`)
	reader := a.Token(`service "web" { policy = "read" }`)
	wait := func() <-chan routetest.Response {
		hash := a.Do(reader, "GET", "/v1/agent/service/web", nil).Header.Get("X-Consul-ContentHash")
		a.registry.mu.Lock()
		a.registry.changed.Fire()
		a.registry.mu.Unlock()
		done := make(chan routetest.Response, 1)
		go func() { done <- a.Do(reader, "GET", "/v1/agent/service/web?hash="+hash, nil) }()
		eventually(t, "the read to wait", func() bool {
			a.registry.mu.Lock()
			defer a.registry.mu.Unlock()
			return a.registry.changed.Awaited()
		})
		return done
	}
	done := wait()
	a.put(root, "service/register", `{"Name": "other"}`).Want(200)
	a.put(root, "service/register", `{"Name": "web", "Port": 81}`).Want(200)
	(<-done).Want(200, `"Port":81`)

	done = wait()
	a.Revoke(reader)
	a.put(root, "service/register", `{"Name": "web", "Port": 82}`).Want(200)
	(<-done).Want(403, "ACL not found")
}

func TestAPolledCheckReachesTheCatalog(t *testing.T) {
	var status atomic.Int64
	status.Store(200)
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))
	defer target.Close()
	a := start(t, Config{}, fmt.Sprintf(`check { name = "up", http = %q, interval = "1s" }`, target.URL))
	a.awaitCatalog("up=passing")
	status.Store(500)
	a.awaitCatalog("up=critical")
}

func TestAliases(t *testing.T) {
	a := start(t, Config{}, `service { name = "web", check { ttl = "1h", status = "passing" } }
		check { name = "near", alias_service = "web" }
		check { name = "far", alias_node = "beta", alias_service = "db" }`)
	a.awaitCatalog("web far=critical near=passing service:web=passing")
	a.put(root, "check/warn/service:web", nil)
	a.Do(root, "PUT", "/v1/catalog/register", `{"Node": "beta", "Address": "10.0.0.2", "Service": {"Service": "db"}}`).Want(200)
	a.awaitCatalog("web far=passing near=warning service:web=warning")

	blind := a.Token(`node "alpha" { policy = "write" }`)
	a.put(blind, "check/register", `{"Name": "spy", "AliasNode": "beta", "Status": "passing"}`).Want(200)
	a.put(root, "service/deregister/web", nil)
	a.awaitCatalog("far=passing near=critical spy=critical")
	a.Do(root, "GET", "/v1/agent/checks", nil).Want(200, "its token lacks permission 'node:read'")
}

func TestReload(t *testing.T) {
	a := start(t, Config{}, `service { name = "kept", check { ttl = "1h" } } service { name = "dropped" } check { name = "gone", ttl = "1h" }`)
	a.put(root, "service/register", `{"Name": "api"}`).Want(200)
	a.put(root, "check/pass/service:kept", nil).Want(200)
	a.put(root, "service/maintenance/dropped?enable=true", nil).Want(200)
	must(t, a.registry.Reload(settings(t, `service { name = "kept", port = 2, check { ttl = "2h" } } service { name = "new" } meta { rack = "r2" }`)))
	const want = "api kept new service:kept=passing"
	a.wantCatalog(want)
	a.Do(root, "GET", "/v1/catalog/node/alpha", nil).Want(200, `"rack":"r2"`, `"Port":2`)

	if err := a.registry.Reload(settings(t, `check { name = "x", ttl = "1h", service_id = "nope" }`)); err == nil {
		t.Error("a check of an unknown service was accepted")
	}
	a.resync()
	a.wantCatalog(want)
	a.Do(root, "GET", "/v1/catalog/node/alpha", nil).Want(200, `"rack":"r2"`)
}

func serviceIDs(r *Registry) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.services))
}
