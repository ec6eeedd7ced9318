package local

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
)

const (
	writeWeb = `service "web" { policy = "write" } `
	webPair  = `{"ID": "my-id", "Name": "web", "Port": 80, "Connect": {"SidecarService": {"Check": {"TTL": "1h"}}}}`
)

var sidecarPorts = PortRange{21000, 21002}

func (a *agent) service(id string) (s api.AgentService) {
	a.t.Helper()
	a.Do(root, "GET", "/v1/agent/service/"+id, nil).Into(&s)
	return s
}

func (a *agent) wantPorts(want map[string]int) {
	a.t.Helper()
	for id, port := range want {
		if got := a.service(id + "-sidecar-proxy").Port; got != port {
			a.t.Errorf("the sidecar of %s has port %d, want %d", id, got, port)
		}
	}
}

func TestASidecarTakesItsDefaultsFromItsService(t *testing.T) {
	a := start(t, Config{SidecarPorts: sidecarPorts}, `service {
		id = "my-id", name = "web", port = 80, address = "127.0.0.5", tags = ["blue"], meta { k = "v" }
		connect { sidecar_service { proxy {
			config { handshake_timeout_ms = 5, note { a = ["<", true] } }
			upstreams = [{ destination_name = "db", local_bind_port = 9191 }]
		} } }
	}`)
	a.Do(root, "GET", "/v1/agent/service/my-id-sidecar-proxy", nil).Want(200,
		`"Kind":"connect-proxy"`, `"Service":"web-sidecar-proxy"`, `"Tags":["blue"]`, `"Meta":{"k":"v"}`, `"Port":21000`, `"Address":"127.0.0.5"`,
		`"DestinationServiceName":"web","DestinationServiceID":"my-id","LocalServiceAddress":"127.0.0.1","LocalServicePort":80`,
		`"handshake_timeout_ms":5`, `"DestinationType":"service","DestinationName":"db","LocalBindPort":9191`)
	a.awaitCatalog("my-id my-id-sidecar-proxy service:my-id-sidecar-proxy:1=critical service:my-id-sidecar-proxy:2=passing")
	a.registry.mu.Lock()
	defer a.registry.mu.Unlock()
	if got := a.registry.checks["service:my-id-sidecar-proxy:1"].TCP; got != "127.0.0.5:21000" {
		t.Errorf("the check connects to %s", got)
	}
}

func TestSidecarPortsAreKeptAndBounded(t *testing.T) {
	file := func(ids ...string) (text string) {
		for _, id := range ids {
			text += fmt.Sprintf("service { name = %q, connect { sidecar_service {} } }\n", id)
		}
		return text
	}
	config := Config{SidecarPorts: sidecarPorts, Dir: t.TempDir()}
	a := start(t, config, file("b"))
	a.put(root, "service/register", webPair).Want(200)
	must(t, a.registry.Reload(settings(t, file("a", "b"))))
	a.put(root, "service/register", webPair).Want(200)
	a.wantPorts(map[string]int{"b": 21000, "my-id": 21001, "a": 21002})
	a.put(root, "service/register", `{"Name": "c", "Connect": {"SidecarService": {}}}`).Want(400, "ports.sidecar_max_port (21002)")
	a.Do(root, "GET", "/v1/agent/service/c", nil).Want(404)
	must(t, a.registry.Reload(settings(t, `service { name = "a" }`)))
	a.wantCatalog("a my-id my-id-sidecar-proxy service:my-id-sidecar-proxy=critical")
	a.registry.Close()

	a = start(t, config, file("a", "b"))
	a.wantPorts(map[string]int{"a": 21000, "my-id": 21001, "b": 21002})
	must(t, a.registry.Reload(settings(t, "")))
	a.put(root, "service/deregister/my-id", nil).Want(200)
	a.wantCatalog("")
}

func TestASidecarStaysUntilItsServiceGoesOrIsRenamed(t *testing.T) {
	a := start(t, Config{SidecarPorts: sidecarPorts}, "")
	a.put(root, "service/register", webPair).Want(200)
	a.put(root, "service/register", `{"ID": "my-id", "Name": "web", "Tags": ["new"]}`).Want(200)
	a.wantCatalog("my-id my-id-sidecar-proxy service:my-id-sidecar-proxy=critical")
	a.put(root, "service/register", `{"ID": "my-id", "Name": "db"}`).Want(200)
	a.wantCatalog("my-id")
}

func TestARuleForAServiceCoversItsSidecarEverywhere(t *testing.T) {
	a := start(t, Config{SidecarPorts: sidecarPorts}, "")
	web := a.Token(writeWeb + `node_prefix "" { policy = "read" }`)
	a.put(web, "service/register", webPair).Want(200)
	a.put(web, "check/pass/service:my-id-sidecar-proxy", nil).Want(200)
	a.wantCatalog("my-id my-id-sidecar-proxy service:my-id-sidecar-proxy=passing")
	paths := []string{
		"agent/services", "agent/checks", "agent/service/my-id-sidecar-proxy", "agent/health/service/name/web-sidecar-proxy",
		"agent/health/service/id/my-id-sidecar-proxy", "catalog/services", "catalog/service/web-sidecar-proxy", "catalog/connect/web",
		"catalog/node/" + node, "health/node/" + node, "health/state/any", "health/connect/web", "health/checks/web-sidecar-proxy",
	}
	wantSeen := func(secret string, want bool) {
		t.Helper()
		for _, path := range paths {
			reply := a.Do(secret, "GET", "/v1/"+path, nil)
			if got := reply.Status == 200 && strings.Contains(reply.Body, `"web-sidecar-proxy"`); got != want {
				t.Errorf("%s shows the sidecar: %v, want %v: %s", path, got, want, reply.Body)
			}
		}
	}
	wantSeen(web, true)
	wantSeen(a.Token(writeWeb+`node_prefix "" { policy = "read" } service_prefix "web-" { policy = "deny" }`), false)
	wantSeen(web, true)

	// The same ID, name and check, but no longer web's proxy: cached replies must not outlive that.
	a.put(root, "service/register", `{"ID": "my-id-sidecar-proxy", "Name": "web-sidecar-proxy", "Port": 21000}`).Want(200)
	wantSeen(web, false)
	refusal := a.put(web, "service/register", webPair).Want(403, "a stored entry whose name the token may not read")
	if strings.Contains(refusal.Body, "sidecar") {
		t.Errorf("the refusal names the entry: %s", refusal.Body)
	}
	a.put(web, "service/deregister/my-id-sidecar-proxy", nil).Want(403)
	a.put(web, "check/fail/service:my-id-sidecar-proxy", nil).Want(403)
}

func TestARefusedPairIsExplainedInTheOperatorsTerms(t *testing.T) {
	a := start(t, Config{SidecarPorts: sidecarPorts}, "")
	refusal := a.put(a.Token(`service "my-id" { policy = "write" }`), "service/register", webPair).Want(403, `to allow: service "web" { policy = "write" }`)
	if strings.Contains(refusal.Body, "sidecar") || strings.Contains(refusal.Body, "also") {
		t.Errorf("the refusal asks for more than web: %s", refusal.Body)
	}
	denied := a.Token(writeWeb + `service_prefix "" { policy = "deny" }`)
	a.put(denied, "service/register", webPair).Want(403, `the sidecar of "web"`, `to allow: service "web-sidecar-proxy" { policy = "write" }`)
	a.wantCatalog("")
	a.put(root, "service/register", webPair).Want(200)
	a.put(denied, "service/deregister/my-id", nil).Want(403)
	a.wantCatalog("my-id my-id-sidecar-proxy service:my-id-sidecar-proxy=critical")
}

func TestWhatAProxyCannotDoIsRefusedOrWarnedOf(t *testing.T) {
	a := start(t, Config{SidecarPorts: sidecarPorts}, "")
	pair := func(sidecar string) string {
		return `{"Name": "web", "Connect": {"SidecarService": {` + sidecar + `}}}`
	}
	upstream := func(more string) string {
		return `"Proxy": {"Upstreams": [{"DestinationName": "db", "LocalBindPort": 1, ` + more + `}]}`
	}
	for sidecar, want := range map[string]string{
		`"ID": "x"`:                                                                "cannot specify an ID",
		`"Kind": "mesh-gateway"`:                                                   "is a gateway",
		`"Connect": {"SidecarService": {}}`:                                        "a proxy has no sidecar",
		`"Proxy": {"Expose": {"Paths": [{"Path": "/a"}]}}`:                         "ListenerPort",
		`"Proxy": {"EnvoyExtensions": [{"Name": "lua"}]}`:                          "Proxy.EnvoyExtensions",
		`"Proxy": {"Config": {"envoy_public_listener_json": "{}"}}`:                "envoy_public_listener_json",
		`"Proxy": {"Config": {"bind_port": "many"}}`:                               "bind_port",
		upstream(`"DestinationPeer": "p"`):                                         "DestinationPeer",
		`"Proxy": {"Upstreams": [{"DestinationName": "db"}]}`:                      "needs a LocalBindPort",
		upstream(`"Datacenter": ""}, {"DestinationName": "x", "LocalBindPort": 1`): "two upstreams",
	} {
		a.put(root, "service/register", pair(sidecar)).Want(400, want)
	}
	a.wantCatalog("")
	for sidecar, want := range map[string]string{
		`"Proxy": {"Config": {"protocol": "smtp"}}`:                                                `"protocol"`,
		`"Proxy": {"Mode": "transparent"}`:                                                         "",
		upstream(`"MeshGateway": {"Mode": "local"}`):                                               "",
		upstream(`"Datacenter": "dc1", "Config": {"protocol": "tcp", "connect_timeout_ms": "50"}`): "",
	} {
		got := a.put(root, "service/register", pair(sidecar)).Want(200).Header.Get("X-Muster-Warning")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got the warning %q, want %q", sidecar, got, want)
		}
	}
}

func TestANameThatNoCertificateCanHaveIsWarnedOf(t *testing.T) {
	a := start(t, Config{SidecarPorts: sidecarPorts}, "")
	for name, proxy := range map[string]string{
		"my web": `{"DestinationServiceName": "my web"}`, "db:5432": `{"Upstreams": [{"DestinationName": "db:5432", "LocalBindPort": 9191}]}`,
	} {
		body := `{"Name": "web", "Port": 80, "Connect": {"SidecarService": {"Check": {"TTL": "1h"}, "Proxy": ` + proxy + `}}}`
		if got := a.put(root, "service/register", body).Want(200).Header.Get("X-Muster-Warning"); !strings.Contains(got, `can be named "`+name) {
			t.Errorf("%s: got the warning %q", name, got)
		}
	}
}
