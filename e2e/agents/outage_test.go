package agents_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
	"muster/internal/config"
	"muster/internal/lib/proxyconf"
)

func stop(a *agenttest.Agent) {
	a.T.Helper()
	if err := a.Close(); err != nil {
		a.T.Fatal(err)
	}
}

// controlled makes a request with a Cache-Control header, and returns its status and X-Cache.
func controlled(a *agenttest.Agent, secret, path, control string) string {
	request, _ := http.NewRequest(http.MethodGet, a.URL()+path, nil)
	request.Header = http.Header{"X-Consul-Token": {secret}, "Cache-Control": {control}}
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		a.T.Fatal(err)
	}
	defer reply.Body.Close()
	return strings.TrimSpace(reply.Status[:3] + " " + reply.Header.Get("X-Cache"))
}

func TestCachedReadsFollowChangesAndEachCallersRights(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	client := join(t, server, "beta")
	reader, narrowed := server.Token("reader", readAll), server.Token("narrowed", readAll)
	const path = "/v1/health/service/web?cached"
	server.Do(root, "PUT", "/v1/agent/service/register", `{"ID": "one", "Name": "web"}`).Want(200)
	shows(server, "/v1/health/service/web", `"one"`)
	first, second := client.Do(reader, "GET", path, nil).Want(200, `"one"`), client.Do(reader, "GET", path, nil).Want(200, `"one"`)
	if got := first.Header.Get("X-Cache") + " " + second.Header.Get("X-Cache") + " " + second.Header.Get("Age"); got != "MISS HIT 0" {
		t.Errorf("got %s", got)
	}
	server.Do(root, "PUT", "/v1/agent/service/register", `{"ID": "two", "Name": "web"}`).Want(200)
	client.Do(reader, "GET", path+"&index="+second.Header.Get("X-Consul-Index"), nil).Want(200, `"two"`)
	if body := client.Do("", "GET", path, nil).Want(200).Body; body != "[]" {
		t.Errorf("the anonymous token got %s", body)
	}

	client.Do(narrowed, "GET", path, nil).Want(200, `"two"`)
	var policy api.ACLPolicy
	client.Do(root, "GET", "/v1/acl/policy/name/narrowed", nil).Into(&policy)
	policy.Rules = `node_prefix "" { policy = "read" }`
	client.Do(root, "PUT", "/v1/acl/policy/"+policy.ID, policy).Want(200)
	if body := client.Do(narrowed, "GET", path, nil).Want(200).Body; body != "[]" {
		t.Errorf("a token that lost its rule got %s", body)
	}
	revoke(client, reader)
	client.Do(reader, "GET", path, nil).Want(403, "ACL not found")

	client.Do(root, "GET", path+"&consistent", nil).Want(400, "conflicting")
	if warning := client.Do(root, "GET", "/v1/kv/a?cached", nil).Header.Get(wire.WarningHeader); !strings.Contains(warning, "?cached has no effect") {
		t.Errorf("the warning is %q", warning)
	}
}

func TestAClientAnswersReadsAndDNSWithoutServers(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	settings := `performance { rpc_hold_timeout = "1s" }, acl { tokens { dns = "` + root + `" } }`
	client, strict := join(t, server, "beta", settings), join(t, server, "gamma", settings, `dns_config { max_stale = "1ms" }`)
	client.Do(root, "PUT", "/v1/agent/service/register", `{"Name": "web", "Address": "127.0.0.7"}`).Want(200)
	client.Do(root, "POST", "/v1/query", `{"Name": "front", "Service": {"Service": "web"}}`).Want(200)
	shows(server, "/v1/catalog/services", `"web"`)
	bodies := map[string]string{}
	const services, execute = "/v1/catalog/services?cached", "/v1/query/front/execute?cached"
	for _, path := range []string{services, execute, "/v1/health/service/web?cached", "/v1/catalog/datacenters?cached", "/v1/agent/connect/ca/roots"} {
		bodies[path] = client.Do(root, "GET", path, nil).Want(200).Body
	}
	if got := controlled(client, root, execute, "max-age=0"); got != "200 MISS" {
		t.Errorf("max-age=0 with servers: %s", got)
	}
	names := map[string]string{"web.service.consul.": "NOERROR 127.0.0.7", "front.query.consul.": "NOERROR 127.0.0.7", "beta.node.consul.": "NOERROR 127.0.0.1"}
	for name := range names {
		resolve(client, name, dns.TypeA)
		resolve(strict, name, dns.TypeA)
	}
	resolve(client, "none.service.consul.", dns.TypeA)

	stop(server)
	agenttest.Eventually(t, "the reply to age", func() bool { return client.Do(root, "GET", services, nil).Want(200).Header.Get("Age") != "0" })
	for path, want := range bodies {
		if got := client.Do(root, "GET", path, nil).Want(200).Body; got != want {
			t.Errorf("%s gives %s, want %s", path, got, want)
		}
	}
	for _, c := range []struct{ path, control, want string }{
		{services, "max-age=1", "500"},
		{services, "max-age=1, stale-if-error=3600", "200 HIT"},
		{execute, "max-age=3600", "200 HIT"},
		{execute, "must-revalidate", "500"},
		{execute, "max-age=soon", "400"},
		{"/v1/health/service/web?cached", "max-age=1", "200 HIT"},
		{"/v1/health/service/web", "", "500"},
	} {
		if got := controlled(client, root, c.path, c.control); got != c.want {
			t.Errorf("%s with %q: %s, want %s", c.path, c.control, got, c.want)
		}
	}
	names["none.service.consul."] = "SERVFAIL"
	for name, want := range names {
		if got := resolve(client, name, dns.TypeA); got != want {
			t.Errorf("%s: %s, want %s", name, got, want)
		}
	}
	if got := resolve(strict, "web.service.consul.", dns.TypeA); got != "SERVFAIL" {
		t.Errorf("past max_stale: %s", got)
	}
}

func TestAClientFollowsARestoreIntoFreshServers(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	client := join(t, server, "beta")
	client.Do(root, "PUT", "/v1/agent/service/register", `{"ID": "gone", "Name": "web"}`).Want(200)
	shows(server, "/v1/health/service/web", `"gone"`)
	saved := server.Do(root, "GET", "/v1/snapshot", nil).Want(200).Body
	for range 100 { // so that the restored index is lower than the ones that the client has seen
		server.Do(root, "PUT", "/v1/kv/filler", nil).Want(200)
		server.Do(root, "DELETE", "/v1/kv/filler", nil).Want(200)
	}
	late := server.Token("late", `agent "beta" { policy = "read" }`)
	client.Do(late, "GET", "/v1/agent/self", nil).Want(200)
	client.Do(root, "PUT", "/v1/agent/service/deregister/gone", nil).Want(200)
	client.Do(root, "PUT", "/v1/agent/service/register", `{"ID": "live", "Name": "web"}`).Want(200)
	server.Do(root, "PUT", "/v1/catalog/register", `{"Node": "n", "Address": "127.0.0.9", "Service": {"Service": "db"}}`).Want(200)
	const path = "/v1/health/service/db?cached"
	seen := client.Do(root, "GET", path, nil).Want(200, `"db"`).Header.Get("X-Consul-Index")

	stop(server)
	fresh := agenttest.RunAs(t, config.Consul, server.Ports, "-hcl", server.Ports.HCL(), "-hcl", agenttest.Deny,
		"-server", "-bootstrap", "-data-dir", t.TempDir(), "-node", "alpha")
	fresh.AwaitLeader()
	shows(fresh, "/v1/health/service/web", `"live"`)
	fresh.Do(root, "PUT", "/v1/snapshot", saved).Want(200)
	agenttest.Eventually(t, "the catalog to have what the client has", func() bool {
		body := fresh.Do(root, "GET", "/v1/health/service/web", nil).Body
		return strings.Contains(body, `"live"`) && !strings.Contains(body, `"gone"`)
	})
	// A query that missed the fall of the index would wait for longer than the test may take.
	if body := client.Do(root, "GET", path+"&wait=10m&index="+seen, nil).Want(200).Body; body != "[]" {
		t.Errorf("the cache still gives %s", body)
	}
	agenttest.Eventually(t, "a token that the snapshot lacks to stop working", func() bool { return client.Do(late, "GET", "/v1/agent/self", nil).Status == 403 })
}

func TestACachedQueryEndsWithItsOwnToken(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	client := join(t, server, "beta")
	lent := server.Token("lent", readAll)
	server.Do(root, "PUT", "/v1/catalog/register", `{"Node": "n", "Address": "127.0.0.9", "Service": {"Service": "db"}}`).Want(200)
	server.Do(root, "POST", "/v1/query", `{"Name": "front", "Token": "`+lent+`", "Service": {"Service": "db"}}`).Want(200)
	const path = "/v1/query/front/execute?cached"
	client.Do("", "GET", path, nil).Want(200, "127.0.0.9")
	revoke(client, lent)
	client.Do("", "GET", path, nil).Want(403)
}

func TestTheCacheOutlastsTheTokensTTLUnderEachDownPolicyButDeny(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	const path = "/v1/health/service/consul?cached"
	clients := map[string]*agenttest.Agent{}
	for _, policy := range []string{"allow", "deny", "extend-cache"} {
		clients[policy] = join(t, server, policy, `performance { rpc_hold_timeout = "200ms" }, acl { token_ttl = "1ms", down_policy = "`+policy+`" }`)
		clients[policy].Do(root, "GET", path, nil).Want(200, `"alpha"`)
	}
	stop(server)
	agenttest.Eventually(t, "the tokens to lapse", func() bool {
		return clients["deny"].Do(root, "GET", path, nil).Status == 403 && clients["allow"].Do("unknown", "GET", "/v1/agent/self", nil).Status == 200
	})
	clients["allow"].Do(root, "GET", path, nil).Want(200, `"alpha"`)
	clients["extend-cache"].Do(root, "GET", path, nil).Want(200, `"alpha"`)

	// A sidecar goes by its own copy of the intentions only after the second of these refusals.
	if body := clients["deny"].Do(root, "GET", path, nil).Body; strings.Contains(body, proxyconf.TokenNotYetSeen) {
		t.Errorf("under deny the refusal is %s", body)
	}
	clients["extend-cache"].Do("unknown", "GET", path, nil).Want(403, proxyconf.TokenNotYetSeen)
}

func TestTheBodiesOfBlockingQueriesHoldUpNoWrite(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	client := join(t, server, "beta")
	client.Do(root, "PUT", "/v1/kv/small", "0").Want(200)
	index := client.Do(root, "GET", "/v1/kv/small", nil).Header.Get("X-Consul-Index")
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			reply := client.Do(root, "GET", "/v1/kv/small?consistent&index="+index, strings.Repeat("x", 200<<10)).Want(200)
			if warning := reply.Header.Get(wire.WarningHeader); !strings.Contains(warning, "body of a GET request has no effect") {
				t.Errorf("the warning is %q", warning)
			}
		})
	}
	client.Do(root, "PUT", "/v1/kv/small", "1").Want(200)
	readers.Wait()
}
