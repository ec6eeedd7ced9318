//go:build clients

package clients_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/cli/command"
	"muster/internal/cli/migrate"
)

// oldRoot is the management token of a cluster that is migrated from.
const oldRoot = "22222222-2222-4222-8222-222222222222"

// relay passes requests on to an agent, and drops the connection of each that pass refuses.
func relay(t *testing.T, to agenttest.API, pass func(*http.Request) bool) string {
	address, _ := url.Parse(to.URL())
	proxy := httputil.NewSingleHostReverseProxy(address)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !pass(r) {
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// A move is a migration whose source is behind a relay that fails the test on anything but a consistent read.
type move struct {
	t                     *testing.T
	kind, from, to, token string
	secrets               []string // that must never be printed
}

func newMove(t *testing.T, kind string, from, to agenttest.API) *move {
	return &move{t: t, kind: kind, to: to.URL(), token: oldRoot, secrets: []string{oldRoot, root}, from: relay(t, from, func(r *http.Request) bool {
		if query := r.URL.Query(); r.Method != http.MethodGet || query.Has("stale") || kind == "consul" && !query.Has("consistent") {
			t.Errorf("the source got %s %s", r.Method, r.URL)
		}
		return true
	})}
}

type outcome struct {
	t     *testing.T
	text  string
	Kinds []struct {
		Kind                              string
		Created, Replaced, Equal, Missing int
	}
	Findings []struct{ Kind, Name, State, Reason string }
}

func (m *move) run(code int, args ...string) outcome {
	m.t.Helper()
	var stdout, stderr strings.Builder
	target := map[string]string{"consul": "-http-addr", "nomad": "-address"}[m.kind]
	args = append([]string{m.kind, "-format=json", "-from", m.from, "-from-token-file", write(m.t, "token", m.token+"\r\n"), target, m.to, "-token", root}, args...)
	got := migrate.Command.Run(args, command.Terminal{Stdout: &stdout, Stderr: &stderr})
	o := outcome{t: m.t, text: stdout.String() + stderr.String()}
	if got != code || code != 1 && json.Unmarshal([]byte(stdout.String()), &o) != nil {
		m.t.Fatalf("exit code %d, want %d\n%s", got, code, o.text)
	}
	for _, secret := range m.secrets {
		if strings.Contains(o.text, secret) {
			m.t.Errorf("the secret %s was printed:\n%s", secret, o.text)
		}
	}
	return o
}

func (o outcome) says(fragments ...string) {
	o.t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(o.text, fragment) {
			o.t.Errorf("no %q in\n%s", fragment, o.text)
		}
	}
}

// finds requires exactly those findings, each given as its state, its kind and the end of its name.
func (o outcome) finds(want ...string) outcome {
	o.t.Helper()
	for _, f := range o.Findings {
		at := slices.IndexFunc(want, func(w string) bool {
			name, ok := strings.CutPrefix(w, f.State+": "+f.Kind+": ")
			return ok && strings.HasSuffix(f.Name, name)
		})
		if at < 0 {
			o.t.Errorf("unexpected finding %+v", f)
		} else {
			want = slices.Delete(slices.Clone(want), at, at+1)
		}
	}
	if len(want) > 0 {
		o.t.Errorf("not found: %q", want)
	}
	return o
}

func (o outcome) writes() (n int) {
	for _, k := range o.Kinds {
		n += k.Created + k.Replaced
	}
	return n
}

// sameAnswers holds the target's answers against the source's, for each token and request.
func sameAnswers(t *testing.T, from, to agenttest.API, secrets []string, requests ...string) {
	t.Helper()
	seen := map[bool]int{}
	for _, secret := range secrets {
		for _, request := range requests {
			method, path, _ := strings.Cut(request, " ")
			want, got := from.Do(secret, method, path, nil), to.Do(secret, method, path, nil)
			if seen[want.Status == http.StatusForbidden]++; got.Status != want.Status {
				t.Errorf("%s with %q: %d in the source, and in the target %d %s", request, secret, want.Status, got.Status, got.Body)
			}
		}
	}
	if len(seen) != 2 {
		t.Errorf("the requests tell nothing apart: %v", seen)
	}
}

// runReference runs consul or nomad until the test ends or stop is called.
func runReference(t *testing.T, argv ...string) (stop func()) {
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Stdout = agenttest.NewLog(t)
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(stop)
	return stop
}

func consulSettings(ports agenttest.Ports) string {
	return fmt.Sprintf(`disable_update_check = true
		node_name = "old"
		bind_addr = "127.0.0.1"
		log_level = "err"
		performance { raft_multiplier = 1 }
		ports { http = %d, serf_lan = %d, server = %d, dns = -1, grpc = -1, serf_wan = -1 }`, ports.HTTP, ports.Gossip, ports.Cluster)
}

// nomadSettings keep Nomad on loopback. Its Consul is a port of this test's, where nobody listens.
func nomadSettings(ports agenttest.Ports, dataDir string) string {
	return fmt.Sprintf(`data_dir = %q
		log_level = "error"
		bind_addr = "127.0.0.1"
		disable_update_check = true
		advertise { http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }
		ports { http = %d, rpc = %d, serf = %d }
		consul { address = %q, auto_advertise = false, server_auto_join = false, client_auto_join = false }
		`, dataDir, ports.HTTP, ports.Cluster, ports.Gossip, agenttest.Loopback(ports.Spare))
}
