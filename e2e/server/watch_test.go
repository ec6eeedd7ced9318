//go:build unix

package server_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

func TestWatchesCallTheirHandlersAndFollowAReload(t *testing.T) {
	t.Parallel()
	posts := make(chan string, 16)
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posts <- r.Method + " " + r.Header.Get("X-Key") + " " + string(body)
		w.WriteHeader(http.StatusTeapot)
	}))
	t.Cleanup(hook.Close)
	dir := t.TempDir()
	file, calls := filepath.Join(dir, "watches.hcl"), filepath.Join(dir, "calls")
	configure := func(watches ...string) {
		if err := os.WriteFile(file, []byte("watches = ["+strings.Join(watches, ",\n")+"]"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	ofKey := fmt.Sprintf(`{ type = "key", key = "a", token = %q, args = ["sh", "-c", "cat >> %s"] }`, agenttest.Root, calls)
	configure(ofKey, `{ type = "key", key = "private", handler = "true" }`)
	a := agenttest.Run(t, "-server", "-bootstrap", "-data-dir", t.TempDir(), "-config-file", file, "-hcl", agenttest.Deny)
	called := func(times int, last string) {
		t.Helper()
		agenttest.Eventually(t, fmt.Sprint("call ", times, " with ", last), func() bool {
			text, _ := os.ReadFile(calls)
			lines := strings.Split(strings.TrimSpace(string(text)), "\n")
			return len(lines) == times && strings.Contains(lines[times-1], last)
		})
	}
	logged := func(text string) {
		t.Helper()
		agenttest.Eventually(t, "the log to say "+text, func() bool { return strings.Contains(a.Log.String(), text) })
	}
	called(1, "null")
	a.Do(agenttest.Root, "PUT", "/v1/kv/a", "one").Want(http.StatusOK)
	called(2, `"Value":"b25l"`)
	logged(`key:read`)

	powerless, _, err := a.Client(agenttest.Root).ACL().TokenCreate(&api.ACLToken{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	configure(ofKey, fmt.Sprintf(`{ type = "services", token = %q, handler_type = "http", http_handler_config { path = "%s/?s3cret", header { x-key = ["k"] } } }`, powerless.SecretID, hook.URL))
	a.Do(agenttest.Root, "PUT", "/v1/agent/reload", nil).Want(http.StatusOK)
	if got := <-posts; got != "POST k {}\n" {
		t.Errorf("a watch with a powerless token posted %q", got)
	}
	logged("ACLs may have left entries out")
	logged("answered 418")
	a.Do(agenttest.Root, "PUT", "/v1/kv/a", "two").Want(http.StatusOK)
	called(3, `"Value":"dHdv"`)

	for watch, fault := range map[string]string{
		`{ type = "key", args = ["true"] }`:                                                                                             "single key",
		`{ type = "nodes", key = "a", args = ["true"] }`:                                                                                "Invalid parameters: [key]",
		`{ type = "checks", state = "bad", args = ["true"] }`:                                                                           "state must be",
		`{ type = "nodes", args = ["true"], http_handler_config { timeout = "1s" } }`:                                                   "needs handler_type",
		`{ type = "nodes", handler_type = "http", http_handler_config { path = "http://localhost", header { x-key = ["s3cret\n"] } } }`: "HTTP does not allow",
		`{ type = "nodes" }`:                                 "exactly one of args",
		`{ type = "nodes", handler_type = "http" }`:          "must be a URL",
		`{ type = "nodes", args = ["true"], argz = ["ls"] }`: "watches.argz",
	} {
		configure(watch)
		a.Do(agenttest.Root, "PUT", "/v1/agent/reload", nil).Want(http.StatusBadRequest, "watches.hcl: line 1", fault)
	}
	if seen := a.Log.String() + a.Do(agenttest.Root, "GET", "/v1/agent/self", nil).Body; strings.Contains(seen, "s3cret") || strings.Contains(seen, agenttest.Root) {
		t.Errorf("a secret is in: %s", seen)
	}
}

func TestAnOperatorReadsTheHostAndTheCatalogsSize(t *testing.T) {
	t.Parallel()
	client := agenttest.Start(t).Client("")
	for _, s := range []*api.AgentService{
		{ID: "1", Service: "web"}, {ID: "2", Service: "web", Connect: &api.AgentServiceConnect{Native: true}},
		{Service: "proxy", Kind: api.ServiceKindConnectProxy, Port: 1, Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: "web"}},
	} {
		if _, err := client.Catalog().Register(&api.CatalogRegistration{Node: "other", Address: "192.0.2.1", Service: s}, nil); err != nil {
			t.Fatal(err)
		}
	}
	agenttest.Eventually(t, "the counts", func() bool {
		usage, _, err := client.Operator().Usage(nil)
		return err == nil && strings.HasPrefix(fmt.Sprint(usage.Usage["dc1"]), "{2 3 4 map[api-gateway:0 connect-native:1 connect-proxy:1 ingress-gateway:0 mesh-gateway:0 terminating-gateway:0] 2 ")
	})
	host, err := client.Agent().Host()
	if memory, _ := host["Memory"].(map[string]any); err != nil || memory["total"] == nil || host["Disk"] == nil {
		t.Errorf("got %v, %v", host, err)
	}
}
