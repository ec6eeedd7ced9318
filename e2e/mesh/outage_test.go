//go:build unix

package mesh_test

import (
	"strings"
	"testing"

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
