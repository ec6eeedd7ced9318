package server_test

import (
	"bufio"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
)

func TestALoneServerDescribesItself(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny, `encrypt = "pUqJrVyVRj5jsiYEkM/tFQYfWyJIv4s3XkvDwy7Cu5s="`)
	address := agenttest.Loopback(a.Ports.Cluster)
	a.Do("", "GET", "/v1/status/peers", nil).Want(200, address)
	a.Do(root, "GET", "/v1/operator/raft/configuration", nil).Want(200, `"Node":"alpha","Address":"`+address+`","Leader":true`)
	a.Do(root, "GET", "/v1/agent/members", nil).Want(200, `"Name":"alpha"`, `"role":"consul"`, `"Status":1`)
	a.Do(root, "GET", "/v1/health/service/consul?passing", nil).Want(200, "serfHealth")
	self := a.Do(root, "GET", "/v1/agent/self", nil).Want(200, `"NodeName":"alpha"`, `"leader":"true"`, `"encrypted":"true"`)
	if strings.Contains(self.Body+a.Log.String(), root) || strings.Contains(self.Body, "pUqJ") {
		t.Errorf("a secret shows in the log or in %s", self.Body)
	}
	agenttest.Eventually(t, "metrics", func() bool {
		return strings.Contains(a.Do(root, "GET", "/v1/agent/metrics", nil).Body, "runtime.alloc_bytes")
	})
	a.Do(root, "GET", "/v1/agent/metrics?format=prometheus", nil).Want(200, "consul_api_http", "go_goroutines")
	a.Do(root, "GET", "/debug/pprof/heap", nil).Want(404, "enable_debug")
}

func TestTheMeshRootIsAValidCAAndKeepsItsKey(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	var list api.CARootList
	reply := a.Do("", "GET", "/v1/agent/connect/ca/roots", nil)
	reply.Into(&list)
	block, _ := pem.Decode([]byte(list.Roots[0].RootCertPEM))
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil || cert.CheckSignatureFrom(cert) != nil || cert.URIs[0].Host != list.TrustDomain || list.ActiveRootID != list.Roots[0].ID {
		t.Errorf("%v in %s", err, reply.Body)
	}
	if strings.Contains(reply.Body, "PRIVATE") || strings.Contains(reply.Body, `"PrivateKey"`) {
		t.Errorf("the key shows in %s", reply.Body)
	}
}

func TestReloadAppliesAWholeConfigurationOrNone(t *testing.T) {
	file := filepath.Join(t.TempDir(), "agent.hcl")
	write := func(text string) {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("")
	a := agenttest.Run(t, "-server", "-bootstrap", "-data-dir", t.TempDir(), "-config-file", file)
	a.AwaitLeader()
	write("enable_debug = true\nlog_lvl = \"debug\"")
	a.Do("", "PUT", "/v1/agent/reload", nil).Want(400, "agent.hcl", "2", "log_level")
	a.Do("", "GET", "/debug/pprof/heap", nil).Want(404)

	write(`enable_debug = true, session_ttl_min = "1s", service { name = "cache" }`)
	a.Do("", "PUT", "/v1/agent/reload", nil).Want(200)
	a.Do("", "GET", "/debug/pprof/heap", nil).Want(200)
	a.Do("", "GET", "/v1/agent/services", nil).Want(200, "cache")
	if log := a.Log.String(); !strings.Contains(log, "next start") || !strings.Contains(log, "session_ttl_min") {
		t.Error("the setting that needs a restart was not named")
	}
}

func TestMonitorFollowsTheLogUntilItsTokenGoes(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	secret := a.Token("watcher", `agent "alpha" { policy = "read" }`)
	lines, err := a.Client(secret).Agent().Monitor("debug", t.Context().Done(), nil)
	if err != nil {
		t.Fatal(err)
	}
	a.Do(root, "PUT", "/v1/kv/seen", nil)
	for line := range lines {
		if strings.Contains(line, "/v1/kv/seen") {
			break
		}
	}
	var token api.ACLToken
	a.Do(secret, "GET", "/v1/acl/token/self", nil).Into(&token)
	a.Do(root, "DELETE", "/v1/acl/token/"+token.AccessorID, nil).Want(200)
	a.Do(root, "PUT", "/v1/kv/unseen", nil)
	for line := <-lines; line != ""; line = <-lines { // the client sends "" at the end
		if strings.Contains(line, "unseen") {
			t.Fatalf("a deleted token was sent %s", line)
		}
	}
}

func TestEventsReachMatchingAgentsAndWakeWatchers(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	a.Do(root, "PUT", "/v1/agent/service/register", `{"Name": "web", "Tags": ["blue"]}`).Want(200)
	for _, query := range []string{"node=beta", "service=db", "service=web&tag=green"} {
		a.Do(root, "PUT", "/v1/event/fire/deploy?"+query, nil).Want(200)
	}
	a.Do(root, "PUT", "/v1/event/fire/private", nil).Want(200)
	var fired api.UserEvent
	a.Do(root, "PUT", "/v1/event/fire/deploy?node=alp.*&service=web&tag=blue", strings.Repeat("x", 400)).Into(&fired)

	client := a.Client(a.Token("deploys", `event "deploy" { policy = "read" }`)).Event()
	events, meta, err := client.List("", &api.QueryOptions{WaitIndex: 1})
	if err != nil || len(events) != 1 || events[0].ID != fired.ID || meta.LastIndex != client.IDToIndex(fired.ID) || !meta.ResultsFilteredByACLs {
		t.Errorf("List = %v, %+v, %v", events, meta, err)
	}
	a.Do(root, "PUT", "/v1/event/fire/deploy", strings.Repeat("x", 430)).Want(413)
	a.Do(root, "PUT", "/v1/event/fire/deploy?node=(", nil).Want(400, "node filter")
}

func TestRetryJoinFindsAnAgentAndTheLeaderRecordsIt(t *testing.T) {
	a := agenttest.Start(t)
	b := agenttest.Run(t, "-server", "-node", "beta", "-data-dir", t.TempDir(), "-retry-join", agenttest.Loopback(a.Ports.Gossip))
	listed := func() bool { return strings.Contains(a.Do("", "GET", "/v1/health/node/beta", nil).Body, "passing") }
	agenttest.Eventually(t, "beta in the catalog", listed)
	if err := b.Leave(); err != nil {
		t.Fatal(err)
	}
	agenttest.Eventually(t, "beta to be gone", func() bool { return !listed() })
}

func TestTheDefaultSlotIsNamedButItsRulesAreNot(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	a.Do(root, "PUT", "/v1/agent/token/default", api.AgentToken{Token: a.Token("fallback", `key_prefix "a" { policy = "read" }`)}).Want(200)
	reply := a.Do("", "PUT", "/v1/kv/app", nil).Want(403, "default slot", `to allow: key "app"`)
	if strings.Contains(reply.Body, "key_prefix") || strings.Contains(reply.Body, "fallback") {
		t.Errorf("rules show in %s", reply.Body)
	}
	a.Do(root, "GET", "/v1/muster/decision/"+reply.Header.Get(wire.DecisionHeader), nil).Want(200, `"Slot":"default"`, `"Policy":"fallback"`)
}

func TestListenerLimits(t *testing.T) {
	a := agenttest.Start(t, `limits { http_max_conns_per_client = 4 }`,
		`http_config { block_endpoints = ["/v1/kv/"], allow_write_http_from = ["192.0.2.0/24"], response_headers { X-Team = "blue" } }`)
	a.Do("", "GET", "/v1/kv/a", nil).Want(403, "block_endpoints")
	a.Do("", "PUT", "/v1/session/create", nil).Want(403, "allow_write_http_from")
	if got := a.Do("", "GET", "/v1/session/list", nil).Want(200).Header.Get("X-Team"); got != "blue" {
		t.Errorf("X-Team: %q", got)
	}
	for range 5 {
		conn, err := net.Dial("tcp", agenttest.Loopback(a.Ports.HTTP))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: x\r\n\r\n")
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		_ = reply.Body.Close()
		if reply.StatusCode == http.StatusTooManyRequests {
			return
		}
	}
	t.Error("five connections were served")
}
