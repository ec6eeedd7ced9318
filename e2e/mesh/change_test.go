//go:build unix

package mesh_test

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

func (p *process) awaitCertificates(n int) {
	p.t.Helper()
	agenttest.Eventually(p.t, "a new certificate", func() bool { return strings.Count(p.log.String(), "got a certificate") >= n })
}

func TestTrafficGoesOnThroughARootRotationAndTheRenewalOfEachLeaf(t *testing.T) {
	m := newMesh(t)
	db, web := m.backend("db-1"), m.caller()
	web.await("db-1")
	open, stop, old := web.hold(), web.traffic(), m.certificate("web")
	m.Do(root, "PUT", "/v1/connect/ca/configuration", `{"Provider": "consul", "Config": {"PrivateKeyType": "ec", "PrivateKeyBits": 384}}`).Want(200)
	db.awaitCertificates(2)
	web.awaitCertificates(2)
	agenttest.Eventually(t, "a leaf of the new root", func() bool {
		conn, err := dialAs(db.port, 0, old)
		must(t, err)
		defer conn.Close()
		return string(conn.ConnectionState().PeerCertificates[0].AuthorityKeyId) != string(old.Leaf.AuthorityKeyId)
	})
	web.await("db-1")
	stop()
	if got := finish(open, "still open ") + callAs(db.port, 0, old); got != "still open db-1" {
		t.Errorf("an old connection and an old leaf got %q", got)
	}
}

func TestAProxyWaitsForItsAgentAndOutlastsIt(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny)
	m := on(t, server.API)
	db := m.backend("db-1")

	client := agenttest.NewProcess(t, "-node=bravo", "-data-dir", t.TempDir(), "-retry-join", agenttest.Loopback(server.Ports.Gossip),
		"-hcl", `acl { enabled = true, default_policy = "deny" }`)
	near := &mesh{API: client.API, t: t, web: m.web, db: m.db}
	web := caller{near.proxy(m.web, "-sidecar-for=my-id"), m.port()}
	web.awaitLog("connection refused")
	client.Start()
	client.AwaitLeader()
	web.awaitLog(`no service with the ID "my-id"`)
	public := near.register(m.web, "my-id", "web", 1, api.Upstream{DestinationName: "db", LocalBindPort: web.port})
	web.await("db-1")

	stop := web.traffic()
	client.Kill()
	web.awaitLog(`cannot read the instances of "db"`)
	web.await("db-1")
	callAs(public, 0, m.certificate("db"))
	web.awaitLog("the last copy of the intentions decides")
	client.Start() // it has forgotten the leaf, and so renews it
	web.awaitCertificates(2)
	web.await("db-1")
	stop()

	open := web.hold()
	must(t, server.Close())
	web.await("db-1")
	db.awaitLog("the last copy of the intentions decides")
	if got := finish(open, "still open"); got != "still open" {
		t.Errorf("an open connection got %q", got)
	}
}

func TestTheMeshEntryBoundsOutgoingTLS(t *testing.T) {
	m := newMesh(t)
	m.native(&tls.Config{Certificates: []tls.Certificate{m.certificate("db")}, MinVersion: tls.VersionTLS13})
	web := m.caller()
	web.await("native")
	m.configure(`{"Kind": "mesh", "TLS": {"Outgoing": {"TLSMaxVersion": "TLSv1_2"}}}`)
	web.await("")
	web.awaitLog("protocol version")
}

func TestConfigEntriesTakeEffectWhileAProxyRuns(t *testing.T) {
	m := newMesh(t)
	db, web, cert := m.backend("db-1"), m.caller(), m.certificate("web")
	if got := callAs(db.port, tls.VersionTLS12, cert); got != "db-1" {
		t.Errorf("TLS 1.2 got %q", got)
	}
	m.configure(`{"Kind": "mesh", "TLS": {"Incoming": {"TLSMinVersion": "TLSv1_3"}}}`)
	agenttest.Eventually(t, "TLS 1.2 to be refused", func() bool { return strings.Contains(callAs(db.port, tls.VersionTLS12, cert), "protocol version") })
	web.await("db-1")
	m.Do(root, "DELETE", "/v1/config/mesh/mesh", nil).Want(200)
	agenttest.Eventually(t, "TLS 1.2 to be taken again", func() bool { return callAs(db.port, tls.VersionTLS12, cert) == "db-1" })

	open := web.hold()
	m.configure(`{"Kind": "service-defaults", "Name": "db", "MaxInboundConnections": 1}`)
	web.await("")
	web.awaitLog("at its limit of connections")
	finish(open, "")
	web.await("db-1")

	m.configure(`{"Kind": "proxy-defaults", "Name": "global", "Config": {"bind_address": "::ffff:127.0.0.1"}}`)
	db.awaitLog("[::ffff:127.0.0.1]:")
	web.await("db-1")
}
