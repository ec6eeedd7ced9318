//go:build browser

package console_test

import (
	"flag"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/config"
	"muster/internal/lib/tlsconf/tlstest"
)

var failover = flag.Bool("failover", false, "run over HTTPS against three servers, whose leader is killed once the first page is open")

// start runs the agent that a test's browser talks to, with Consul's API.
func start(t *testing.T, hcl ...string) *agenttest.Agent {
	t.Helper()
	if !*failover {
		return agenttest.Start(t, hcl...)
	}
	return startTrio(t, strings.Join(hcl, "\n"), nil).alpha
}

// startBoth is start for both APIs.
func startBoth(t *testing.T, consulHCL, nomadHCL string) (*agenttest.Agent, agenttest.API) {
	t.Helper()
	if !*failover {
		return agenttest.StartBoth(t, consulHCL, nomadHCL)
	}
	servers := startTrio(t, consulHCL, &nomadHCL)
	return servers.alpha, servers.nomad
}

// A trio is three servers. The browser talks to alpha over HTTPS, beta runs the tasks, and gamma leads at first.
type trio struct {
	t           *testing.T
	alpha, beta *agenttest.Agent
	gamma       *agenttest.Process
	nomad       agenttest.API // beta's, since alpha's takes only HTTPS
	lost        sync.Once
}

// A front is what a browser opens in place of an API that the test calls.
type front struct {
	url string
	*trio
}

// fronts holds a front under the port of each trio's APIs.
var fronts sync.Map

func startTrio(t *testing.T, consulHCL string, nomadHCL *string) *trio {
	t.Helper()
	s := &trio{t: t, gamma: agenttest.NewProcess(t)}
	ca := tlstest.NewCA(t)
	program := config.Consul
	if nomadHCL != nil {
		program = config.Muster
	}
	args := func(name string, ports agenttest.Ports) []string {
		files := ca.Issue(tlstest.ServerName)
		args := []string{"-server", "-node", name, "-data-dir", t.TempDir(), "-hcl", ports.HCL(), "-hcl", consulHCL, "-hcl", fmt.Sprintf(`
			ca_file = %q, cert_file = %q, key_file = %q, verify_outgoing = true, verify_incoming_rpc = true, verify_server_hostname = true
			retry_interval = "100ms", connect { enabled = true }
			autopilot { server_stabilization_time = "1ms", cleanup_dead_servers = false }`, files.CAFile, files.CertFile, files.KeyFile)}
		if name != "gamma" {
			args = append(args, "-retry-join", agenttest.Loopback(s.gamma.Ports.Gossip))
		}
		if nomadHCL == nil {
			return args
		}
		scheduler := *nomadHCL
		if name != "beta" {
			scheduler = strings.ReplaceAll(scheduler, agenttest.NomadClient, "")
		}
		return append(args, "-scheduler-config", agenttest.File(t, fmt.Sprintf("bind_addr = \"127.0.0.1\"\nports { http = %d }\nserver { enabled = true }\n%s", ports.Spare, scheduler)))
	}
	s.gamma.Program = program
	s.gamma.Args = append(args("gamma", s.gamma.Ports), "-bootstrap")
	s.gamma.Start()
	s.gamma.AwaitLeader()
	alpha, beta := agenttest.ReservePorts(t), agenttest.ReservePorts(t)
	s.alpha = agenttest.RunAs(t, program, alpha, append(args("alpha", alpha), "-hcl", fmt.Sprintf("ports { https = %d }", alpha.HTTPS))...)
	s.beta = agenttest.RunAs(t, program, beta, args("beta", beta)...)
	s.nomad = agenttest.API{T: t, Ports: agenttest.Ports{HTTP: beta.Spare}}
	agenttest.Eventually(t, "three voters", func() bool {
		peers, _ := s.alpha.Client("").Status().Peers()
		return len(peers) == 3
	})
	for api, https := range map[int]int{alpha.HTTP: alpha.HTTPS, beta.Spare: alpha.Spare} {
		fronts.Store(api, front{"https://" + agenttest.Loopback(https), s})
		t.Cleanup(func() { fronts.Delete(api) })
	}
	return s
}

// loseLeader kills gamma, waits for another server to lead, and starts gamma again. Only its first call does anything.
func (s *trio) loseLeader() {
	s.lost.Do(func() {
		s.gamma.Kill()
		agenttest.Eventually(s.t, "another leader", func() bool {
			leader, _ := s.alpha.Client("").Status().Leader()
			return leader != "" && leader != agenttest.Loopback(s.gamma.Ports.Cluster)
		})
		s.gamma.Start()
		s.gamma.AwaitLeader()
	})
}

// originOf returns where a browser finds an API.
func originOf(api agenttest.API) string {
	if f, ok := fronts.Load(api.Ports.HTTP); ok {
		return f.(front).url
	}
	return api.URL()
}

// loseLeader does nothing unless the API is a trio's. A test that fills the decision log before
// it opens a page calls it first, since a server's share of that log ends with the server.
func loseLeader(api agenttest.API) {
	if f, ok := fronts.Load(api.Ports.HTTP); ok {
		f.(front).loseLeader()
	}
}

func TestAnOpenPageAndAnEditOutlastTheLeader(t *testing.T) {
	t.Parallel()
	servers := startTrio(t, agenttest.Deny, new(agenttest.NomadACL))
	put(servers.alpha.API, "/v1/kv/motd", "one")
	b := browseAt(t, originOf(servers.alpha.API))
	b.signIn(root)
	if protocol := eval[string](b, `return location.protocol`); protocol != "https:" {
		t.Fatalf("the page came over %s", protocol)
	}
	b.open("key/motd")
	b.fill("Value", "two")
	servers.loseLeader()
	b.click("Save")
	b.sees("main", "Saved.")
	servers.beta.Do(root, "GET", "/v1/kv/motd?raw", nil).Want(http.StatusOK, "two")
	put(servers.beta.API, "/v1/kv/motd", "three")
	b.sees("textarea", "three")

	b.click("Jobs")
	b.sees("main", "No job has been submitted")
	runJob(servers.nomad, `job "late" { group "g" { task "t" { driver = "raw_exec", config { command = "true" } } } }`)
	b.sees("main", "late")
	servers.gamma.Kill()
	if err := servers.beta.Close(); err != nil {
		t.Fatal(err)
	}
	b.sees("main", "Not up to date", "late")
}
