//go:build clients

// Package clients_test drives Muster with real outside programs, which must be
// on PATH: consul, nomad, vault, dig, prometheus, promtool, traefik and haproxy.
package clients_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

const (
	root    = agenttest.Root
	readWeb = `service "web" { policy = "read" } node_prefix "" { policy = "read" } `
)

func write(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// background runs a program until the test ends.
func background(t testing.TB, argv ...string) {
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Stdout = agenttest.NewLog(t)
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
}

func get(url string) string {
	reply, err := http.Get(url)
	if err != nil {
		return "no connection"
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		return strconv.Itoa(reply.StatusCode)
	}
	return string(body)
}

// launch serves id over HTTP and registers it with a real check, which fails while the result is set.
func launch(t *testing.T, a *agenttest.Agent, id, service string) *atomic.Bool {
	sick := new(atomic.Bool)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/health" && sick.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, id)
	}))
	t.Cleanup(server.Close)
	a.Do(root, "PUT", "/v1/agent/service/register", api.AgentServiceRegistration{
		ID: id, Name: service, Address: "127.0.0.1", Port: server.Listener.Addr().(*net.TCPAddr).Port,
		Tags:  []string{"traefik.enable=true", fmt.Sprintf("traefik.http.routers.%s.rule=PathPrefix(`/%[1]s`)", service)},
		Check: &api.AgentServiceCheck{HTTP: server.URL + "/health", Interval: "1s"},
	}).Want(http.StatusOK)
	return sick
}

func TestProxiesAndPrometheusFollowTheCatalog(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	sick := launch(t, a, "web-1", "web")
	launch(t, a, "web-2", "web")
	launch(t, a, "payroll-1", "payroll")
	a.Do(root, "PUT", "/v1/agent/token/dns", api.AgentToken{Token: a.Token("dns", readWeb)}).Want(http.StatusOK)
	ports, consul := agenttest.ReservePorts(t), agenttest.Loopback(a.Ports.HTTP)
	traefik, haproxy, prometheus := agenttest.Loopback(ports.HTTP), agenttest.Loopback(ports.HTTPS), agenttest.Loopback(ports.Spare)

	background(t, "traefik", "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
		"--entryPoints.web.address="+traefik, "--providers.providersThrottleDuration=100ms",
		"--providers.consulCatalog.endpoint.address="+consul, "--providers.consulCatalog.endpoint.token="+a.Token("traefik", readWeb),
		"--providers.consulCatalog.exposedByDefault=false",
		"--providers.consulCatalog.watch=true", "--providers.consulCatalog.refreshInterval=10m") // so only blocking queries bring changes
	background(t, "haproxy", "-db", "-f", write(t, "haproxy.cfg", fmt.Sprintf(`
global
  maxconn 100
defaults
  mode http
  timeout connect 2s
  timeout client 5s
  timeout server 5s
resolvers muster
  nameserver muster %s
  accepted_payload_size 8192
  timeout resolve 500ms
  hold valid 500ms
  hold obsolete 500ms
listen web
  bind %s
  balance roundrobin
  server-template web 4 _web._tcp.service.consul resolvers muster resolve-prefer ipv4 resolve-opts allow-dup-ip init-addr none
`, agenttest.Loopback(a.Ports.DNS), haproxy)))
	background(t, "prometheus", "--storage.tsdb.path="+t.TempDir(), "--web.listen-address="+prometheus, "--config.file="+write(t, "prometheus.yml",
		fmt.Sprintf(`scrape_configs: [{job_name: all, consul_sd_configs: [{server: %q, token: %q, refresh_interval: 1s}]}]`,
			consul, a.Token("prometheus", readWeb+`agent "alpha" { policy = "read" }`))))

	reach := func(want ...string) {
		for _, proxy := range []string{traefik, haproxy} {
			agenttest.Eventually(t, fmt.Sprint(proxy, " to reach ", want), func() bool {
				var got []string
				for range 12 {
					got = append(got, get("http://"+proxy+"/web"))
				}
				slices.Sort(got)
				return slices.Equal(slices.Compact(got), want)
			})
		}
	}
	targets := func() string { return get("http://" + prometheus + "/api/v1/targets") }
	reach("web-1", "web-2")
	agenttest.Eventually(t, "targets", func() bool { return strings.Contains(targets(), `"__meta_consul_service_id":"web-2"`) })
	if got := get("http://" + traefik + "/payroll"); got != "404" || strings.Contains(targets(), "payroll") {
		t.Errorf("a service that the tokens may not read was discovered: %s", got)
	}
	sick.Store(true)
	reach("web-2")
	agenttest.Eventually(t, "a critical target", func() bool { return strings.Contains(targets(), `"__meta_consul_health":"critical"`) })
}

func TestConsulsOwnCommandLineAndDig(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	reader, dir := a.Token("reader", readWeb), t.TempDir()
	dig := fmt.Sprintf("dig @127.0.0.1 -p %d ", a.Ports.DNS)
	for _, step := range [][2]string{
		{"consul members", "alive"},
		{"consul info", "state = Leader"},
		{"consul operator raft list-peers", "leader"},
		{"consul kv put era before", "Success"},
		{"consul kv put -token " + reader + " era never", `to allow: key "era" { policy = "write" }`},
		{"consul acl policy read -name reader", "node_prefix"},
		{"consul lock jobs/a true", ""},
		{"consul services register -name web -address 127.0.0.7 -port 80", "Registered"},
		{dig + "web.service.consul", "NXDOMAIN"},
		{"consul acl set-agent-token default " + reader, "successfully"},
		{dig + "+short web.service.consul SRV", "1 1 80 7f000007.addr.dc1.consul."},
		{dig + "+short +tcp -x 127.0.0.1", "alpha.node.dc1.consul."},
		{"consul snapshot save backup.snap", "Saved and verified"},
		{"consul kv put era after", "Success"},
		{"consul snapshot restore backup.snap", "Restored"},
		{"consul kv get era", "before"},
	} {
		argv := strings.Fields(step[0])
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "CONSUL_HTTP_ADDR=" + a.URL(), "CONSUL_HTTP_TOKEN=" + root, "CHECKPOINT_DISABLE=1"}
		out, err := cmd.CombinedOutput()
		if refused := strings.Contains(step[1], "to allow"); (err != nil) != refused || !strings.Contains(string(out), step[1]) {
			t.Fatalf("%s: %v, want %q in\n%s", step[0], err, step[1], out)
		}
	}
}
