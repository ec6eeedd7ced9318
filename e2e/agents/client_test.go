// Package agents_test tests client agents and followers, which pass requests on to the leader.
package agents_test

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
)

const (
	root    = agenttest.Root
	readAll = `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }`
	deny    = `acl { enabled = true, default_policy = "deny" }`
)

// join starts a client agent of server, and returns once it is in the catalog.
func join(t *testing.T, server *agenttest.Agent, name string, hcl ...string) *agenttest.Agent {
	args := []string{"-node", name, "-data-dir", t.TempDir(), "-retry-join", agenttest.Loopback(server.Ports.Gossip), "-hcl", deny}
	for _, fragment := range hcl {
		args = append(args, "-hcl", fragment)
	}
	client := agenttest.Run(t, args...)
	shows(server, "/v1/catalog/node/"+name, `"lan"`)
	return client
}

func shows(a *agenttest.Agent, path, fragment string) {
	a.T.Helper()
	agenttest.Eventually(a.T, fragment+" in "+path, func() bool { return strings.Contains(a.Do(root, "GET", path, nil).Body, fragment) })
}

func revoke(a *agenttest.Agent, secret string) {
	var token api.ACLToken
	a.Do(secret, "GET", "/v1/acl/token/self", nil).Into(&token)
	a.Do(root, "DELETE", "/v1/acl/token/"+token.AccessorID, nil).Want(200)
}

// resolve returns the response code and the data of the answers.
func resolve(a *agenttest.Agent, name string, kind uint16) string {
	reply, _, err := (&dns.Client{Net: "tcp", Timeout: 1 << 36}).Exchange(new(dns.Msg).SetQuestion(name, kind), agenttest.Loopback(a.Ports.DNS))
	if err != nil {
		a.T.Fatal(err)
	}
	text := dns.RcodeToString[reply.Rcode]
	for _, record := range reply.Answer {
		text += " " + dns.Field(record, 1)
	}
	return text
}

func TestAClientPassesRequestsOnAndTheServerExplains(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	client := join(t, server, "beta")
	app := client.Token("app", `key_prefix "app/" { policy = "write" } session "beta" { policy = "write" }`)
	client.Do("", "PUT", "/v1/kv/app/a%20b?token="+app, "one").Want(200, "true")
	client.Do(app, "GET", "/v1/kv/app/a%20b?raw&consistent", nil).Want(200, "one")
	client.Do(app, "GET", "/v1/kv/app/absent?stale", nil).Want(404)
	client.Do("", "GET", "/v1/status/leader", nil).Want(200, agenttest.Loopback(server.Ports.Cluster))
	client.Do(app, "PUT", "/v1/session/create", nil).Want(200)
	server.Do(root, "GET", "/v1/session/node/beta", nil).Want(200, `"Node":"beta"`)

	refusal := client.Do(app, "PUT", "/v1/kv/other", nil).Want(403, `to allow: key "other"`)
	client.Do(root, "GET", "/v1/muster/decision/"+refusal.Header.Get(wire.DecisionHeader), nil).Want(200, `"Agent":"alpha"`)
	client.Do(app, "GET", "/v1/muster/decision/"+refusal.Header.Get(wire.DecisionHeader), nil).Want(200, `"Told":"Permission denied`)
	local := client.Do(app, "GET", "/v1/agent/self", nil).Want(403).Header.Get(wire.DecisionHeader)
	agenttest.Eventually(t, "the client's decision on the server", func() bool {
		return strings.Contains(server.Do(root, "GET", "/v1/muster/decision/"+local, nil).Body, `"Agent":"beta"`)
	})
	client.Do(root, "GET", "/v1/muster/decisions?group=web", nil).Want(400, "neither true nor false")
	client.Do(root, "GET", "/v1/muster/decisions?group&filter=Agent==beta", nil).Want(200, local)

	saved := client.Do(root, "GET", "/v1/snapshot", nil).Want(200).Body
	client.Do(app, "PUT", "/v1/kv/app/a%20b", "two").Want(200)
	client.Do(root, "PUT", "/v1/snapshot", saved).Want(200)
	client.Do(app, "GET", "/v1/kv/app/a%20b?raw", nil).Want(200, "one")
}

func TestOnlyTheFirstAgentAppliesItsSlots(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny, `acl { tokens { default = "`+root+`", agent_recovery = "rescue" } }`)
	client := join(t, server, "beta")
	client.Do("rescue", "GET", "/v1/catalog/nodes", nil).Want(403, "ACL not found")
	client.Do("", "PUT", "/v1/kv/a", nil).Want(403, "anonymous token")
	client.Do("", "GET", "/v1/agent/self", nil).Want(403, "anonymous token")
	if got := resolve(client, "consul.service.consul.", dns.TypeA); got != "NXDOMAIN" {
		t.Errorf("DNS with no token: %s", got)
	}
	client.Do(root, "PUT", "/v1/agent/token/default", api.AgentToken{Token: server.Token("reader", readAll)}).Want(200)
	client.Do("", "PUT", "/v1/kv/a", nil).Want(403, "default slot")
	client.Do("", "GET", "/v1/acl/token/self", nil).Want(403)
	client.Do("", "GET", "/v1/catalog/nodes", nil).Want(200, "alpha")
}

func TestTheClusterPortServesNoStranger(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	transport := &http.Transport{Protocols: new(http.Protocols), Dial: func(network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		if err == nil {
			_, err = conn.Write([]byte("H"))
		}
		return conn, err
	}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	for _, rt := range server.Routes() {
		method, path, _ := rt.Parts()
		address := url.URL{Scheme: "http", Host: agenttest.Loopback(server.Ports.Cluster), Path: path}
		reply, err := transport.RoundTrip(&http.Request{Method: method, URL: &address, Header: http.Header{
			"X-Muster-Token": {root}, "X-Muster-Agent": {"alpha"}, "X-Muster-Node-Secret": {"a-guess"},
		}})
		if err != nil {
			t.Fatal(err)
		}
		if _ = reply.Body.Close(); reply.StatusCode != http.StatusMisdirectedRequest {
			t.Errorf("%s: %d", rt.Pattern, reply.StatusCode)
		}
	}
}

func TestJoiningGivesNoPowerOverANodeRegisteredByHand(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	server.Do(root, "PUT", "/v1/catalog/register", `{"Node": "rds", "Address": "127.0.0.9", "Service": {"Service": "db"}}`).Want(200)
	client := agenttest.Run(t, "-node", "rds", "-data-dir", t.TempDir(), "-retry-join", agenttest.Loopback(server.Ports.Gossip), "-hcl", `service { name = "x" }`)
	shows(client, "/v1/muster/agent/sync", "has not entered")
	agenttest.Eventually(t, "the leader's reason", func() bool { return strings.Contains(server.Log.String(), "rename the agent") })
	server.Do(root, "GET", "/v1/catalog/service/db", nil).Want(200, "127.0.0.9")
}

func TestDNSOnAClient(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	client := join(t, server, "beta", `acl { tokens { dns = "`+server.Token("dns", readAll+` service "db" { policy = "deny" }`)+`" } }`)
	client.Do(root, "PUT", "/v1/agent/service/register", `{"Name": "web", "Address": "127.0.0.7"}`).Want(200)
	client.Do(root, "PUT", "/v1/agent/service/register", `{"Name": "db", "Address": "127.0.0.8"}`).Want(200)
	client.Do(root, "POST", "/v1/query", `{"Name": "front", "Service": {"Service": "web"}}`).Want(200)
	shows(server, "/v1/catalog/services", `"db":[],"web"`)
	for name, want := range map[string]string{
		"web.service.consul.": "NOERROR 127.0.0.7", "front.query.consul.": "NOERROR 127.0.0.7", "beta.node.consul.": "NOERROR 127.0.0.1",
		"db.service.consul.": "NXDOMAIN", "none.query.consul.": "NXDOMAIN", "none.node.consul.": "NXDOMAIN", "a//b.service.consul.": "NXDOMAIN",
	} {
		if got := resolve(client, name, dns.TypeA); got != want {
			t.Errorf("%s: %s, want %s", name, got, want)
		}
	}
	if got := resolve(client, "7.0.0.127.in-addr.arpa.", dns.TypePTR); !strings.HasPrefix(got, "NOERROR web.service.") {
		t.Errorf("PTR: %s", got)
	}
	server.Do(root, "GET", "/v1/muster/decisions", nil).Want(200, `"Request":"DNS db.service.consul."`, `"Slot":"dns"`)
}

// The queries share round trips, and most are told only that the agent's copy still holds.
func TestConcurrentDNSQueriesSeeEachChangeAtOnce(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	token := server.Token("dns", readAll)
	client := join(t, server, "beta", `acl { tokens { dns = "`+token+`" } }`, `dns_config { allow_stale = false }`)
	allGet := func(want string) {
		var queries sync.WaitGroup
		for range 16 {
			queries.Go(func() {
				for range 4 {
					if got := resolve(client, "web.service.consul.", dns.TypeA); got != want {
						t.Errorf("got %s, want %s", got, want)
					}
				}
			})
		}
		queries.Wait()
	}
	longTag := strings.Repeat("a", 2000) // a short reply is always sent whole
	for i := range 5 {
		address := fmt.Sprint("192.0.2.", i+1)
		server.Do(root, "PUT", "/v1/catalog/register", api.CatalogRegistration{
			Node: "outside", Address: address, Service: &api.AgentService{Service: "web", Tags: []string{longTag}},
		}).Want(200)
		allGet("NOERROR " + address)
	}
	var self api.ACLToken
	server.Do(token, "GET", "/v1/acl/token/self", nil).Want(200).Into(&self)
	server.Do(root, "PUT", "/v1/acl/token/"+self.AccessorID, `{"Description": "without policies"}`).Want(200)
	allGet("NXDOMAIN")
}

func TestAnAgentTidiesUpAfterItsTokenIsDeleted(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	client := join(t, server, "beta", `service { name = "tokenless" }`)
	web := server.Token("web", `service "web" { policy = "write" }`)
	client.Do(web, "PUT", "/v1/agent/service/register", `{"Name": "web", "Check": {"TTL": "1h", "Status": "passing"}}`).Want(200)
	shows(server, "/v1/health/service/web", `"ServiceID":"web"`)
	shows(client, "/v1/muster/agent/sync", `"ID":"tokenless","State":"refused","Reason":"it has no token, and the anonymous token lacks permission 'service:write'"`)

	revoke(server, web)
	agenttest.Eventually(t, "the client to refuse the token", func() bool { return client.Do(web, "GET", "/v1/agent/services", nil).Status == 403 })
	client.Do(root, "PUT", "/v1/agent/check/fail/service:web", nil).Want(200)
	shows(server, "/v1/health/checks/web", `"Status":"critical"`)
	shows(client, "/v1/muster/agent/sync", "its token does not work")
	client.Do(root, "PUT", "/v1/agent/service/deregister/web", nil).Want(200)
	shows(server, "/v1/health/service/web", "[]")
}

func TestAChangeMadeThroughAClientHoldsThereAtOnce(t *testing.T) {
	client := join(t, agenttest.Start(t, agenttest.Deny), "beta")
	for i := range 10 {
		secret := client.Token(fmt.Sprint("p", i), `agent "beta" { policy = "read" }`)
		client.Do(secret, "GET", "/v1/agent/self", nil).Want(200)
		revoke(client, secret)
		client.Do(secret, "GET", "/v1/agent/self", nil).Want(403, "ACL not found")
	}
}

func TestDownPolicies(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	known := server.Token("known", `agent_prefix "" { policy = "read" }`)
	statuses := map[string][2]int{"deny": {403, 403}, "extend-cache": {200, 403}, "allow": {200, 200}}
	clients := map[string]*agenttest.Agent{}
	for policy := range statuses {
		clients[policy] = join(t, server, policy, fmt.Sprintf(`acl { down_policy = %q, token_ttl = "1ms", tokens { agent_recovery = "rescue" } }`, policy),
			`performance { rpc_hold_timeout = "1s" }`)
		clients[policy].Do(known, "GET", "/v1/agent/self", nil).Want(200)
	}
	if err := server.Close(); err != nil {
		t.Fatal(err)
	}
	agenttest.Eventually(t, "the loss to be noticed", func() bool { return clients["deny"].Do(known, "GET", "/v1/agent/self", nil).Status == 403 })
	for policy, want := range statuses {
		clients[policy].Do(known, "GET", "/v1/agent/self", nil).Want(want[0])
		clients[policy].Do("never-seen", "GET", "/v1/agent/self", nil).Want(want[1])
		clients[policy].Do("rescue", "GET", "/v1/agent/self", nil).Want(200)
	}
	clients["deny"].Do(known, "GET", "/v1/agent/self", nil).Want(403, "acl.down_policy is deny")
	clients["allow"].Do(root, "GET", "/v1/kv/a", nil).Want(500, "No cluster leader")
	if got := resolve(clients["allow"], "web.service.consul.", dns.TypeA); got != "SERVFAIL" {
		t.Errorf("DNS with no server: %s", got)
	}
}

func TestAClientRenewsAnIdleTokenAfterAChange(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny, `log_level = "debug"`)
	secret := server.Token("p", `agent "beta" { policy = "read" }`)
	client := join(t, server, "beta", `acl { token_ttl = "1ms" }`, `performance { rpc_hold_timeout = "1s" }`)
	client.Do(secret, "GET", "/v1/agent/self", nil).Want(200)
	client.Do(root, "GET", "/v1/agent/self", nil).Want(200)
	shows(server, "/v1/muster/doctor", `"Unchecked":[],`) // so the client has fetched the anonymous token, for its report
	fetches := func() int { return strings.Count(server.Log.String(), `"GET /v1/muster/node/rights"`) }
	before := fetches()
	revoke(server, secret)
	// They are renewed in order of use, so the last fetch follows the storing of the revoked one.
	agenttest.Eventually(t, "all three tokens to be fetched again", func() bool { return fetches() >= before+3 })
	if err := server.Close(); err != nil {
		t.Fatal(err)
	}
	client.Do(secret, "GET", "/v1/agent/self", nil).Want(403)
}

func TestManyWatchersMakeOneUpstreamQuery(t *testing.T) {
	const watchers = 50
	server := agenttest.Start(t, agenttest.Deny, `log_level = "debug"`)
	client := join(t, server, "beta")
	index := client.Do(root, "GET", "/v1/kv/flag", nil).Want(404).Index()
	var group sync.WaitGroup
	for range watchers {
		group.Go(func() {
			if reply := client.Do(root, "GET", "/v1/kv/flag?raw&wait=2m&index="+index, nil); reply.Body != "on" {
				t.Errorf("a watcher got %d %s", reply.Status, reply.Body)
			}
		})
	}
	shows(client, "/v1/agent/self", fmt.Sprintf(`"blocking_queries":"%d"`, watchers))
	server.Do(root, "PUT", "/v1/kv/flag", "on").Want(200)
	group.Wait()
	// The first read and the shared query; a watcher that was counted but had not yet joined it makes its own.
	if n := strings.Count(server.Log.String(), `"GET /v1/kv/flag"`); n > 4 {
		t.Errorf("the server answered %d queries", n)
	}
}

func TestAServicesMeshEndpointsAreInDNS(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	slot := `{"Token": "` + server.Token("dns", readAll+` service "db" { policy = "deny" }`) + `"}`
	client := join(t, server, "beta")
	for _, service := range []string{
		`{"Service": "web", "Address": "127.0.0.7"}`,
		`{"Service": "front", "Address": "127.0.0.8", "Port": 1, "Kind": "connect-proxy", "Proxy": {"DestinationServiceName": "web"}}`,
		`{"Service": "db", "Connect": {"Native": true}}`,
	} {
		server.Do(root, "PUT", "/v1/catalog/register", `{"Node": "n", "Address": "127.0.0.9", "Service": `+service+`}`).Want(200)
	}
	for _, a := range []*agenttest.Agent{server, client} {
		a.Do(root, "PUT", "/v1/agent/token/dns", slot).Want(200)
		for name, want := range map[string]string{
			"web.connect.consul.": "NOERROR 127.0.0.8", "web.connect.dc1.consul.": "NOERROR 127.0.0.8", "web.service.consul.": "NOERROR 127.0.0.7",
			"front.connect.consul.": "NXDOMAIN", "db.connect.consul.": "NXDOMAIN",
		} {
			if got := resolve(a, name, dns.TypeA); got != want {
				t.Errorf("%s: %s, want %s", name, got, want)
			}
		}
	}
}
