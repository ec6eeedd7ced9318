//go:build unix

package watch_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"

	"muster/internal/agent/agenttest"
	"muster/internal/consul/watch"
)

// An agent answers a watch's requests, given how many came before. Once answer reports false, requests block.
type agent struct {
	asked  atomic.Int64
	answer func(w http.ResponseWriter, before int64) bool
}

func (a *agent) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if !a.answer(w, a.asked.Add(1)-1) {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	return w.Result(), nil
}

// run runs a watch of the services, and returns a function that waits for a text in its log.
func run(t *testing.T, handler string, answer func(http.ResponseWriter, int64) bool) (logged func(string)) {
	log := agenttest.NewLog(t)
	runner := watch.Runner{Transport: &agent{answer: answer}, Logger: hclog.New(&hclog.LoggerOptions{Output: log})}
	runner.Set([]watch.Definition{{Type: "services", Handler: handler}})
	t.Cleanup(func() { runner.Set(nil) })
	return func(text string) {
		t.Helper()
		agenttest.Eventually(t, "the log to say "+text, func() bool { return strings.Contains(log.String(), text) })
	}
}

func TestARefusalIsLoggedThoughAnOutageCameFirst(t *testing.T) {
	t.Parallel()
	logged := run(t, "true", func(w http.ResponseWriter, before int64) bool {
		if before == 0 {
			http.Error(w, "No known Consul servers", http.StatusInternalServerError)
		} else {
			http.Error(w, "Permission denied", http.StatusForbidden)
		}
		return true
	})
	logged("Permission denied")
}

func TestAProcessThatAHandlerLeavesRunningMayStillPrint(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	handler := fmt.Sprintf("cd %q; (until [ -e go ] || [ ! -d $PWD ]; do sleep 0.02; done; echo more; touch alive) & echo its cause; exit 3", dir)
	logged := run(t, handler, func(w http.ResponseWriter, before int64) bool {
		w.Header().Set("X-Consul-Index", "1")
		w.Header().Set("X-Consul-LastContact", "0")
		fmt.Fprint(w, "{}")
		return before == 0
	})
	logged("exit status 3: its cause")
	if err := os.WriteFile(filepath.Join(dir, "go"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	agenttest.Eventually(t, "the process to outlive its print", func() bool {
		_, err := os.Stat(filepath.Join(dir, "alive"))
		return err == nil
	})
}
