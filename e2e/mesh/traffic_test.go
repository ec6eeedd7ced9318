//go:build unix

package mesh_test

import (
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

func TestBytesPassBothWaysAcrossAHalfClose(t *testing.T) {
	m := newMesh(t)
	m.backend("db-1")
	web := m.caller()
	web.await("db-1")
	payload := strings.Repeat(rand.Text(), 200_000)
	if got := call(web.port, payload); got != "db-1"+payload {
		t.Errorf("%d bytes came back as %d: %.80q", len(payload), len(got), got)
	}
}

func TestAnIntentionDecidesEachConnectionAndBothLogsGiveTheFix(t *testing.T) {
	m := newMesh(t)
	db, web := m.backend("db-1"), m.caller()
	web.await("db-1")
	m.intend("deny")
	web.await("")
	web.wantRefusal()
	if got := callAs(db.port, 0, m.certificate("web")); strings.Contains(got, "db-1") {
		t.Errorf("a native caller got %q", got)
	}
	for _, p := range []*process{db.process, web.process} {
		p.awaitLog("intention create -allow -replace web db")
	}
	m.intend("allow")
	web.await("db-1")
}

func TestADenyEndsOpenConnectionsOfThatSourceAlone(t *testing.T) {
	m := newMesh(t)
	intend := func(web string) {
		m.configure(`{"Kind": "service-intentions", "Name": "db", "Sources": [{"Name": "web", "Action": "` + web + `"}, {"Name": "api", "Action": "allow"}]}`)
	}
	intend("allow")
	db, web := m.backend("db-1"), m.caller()
	web.await("db-1")
	other, err := dialAs(db.port, 0, m.certificate("api"))
	must(t, err)
	_, err = io.ReadFull(other, make([]byte, len("db-1")))
	must(t, err)
	held := web.hold()

	intend("deny")
	_ = held.SetDeadline(time.Now().Add(patience))
	if _, err := held.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the denied connection: %v", err)
	}
	m.Do(root, "GET", "/v1/muster/decisions", nil).Want(200, `"Source":"web","Destination":"db"`)
	if got := finish(other, "ping"); !strings.Contains(got, "ping") {
		t.Errorf("the allowed connection got %q", got)
	}
}

func TestAnInstanceMustProveToBeTheUpstream(t *testing.T) {
	m := newMesh(t)
	foreign := on(t, agenttest.Start(t, agenttest.Deny).API)
	web := m.caller()
	native := func(cert tls.Certificate) {
		m.native(&tls.Config{Certificates: []tls.Certificate{cert}, ClientAuth: tls.RequireAnyClientCert, NextProtos: []string{"h2"}})
	}
	for fault, cert := range map[string]tls.Certificate{`is "billing" in "dc1", not "db"`: m.certificate("billing"), "unknown authority": foreign.certificate("db")} {
		native(cert)
		agenttest.Eventually(t, fault, func() bool {
			web.wantRefusal()
			return strings.Contains(strings.ReplaceAll(web.log.String(), `\"`, `"`), fault)
		})
	}
	native(m.certificate("db"))
	web.await("native")
}

func TestACallerMustHoldACertificateOfTheMesh(t *testing.T) {
	m := newMesh(t)
	foreign := on(t, agenttest.Start(t, agenttest.Deny).API)
	db := m.backend("db-1")
	if got := callAs(db.port, 0, m.certificate("web")); got != "db-1" {
		t.Errorf("web got %q", got)
	}
	for who, got := range map[string]string{
		"nobody": callAs(db.port, 0), "another mesh's web": callAs(db.port, 0, foreign.certificate("web")),
		"billing": callAs(db.port, 0, m.certificate("billing")), "plain TCP": call(db.port, "ping\n"),
	} {
		if strings.Contains(got, "db-1") {
			t.Errorf("%s got through", who)
		}
	}
}

func TestCallsAreBalancedAndNoneIsLostAsInstancesGo(t *testing.T) {
	m := newMesh(t)
	one, two, three := m.backend("db-1"), m.backend("db-2"), m.backend("db-3")
	m.backend("db-4")
	web := m.caller()
	for _, id := range []string{"db-1", "db-2", "db-3", "db-4"} {
		web.await(id)
	}
	// Each still passes for healthy: one proxy is dead, and one has lost its service.
	one.kill()
	must(t, two.service.Close())
	stop := web.traffic()
	web.awaitLog("connection refused", "its proxy cannot reach the service")
	must(t, three.cmd.Process.Signal(syscall.SIGTERM))
	three.awaitExit()
	web.await("db-4")
	stop()
}

func TestASignalDrains(t *testing.T) {
	m := newMesh(t)
	web := m.caller()
	drain := func(id, limit string) (backend, net.Conn) {
		db := m.backend(id, "-drain-timeout", limit)
		web.await(id)
		open := web.hold()
		must(t, db.cmd.Process.Signal(syscall.SIGTERM))
		db.awaitLog("draining")
		web.wantRefusal()
		return db, open
	}
	db, open := drain("db-1", "1h")
	if got := finish(open, "late"); got != "late" {
		t.Errorf("an open connection got %q", got)
	}
	db.awaitExit()

	db, interrupted := drain("db-2", "1h")
	must(t, db.cmd.Process.Signal(os.Interrupt))
	db.awaitExit()
	db, overdue := drain("db-3", "10ms")
	db.awaitExit()
	for _, conn := range []net.Conn{interrupted, overdue} {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("a connection that was cut short ended with %v", err)
		}
	}
}

func TestUpstreamsFollowTheRegistration(t *testing.T) {
	m := newMesh(t)
	m.backend("db-1")
	web := m.caller()
	web.await("db-1")
	open := web.hold()
	m.Do(root, "POST", "/v1/query", `{"Name": "nearest", "Service": {"Service": "db"}}`).Want(200)
	dir, err := os.MkdirTemp("", "") // short enough for a socket
	must(t, err)
	defer os.RemoveAll(dir)
	socket, byQuery := filepath.Join(dir, "db"), caller{web.process, m.port()}
	m.register(m.web, "my-id", "web", 1,
		api.Upstream{DestinationName: "db", LocalBindSocketPath: socket, LocalBindSocketMode: "0600"},
		api.Upstream{DestinationName: "nearest", DestinationType: api.UpstreamDestTypePreparedQuery, LocalBindPort: byQuery.port})
	byQuery.await("db-1")
	web.awaitLog(socket)
	conn, err := net.Dial("unix", socket)
	must(t, err)
	if got := finish(conn, " by socket") + finish(open, " still open"); got != "db-1 by socket still open" {
		t.Errorf("got %q", got)
	}
	web.wantRefusal()

	m.Do(m.web, "PUT", "/v1/agent/service/deregister/my-id", nil).Want(200)
	web.awaitLog("Unknown service ID")
	byQuery.await("db-1")
}

func TestAProxyDescribedByOptionsRegistersItselfWhileItRuns(t *testing.T) {
	m := newMesh(t)
	l, port := m.listen()
	answer(t, l, "db-1")
	db := m.proxy(m.db, "-service=db", "-listen", agenttest.Loopback(m.port()), "-service-addr", agenttest.Loopback(port), "-register", "-register-id=a", "-log-json")
	web := caller{port: m.port()}
	web.process = m.proxy(m.web, "-service=web", "-upstream=db:"+agenttest.Loopback(web.port))
	web.await("db-1")
	m.Do(root, "GET", "/v1/agent/service/db-proxy-a", nil).Want(200)
	must(t, db.cmd.Process.Signal(os.Interrupt))
	db.awaitExit()
	db.awaitLog(`"@message":"stopped"`)
	m.Do(root, "GET", "/v1/agent/service/db-proxy-a", nil).Want(404)
}

func TestTheLogSaysWhichRuleAProxyLacks(t *testing.T) {
	m := newMesh(t)
	m.backend("db-1")
	const writeWeb = `service "web" { policy = "write" } `
	upstream := func() string { return "-upstream=db:" + agenttest.Loopback(m.port()) }
	m.proxy(m.Token("no-nodes", writeWeb+`service "db" { policy = "read" }`), "-service=web", upstream()).
		awaitLog(`missing permission: node:read; to allow: node_prefix "" { policy = "read" }; decision`)
	m.proxy(m.Token("no-db", writeWeb+readNodes), "-service=web", upstream()).awaitLog(`to allow: service "db" { policy = "read" }`)
	m.proxy(m.Token("by-id", `service "db-1" { policy = "write" }`), "-sidecar-for=db-1").awaitLog("needs write on the service's name", "decision: ")
}

func TestAnUpstreamInAnotherDatacenter(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	here := on(t, dc1.API)
	there := &mesh{API: dc2.API, t: t, db: here.db, web: here.web}
	here.backend("db-here")
	there.backend("db-there")
	web := caller{port: here.port()}
	here.register(here.web, "web", "web", 1, api.Upstream{DestinationName: "db", Datacenter: "dc2", LocalBindPort: web.port})
	web.process = here.proxy(here.web, "-sidecar-for", "web")
	web.await("db-there")
	here.intend("deny")
	web.await("")
}
