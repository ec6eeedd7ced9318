package requests_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
)

// A slip is a request with the status and text of its reply.
type slip struct {
	request, body string
	status        int
	text          string
}

func try(a agenttest.API, slips []slip) {
	a.T.Helper()
	for _, s := range slips {
		method, path, _ := strings.Cut(s.request, " ")
		a.Do("", method, path, s.body).Want(s.status, s.text)
	}
}

func statusWithHeader(t *testing.T, method, url, name, value string) int {
	request, _ := http.NewRequestWithContext(t.Context(), method, url, nil)
	request.Header.Set(name, value)
	reply, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return reply.StatusCode
}

func TestNoSlipOnTheConsulAPIDestroysAnything(t *testing.T) {
	a := agenttest.Start(t)
	const node = `"Node": "n", "Address": "127.0.0.9"`
	try(a.API, []slip{
		{"PUT /v1/kv/app/a", "kept", 200, "true"},
		{"DELETE /v1/kv/app?recurse=false", "", 200, "true"},
		{"DELETE /v1/kv/app//?recurse", "", 200, "true"},
		{"DELETE /v1/kv/x/..?recurse", "", 200, "true"},
		{"DELETE /v1/kv?recurse", "", 404, "no route"},
		{"DELETE /v1/kv/app?recurse=never", "", 400, "neither true nor false"},
		{"DELETE /v1/kv/app?recurse=false&recurse", "", 400, "more than once"},
		{"DELETE /v1/kv/?recurse&prefix=old", "", 400, `"prefix"`},
		{"DELETE /v1/kv/?recurse&separator=/", "", 400, `"separator"`},
		{"DELETE /v1/kv/app/a?cas=", "", 400, "?cas"},
		{"DELETE /v1/kv/app/a?ns=default&ns=team", "", 400, "more than once"},
		{"DELETE /v1/kv/app/a?datacenter=dc9", "", 400, "No path"},
		{"PUT /v1/kv/app/a?acquire=", "lost", 400, ""},
		{"PUT /v1/txn", `[{"KV": {"Verb": "delete-tree", "Prefix": "old"}}]`, 400, "no Key"},
		{"PUT /v1/txn", `[{"KV": {"Verb": "delete", "Key": "app/a", "Namespace": "team"}}]`, 400, "no namespaces"},
		{"PUT /v1/session/create", `{"ServiceChecks": [{"ID": "c", "Namespace": "team"}]}`, 400, "no namespaces"},

		{"PUT /v1/catalog/register", `{` + node + `, "meta": {"rack": "r1"}, "service": {"name": "web", "enable_tag_override": true},
			"check": {"id": "c", "name": "alive", "service_id": "web", "definition": {"args": ["true"]}}}`, 200, "true"},
		{"GET /v1/catalog/service/web?node-meta=rack:r1&tag=&tag=", "", 200, `"ServiceEnableTagOverride":true`},
		{"GET /v1/health/checks/web", "", 200, `"CheckID":"c"`},
		{"GET /v1/health/checks/web", "", 200, `"ScriptArgs":["true"]`},
		{"PUT /v1/catalog/register", `{` + node + `, "Service": {"Service": "db", "Checks": [{"TTL": "1s"}]}}`, 400, "beside Service"},
		{"PUT /v1/catalog/register", `{` + node + `, "Check": {"Name": "c", "HTTP": "http://db"}}`, 400, "within Definition"},
		{"PUT /v1/catalog/register", `{` + node + `, "Service": {"Service": "db", "Partition": "team"}}`, 400, "no namespaces"},
		{"PUT /v1/catalog/deregister", `{"Node": "n", "ServiceID": ""}`, 400, "is empty"},
		{"PUT /v1/catalog/deregister", `{"Node": "n", "check_id": null}`, 400, "is empty"},
		{"PUT /v1/catalog/deregister", `{"Node": "n", "Service": "web"}`, 400, `no field "service"`},
		{"PUT /v1/catalog/deregister", `{"Node": "n", "Partition": "team"}`, 400, "no namespaces"},
		{"PUT /v1/catalog/deregister", `{"Node": "n", "service_id": "db"}`, 200, "true"},
		{"GET /v1/catalog/node/n", "", 200, `"web"`},
		{"PUT /v1/catalog/deregister", `{"Node": "n", "Address": "", "ServiceID": "", "CheckID": ""}`, 200, "true"},
		{"GET /v1/catalog/node/n", "", 200, "null"},

		{"PUT /v1/agent/service/register", `{"Name": "db", "Checks": [null]}`, 400, "holds a null"},
		{"PUT /v1/agent/service/register", `{"Name": "db", "Check": {"Definition": {"TTL": "1s"}}}`, 400, "catalog's form"},
		{"PUT /v1/agent/service/register", `{"Name": "db", "ID": "other", "id": "db"}`, 400, "is set already"},
		{"GET /v1/agent/service/db", "", 404, ""},
	})
	for _, header := range []string{"X-Consul-Namespace", "X-Consul-Partition"} {
		if got := statusWithHeader(t, "DELETE", a.URL()+"/v1/kv/app/a", header, "team"); got != http.StatusBadRequest {
			t.Errorf("%s: status %d", header, got)
		}
	}
	a.Do("", "GET", "/v1/kv/app/a?raw", nil).Want(http.StatusOK, "kept")
	misspelt := a.Do("", "PUT", "/v1/agent/service/register", `{"Name": "db", "Prot": 1}`).Want(http.StatusOK)
	if got := misspelt.Header.Get(wire.WarningHeader); !strings.Contains(got, `"Prot"`) {
		t.Errorf("got the warning %q", got)
	}
}

func TestALargeBodyIsNotReadForATokenThatNoBodyCouldHelp(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	web := a.Token("web", `service "web" { policy = "write" }`)
	notJSON := strings.Repeat("?", 100<<10)
	for _, path := range []string{"/v1/catalog/register", "/v1/agent/service/register"} {
		a.Do("", "PUT", path, notJSON).Want(http.StatusForbidden, "Permission denied")
		a.Do(web, "PUT", path, notJSON).Want(http.StatusBadRequest, "decode failed")
	}
}

func TestATransactionGetsANodeByItsIDFirst(t *testing.T) {
	const id = "3f1c9a52-7d0e-4b6a-9c11-5e2b8d4f7a60"
	try(agenttest.Start(t).API, []slip{
		{"PUT /v1/catalog/register", `{"Node": "one", "Address": "127.0.0.8", "ID": "` + id + `"}`, 200, "true"},
		{"PUT /v1/catalog/register", `{"Node": "two", "Address": "127.0.0.9"}`, 200, "true"},
		{"PUT /v1/txn", `[{"Node": {"Verb": "get", "Node": {"Node": "two", "ID": "` + id + `"}}}]`, 200, `"Node":"one"`},
	})
}

func TestCentralSettingsAreMergedOnRequestAndWakeWatchers(t *testing.T) {
	a := agenttest.Start(t)
	const merged = "/v1/health/connect/web?merge-central-config"
	try(a.API, []slip{
		{"PUT /v1/catalog/register", `{"Node": "n", "Address": "127.0.0.9", "Service": {"Kind": "connect-proxy", "Service": "p", "Port": 1, "Proxy": {
			"DestinationServiceName": "web", "Config": {"handshake_timeout_ms": 1}, "Upstreams": [{"DestinationName": "db"}]}}}`, 200, "true"},
		{"PUT /v1/config", `{"Kind": "proxy-defaults", "Name": "global", "Config": {"handshake_timeout_ms": 2, "local_connect_timeout_ms": 3}}`, 200, "true"},
	})
	index := a.Do("", "GET", merged, nil).Want(http.StatusOK, `{"handshake_timeout_ms":1,"local_connect_timeout_ms":3}`).Index()
	woken := make(chan routetest.Response)
	go func() { woken <- a.Do("", "GET", merged+"&index="+index, nil) }()
	a.Do("", "PUT", "/v1/config", api.ServiceConfigEntry{
		Kind: api.ServiceDefaults, Name: "web", LocalConnectTimeoutMs: 4, UpstreamConfig: &api.UpstreamConfiguration{Defaults: &api.UpstreamConfig{ConnectTimeoutMs: 5}},
	}).Want(http.StatusOK)
	want := []string{`{"handshake_timeout_ms":1,"local_connect_timeout_ms":4}`, `{"connect_timeout_ms":5}`}
	(<-woken).Want(http.StatusOK, want...)
	for _, path := range []string{"catalog/service/p", "catalog/connect/web", "health/service/p", "catalog/node-services/n"} {
		a.Do("", "GET", "/v1/"+path+"?merge-central-config=", nil).Want(http.StatusOK, want...)
		a.Do("", "GET", "/v1/"+path, nil).Want(http.StatusOK, `{"handshake_timeout_ms":1}`)
	}
}
