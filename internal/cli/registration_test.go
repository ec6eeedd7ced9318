package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/cli/command"
)

// A check's header and body are secrets, which marshal as hidden unless revealed.
func TestRegisteredCheckSendsItsSecrets(t *testing.T) {
	var seen atomic.Value
	target := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen.Store(r.Method + " " + r.Header.Get("Authorization") + " " + string(body))
	}))
	defer target.Close()
	path := filepath.Join(t.TempDir(), "web.hcl")
	definition := `service { name = "web", check {
		http = "` + target.URL + `", interval = "1s", method = "POST", body = "ping", header { Authorization = ["key"] }
	} }`
	if err := os.WriteFile(path, []byte(definition), 0o600); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	args := []string{"services", "register", "-http-addr", agenttest.Start(t).URL(), path}
	if commands("consul").Run(args, command.Terminal{Stdout: &out, Stderr: &out}) != 0 {
		t.Fatal(out.String())
	}
	agenttest.Eventually(t, "the check to run", func() bool { return seen.Load() != nil })
	if got, want := seen.Load(), "POST key ping"; got != want {
		t.Errorf("the check sent %q, want %q", got, want)
	}
}

func TestAFileRegistersAndRemovesAServiceWithItsSidecar(t *testing.T) {
	path, a := filepath.Join(t.TempDir(), "web.json"), agenttest.Start(t)
	const definition = "\ufeff" + `{"Service": {"id": "my-id", "name": "web", "port": 80, "connect": [{"sidecar_service": {"check": {"ttl": "1h"},
		"proxy": {"config": [{"bind_port": 7}], "upstreams": [{"destination_name": "db", "local_bind_port": 9191}]}}}]}}`
	if err := os.WriteFile(path, []byte(definition), 0o600); err != nil {
		t.Fatal(err)
	}
	run := func(verb string) {
		var out strings.Builder
		if commands("consul").Run([]string{"services", verb, "-http-addr", a.URL(), path}, command.Terminal{Stdout: &out, Stderr: &out}) != 0 {
			t.Fatal(out.String())
		}
	}
	run("register")
	a.Do("", "GET", "/v1/agent/health/service/id/my-id-sidecar-proxy", nil).Want(503, `"Port":21000`, `"bind_port":7`, `"LocalBindPort":9191`, `"Type":"ttl"`)
	run("deregister")
	a.Do("", "GET", "/v1/agent/service/my-id-sidecar-proxy", nil).Want(404)
}
