//go:build unix

package mesh_test

import (
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

// onClient returns m as seen through a client agent of server, which is a process.
func (m *mesh) onClient(server *agenttest.Agent) (*mesh, *agenttest.Process) {
	client := agenttest.Spawn(m.t, "-node=bravo", "-data-dir", m.t.TempDir(), "-retry-join", agenttest.Loopback(server.Ports.Gossip),
		"-hcl", `acl { enabled = true, default_policy = "deny" }`)
	client.AwaitLeader()
	return &mesh{API: client.API, t: m.t, web: m.web, db: m.db}, client
}

func TestASidecarWithoutItsAgentDecidesAndRecordsItsRefusals(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny)
	m := on(t, server.API)
	near, client := m.onClient(server)
	db, web := near.backend("db-1"), m.caller()
	web.await("db-1")

	stop := web.traffic()
	client.Kill()
	db.awaitLog("the last copy of the intentions decides")
	if got := callAs(db.port, 0, m.certificate("stranger")); strings.HasPrefix(got, "db-1") {
		t.Errorf("a service with no intention got %q", got)
	}
	client.Start()
	agenttest.Eventually(t, "the refusal on the server", func() bool {
		body := server.Do(root, "GET", "/v1/muster/decisions", nil).Body
		return strings.Contains(body, `"Source":"stranger","Destination":"db"`) && strings.Contains(body, "while its agent was away")
	})
	stop()
	near.Do(m.web, "POST", "/v1/muster/agent/refusals", `{"Refusals": [{"Source": "a", "Destination": "db"}]}`).Want(403)
	near.Do(m.web, "GET", "/v1/muster/agent/intentions/db", nil).Want(403)
}

func TestEmptyServersAllowNothingThatWasDenied(t *testing.T) {
	t.Parallel()
	server := agenttest.NewProcess(t, "-server", "-bootstrap", "-node=alpha")
	startEmpty := func() {
		server.Kill()
		server.Args = append(server.Args, "-data-dir", t.TempDir())
		server.Start()
		server.AwaitLeader()
	}
	startEmpty()
	(&mesh{API: server.API, t: t}).intend("deny")
	client := agenttest.Run(t, "-node=bravo", "-data-dir", t.TempDir(), "-retry-join", agenttest.Loopback(server.Ports.Gossip), "-retry-interval=1s")
	// authorize asks once the agent goes by the present servers' trust domain.
	authorize := func(source string) (answer string) {
		agenttest.Eventually(t, "a decision on "+source, func() bool {
			roots, _, err := server.Client("").Connect().CARoots(nil)
			if err != nil {
				return false
			}
			uri := "spiffe://" + roots.TrustDomain + "/ns/default/dc/dc1/svc/" + source
			reply := client.Do("", "POST", "/v1/agent/connect/authorize", api.AgentAuthorizeParams{Target: "db", ClientCertURI: uri})
			answer = reply.Body
			return reply.Status == 200 && !strings.Contains(answer, "external trust domain")
		})
		return answer
	}
	const denied = `"Authorized":false`
	if got := authorize("web"); !strings.Contains(got, denied) {
		t.Fatalf("at first: %s", got)
	}

	startEmpty()
	if got := authorize("web"); !strings.Contains(got, denied) || !strings.Contains(got, "lost their data") {
		t.Errorf("with empty servers: %s", got)
	}
	if got := authorize("api"); strings.Contains(got, denied) {
		t.Errorf("a source that was allowed: %s", got)
	}
	(&mesh{API: server.API, t: t}).intend("allow")
	agenttest.Eventually(t, "the new intention to count", func() bool { return !strings.Contains(authorize("web"), denied) })
}

func TestProxiesRestartWithoutServers(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny)
	near, _ := on(t, server.API).onClient(server)
	db, web := near.backend("db-1"), near.caller()
	web.await("db-1")

	must(t, server.Close())
	db.kill()
	web.kill()
	near.proxy(near.db, "-sidecar-for", "db-1")
	near.proxy(near.web, "-sidecar-for", "my-id")
	web.await("db-1")
}
