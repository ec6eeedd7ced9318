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
