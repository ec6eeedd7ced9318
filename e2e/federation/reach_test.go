// Package federation_test runs several datacenters.
package federation_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
	"muster/internal/config"
	"muster/internal/lib/leaktest"
	"muster/internal/lib/tlsconf/tlstest"
)

const root = agenttest.Root

func TestMain(m *testing.M) {
	agenttest.Hook()
	leaktest.Main(m)
}

// server starts one of a datacenter's, which joins others on the WAN.
func server(t *testing.T, ports agenttest.Ports, datacenter, name string, others []agenttest.Ports, args ...string) *agenttest.Agent {
	own := []string{"-server", "-node", name, "-data-dir", t.TempDir(), "-hcl", ports.HCL(), "-hcl", ports.WAN(datacenter, others...), "-hcl", "performance { raft_multiplier = 2 }"}
	return agenttest.RunAs(t, config.Consul, ports, append(own, args...)...)
}

func client(t *testing.T, of *agenttest.Agent, datacenter string, args ...string) *agenttest.Agent {
	a := agenttest.Run(t, append([]string{"-node", "web", "-datacenter", datacenter, "-data-dir", t.TempDir(), "-retry-join", agenttest.Loopback(of.Ports.Gossip)}, args...)...)
	a.AwaitLeader()
	return a
}

func has(t *testing.T, text string, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			t.Errorf("%q is not in %s", fragment, text)
		}
	}
}

func register(a *agenttest.Agent, datacenter, address string) {
	a.Do(root, "PUT", "/v1/catalog/register", api.CatalogRegistration{
		Datacenter: datacenter, Node: "host", Address: address, Service: &api.AgentService{Service: "db", Port: 5432},
	}).Want(http.StatusOK)
}

func dig(t *testing.T, a *agenttest.Agent, name string, qtype uint16) string {
	reply, err := dns.Exchange(new(dns.Msg).SetQuestion(name, qtype), agenttest.Loopback(a.Ports.DNS))
	if err != nil {
		t.Fatal(err)
	}
	return reply.String()
}

func TestAnyAgentReachesAnotherDatacenter(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	web := client(t, dc1, "dc1", "-hcl", `acl { enabled = true, default_policy = "deny" }`)
	app := dc1.Token("app", `key_prefix "app/" { policy = "write" } service "db" { policy = "read" } node_prefix "" { policy = "read" }`)
	agenttest.Eventually(t, "the token's copy, whose arrival would wake a list", func() bool {
		var self api.ACLToken
		dc1.Do(app, "GET", "/v1/acl/token/self", nil).Into(&self)
		return dc2.Do(root, "GET", "/v1/muster/acl/holder/"+self.AccessorID, nil).Status == http.StatusOK
	})
	for _, a := range []*agenttest.Agent{dc1, web} {
		has(t, a.Do("", "GET", "/v1/catalog/datacenters", nil).Body, `["dc1","dc2"]`)
		a.Do(app, "PUT", "/v1/kv/app/x?dc=DC2", a.URL()).Want(http.StatusOK)
		has(t, dc2.Do(app, "GET", "/v1/kv/app/x?raw", nil).Body, a.URL())
		a.Do(app, "GET", "/v1/kv/app/x", nil).Want(http.StatusNotFound)
		has(t, a.Do(app, "GET", "/v1/kv/app/x?dc=dc9", nil).Want(http.StatusBadRequest).Body, "No path to datacenter")

		refusal := a.Do(app, "PUT", "/v1/kv/other?dc=dc2", "x").Want(http.StatusForbidden)
		has(t, refusal.Body, `to allow: key "other"`)
		has(t, a.Do(root, "GET", "/v1/muster/decision/"+refusal.Header.Get(wire.DecisionHeader)+"?dc=dc2", nil).Body, "PUT /v1/kv/other")

		index := a.Do(app, "GET", "/v1/kv/app/?recurse&dc=dc2", nil).Header.Get("X-Consul-Index")
		woken := make(chan string)
		go func() { woken <- a.Do(app, "GET", "/v1/kv/app/?keys&dc=dc2&index="+index, nil).Body }()
		dc2.Do(app, "PUT", "/v1/kv/app/"+index, "x").Want(http.StatusOK)
		has(t, <-woken, "app/"+index)
	}
	has(t, dc2.Do("", "GET", "/v1/catalog/datacenters", nil).Body, `["dc2","dc1"]`)
	has(t, dc1.Do(root, "GET", "/v1/agent/members?wan=1", nil).Body, `"alpha.dc1"`, `"alpha.dc2"`)
	has(t, dc1.Do(root, "GET", "/v1/coordinate/datacenters", nil).Body, `"Datacenter":"dc2","AreaID":"wan"`)
	web.Do(root, "GET", "/v1/agent/members?wan=1", nil).Want(http.StatusBadRequest)
	has(t, dc1.Do(root, "PUT", "/v1/agent/join/"+agenttest.Loopback(dc2.Ports.Spare), nil).Want(500).Body, "other kind of pool")

	web.Do(root, "PUT", "/v1/event/fire/deploy?dc=dc2", "v2").Want(http.StatusOK)
	agenttest.Eventually(t, "the event", func() bool { return strings.Contains(dc2.Do(root, "GET", "/v1/event/list", nil).Body, "deploy") })
	has(t, dc1.Do(root, "GET", "/v1/event/list", nil).Body, "[]")

	snapshot := web.Do(root, "GET", "/v1/snapshot?dc=dc2", nil).Want(http.StatusOK).Body
	dc2.Do(root, "DELETE", "/v1/kv/app/x", nil)
	web.Do(root, "PUT", "/v1/snapshot?dc=dc2", snapshot).Want(http.StatusOK)
	dc2.Do(app, "GET", "/v1/kv/app/x", nil).Want(http.StatusOK)

	register(web, "dc2", "10.2.0.1")
	dc1.Do(root, "POST", "/v1/query", api.PreparedQueryDefinition{Name: "near", Service: api.ServiceQuery{
		Service: "db", Failover: api.QueryFailoverOptions{Datacenters: []string{"dc9", "dc2"}},
	}}).Want(http.StatusOK)
	for _, a := range []*agenttest.Agent{dc1, web} {
		has(t, dig(t, a, "db.service.dc2.consul.", dns.TypeA), "NXDOMAIN")
		has(t, a.Do("", "GET", "/v1/query/near/execute", nil).Body, `"Nodes":[]`)
		a.Do(root, "PUT", "/v1/agent/token/dns", api.AgentToken{Token: app}).Want(http.StatusOK)
		has(t, dig(t, a, "db.service.dc2.consul.", dns.TypeSRV), "5432 host.node.dc2.consul.", "10.2.0.1")
		has(t, dig(t, a, "host.node.dc2.consul.", dns.TypeA), "10.2.0.1")
		has(t, dig(t, a, "db.service.consul.", dns.TypeA), "NXDOMAIN")
		has(t, dig(t, a, "service.dc2.consul.", dns.TypeA), "NOERROR")
		has(t, dig(t, a, "db.service.dc9.consul.", dns.TypeA), "NXDOMAIN")
		has(t, dig(t, a, "near.query.consul.", dns.TypeSRV), "host.node.dc2.consul.")
		has(t, a.Do(app, "GET", "/v1/query/near/execute", nil).Body, "10.2.0.1", `"Datacenter":"dc2","Failovers":1`)
	}
	register(web, "dc1", "10.1.0.1")
	has(t, web.Do(app, "GET", "/v1/query/near/execute", nil).Body, "10.1.0.1", `"Datacenter":"dc1","Failovers":0`)

	if err := dc2.Close(); err != nil {
		t.Fatal(err)
	}
	has(t, web.Do(app, "GET", "/v1/kv/app/x?dc=dc2", nil).Want(http.StatusInternalServerError).Body, "dc2")
	agenttest.Eventually(t, "gossip to find the failure", func() bool {
		return strings.Contains(dc1.Do(app, "GET", "/v1/kv/app/x?dc=dc2", nil).Body, "no server currently reachable")
	})
	has(t, dig(t, web, "db.service.dc2.consul.", dns.TypeA), "SERVFAIL")
	dc1.Do(root, "PUT", "/v1/agent/force-leave/alpha.dc2?prune", nil).Want(http.StatusOK)
	agenttest.Eventually(t, "dc2 to be forgotten", func() bool { return dc1.Do("", "GET", "/v1/catalog/datacenters", nil).Body == `["dc1"]` })
}

func TestOneJoinFederatesAllServersAndTheLeaderMayDie(t *testing.T) {
	t.Parallel()
	first := agenttest.ReservePorts(t)
	dc1 := server(t, first, "dc1", "alpha", nil, "-bootstrap")
	var dc2 []*agenttest.Agent
	seed := agenttest.ReservePorts(t)
	dc2 = append(dc2, server(t, seed, "dc2", "s0", []agenttest.Ports{first}, "-bootstrap-expect=3"))
	for _, name := range []string{"s1", "s2"} {
		dc2 = append(dc2, server(t, agenttest.ReservePorts(t), "dc2", name, nil, "-bootstrap-expect=3", "-retry-join", agenttest.Loopback(seed.Gossip)))
	}
	agenttest.Eventually(t, "four WAN members", func() bool {
		members, _ := dc1.Client("").Agent().Members(true)
		return len(members) == 4
	})
	dc2[0].AwaitCopy()
	dc1.Do("", "PUT", "/v1/kv/a?dc=dc2", "1").Want(http.StatusOK)
	leader := dc1.Do("", "GET", "/v1/status/leader?dc=dc2", nil).Body
	if peers := dc1.Do("", "GET", "/v1/status/peers", nil).Body; strings.Count(peers, ":") != 1 {
		t.Errorf("dc1's Raft has the peers %s", peers)
	}
	i := slices.IndexFunc(dc2, func(a *agenttest.Agent) bool { return strings.Contains(leader, agenttest.Loopback(a.Ports.Cluster)) })
	if err := dc2[i].Close(); err != nil {
		t.Fatal(err)
	}
	agenttest.Eventually(t, "dc2's next leader", func() bool { return dc1.Do("", "GET", "/v1/kv/a?dc=dc2&raw", nil).Body == "1" })
	dc1.Do("", "PUT", "/v1/connect/intentions/exact?source=a&destination=b", `{"Action": "deny"}`).Want(http.StatusOK)
	agenttest.Eventually(t, "the next leader to replicate", func() bool {
		return strings.Contains(dc2[(i+1)%3].Do("", "GET", "/v1/connect/intentions", nil).Body, "deny")
	})
}

func TestUnderTLSAServerMustProveItsDatacenter(t *testing.T) {
	t.Parallel()
	ca := tlstest.NewCA(t)
	secure := func(name string) []string {
		files := ca.Trusting(ca.Issue(name))
		return []string{"-bootstrap", "-hcl", fmt.Sprintf(`tls { defaults { ca_file = %q, cert_file = %q, key_file = %q, verify_incoming = true, verify_outgoing = true } }
			performance { rpc_hold_timeout = "1s" }`, files.CAFile, files.CertFile, files.KeyFile)}
	}
	first := agenttest.ReservePorts(t)
	dc1 := server(t, first, "dc1", "alpha", nil, secure("server.dc1.consul")...)
	server(t, agenttest.ReservePorts(t), "dc2", "alpha", []agenttest.Ports{first}, secure("server.dc2.consul")...).AwaitCopy()
	dc1.Do("", "PUT", "/v1/kv/a?dc=dc2", "1").Want(http.StatusOK)
	server(t, agenttest.ReservePorts(t), "dc3", "alpha", []agenttest.Ports{first}, secure("client.dc3.consul")...)
	agenttest.Eventually(t, "the refusal", func() bool {
		return strings.Contains(dc1.Do("", "PUT", "/v1/kv/a?dc=dc3", "1").Body, "lacks the name server.dc3.consul")
	})
}

func TestAGossipKeyIsRotatedEverywhere(t *testing.T) {
	t.Parallel()
	const old, next = "AAAAAAAAAAAAAAAAAAAAAA==", "AQEBAQEBAQEBAQEBAQEBAQ=="
	dc1, _ := agenttest.Federate(t, `encrypt = "`+old+`"`)
	web := client(t, dc1, "dc1", "-encrypt", old, "-hcl", `acl { enabled = true, default_policy = "deny" }`)
	for _, step := range [][2]string{{"POST", next}, {"PUT", next}, {"DELETE", old}} {
		web.Do(root, step[0], "/v1/operator/keyring", map[string]string{"Key": step[1]}).Want(http.StatusOK)
	}
	var pools []api.KeyringResponse
	web.Do(root, "GET", "/v1/operator/keyring", nil).Into(&pools)
	var got []string
	for _, pool := range pools {
		got = append(got, fmt.Sprint(pool.WAN, pool.Datacenter, pool.Keys))
	}
	if want := fmt.Sprintf("[truedc1map[%s:2] falsedc2map[%[1]s:1] falsedc1map[%[1]s:2]]", next); fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
	if web.Do(root, "GET", "/v1/operator/keyring?local-only=true", nil).Into(&pools); len(pools) != 1 {
		t.Errorf("local-only gave %+v", pools)
	}
}
