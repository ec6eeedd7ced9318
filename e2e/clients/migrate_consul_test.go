//go:build clients

package clients_test

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"os/exec"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

type oldConsul struct{ agenttest.API }

func startOldConsul(t *testing.T) oldConsul {
	ports := agenttest.ReservePorts(t)
	runReference(t, "consul", "agent", "-dev", "-hcl", consulSettings(ports), "-hcl",
		fmt.Sprintf(`acl { enabled = true, default_policy = "deny", tokens { master = %q, agent = %[1]q } }`, oldRoot))
	old := oldConsul{agenttest.API{T: t, Ports: ports}}
	agenttest.Eventually(t, "Consul's ACLs and node", func() bool {
		return strings.Contains(get(old.URL()+"/v1/acl/policies?token="+oldRoot), "global-management") &&
			strings.Contains(get(old.URL()+"/v1/health/node/old?token="+oldRoot), "serfHealth")
	})
	return old
}

type made struct{ ID, AccessorID, SecretID string }

func (c oldConsul) make(request string, body any) (m made) {
	c.T.Helper()
	method, path, _ := strings.Cut(request, " ")
	if reply := c.Do(oldRoot, method, "/v1/"+path, body).Want(http.StatusOK); strings.HasPrefix(reply.Body, "{") {
		reply.Into(&m)
	}
	return m
}

func (c oldConsul) policy(name, rules string) made {
	return c.make("PUT acl/policy", api.ACLPolicy{Name: name, Rules: rules})
}

func (c oldConsul) set(pairs ...api.KVPair) {
	var ops api.TxnOps
	for _, p := range pairs {
		ops = append(ops, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVSet, Key: p.Key, Value: p.Value, Flags: p.Flags}})
	}
	c.Do(oldRoot, "PUT", "/v1/txn", ops).Want(http.StatusOK)
}

// allKeys reads a store whole, without its indexes.
func allKeys(t *testing.T, a agenttest.API, secret string) map[string]string {
	pairs, _, err := a.Client(secret).KV().List("", nil)
	if err != nil {
		t.Fatal(err)
	}
	all := map[string]string{}
	for _, p := range pairs {
		all[p.Key] = fmt.Sprint(p.Flags, " ", string(p.Value))
	}
	return all
}

func TestMigratingManyKeysFromARealConsulSurvivesAnInterruption(t *testing.T) {
	const total = 100_000
	old, target := startOldConsul(t), agenttest.Start(t, agenttest.Deny)
	var batch []api.KVPair
	for i := range total {
		key := cmp.Or(map[int]string{0: fmt.Sprintf("flat-%x", i*7919)}[i%4], fmt.Sprintf("app/%d/setting/%d", i%97, i))
		if batch = append(batch, api.KVPair{Key: key, Flags: uint64(i), Value: fmt.Appendf(nil, "%0100d", i)}); len(batch) == 64 || i == total-1 {
			old.set(batch...)
			batch = nil
		}
	}
	m := newMove(t, "consul", old.API, target.API)
	var writes atomic.Int32
	m.to = relay(t, target.API, func(r *http.Request) bool { return r.URL.Path != "/v1/txn" || writes.Add(1) <= 100 })
	m.run(1).says("reach the target")
	before := len(allKeys(t, target.API, root))

	m.to = target.URL()
	began := time.Now()
	second := m.run(2).finds("not carried: CA: root")
	t.Logf("copied %d keys and compared %d in %s", total-before, total, time.Since(began))
	if second.says("Copying key: 100000 of 100000"); before == 0 || second.writes() != total-before {
		t.Errorf("the first run wrote %d keys, and the second %d objects", before, second.writes())
	}
	if !reflect.DeepEqual(allKeys(t, old.API, oldRoot), allKeys(t, target.API, root)) {
		t.Error("the keys differ")
	}
}

func TestMigratingARealConsulKeepsWhatItsClientsHold(t *testing.T) {
	old, target := startOldConsul(t), agenttest.Start(t, agenttest.Deny)
	m := newMove(t, "consul", old.API, target.API)

	for _, key := range []string{"app/port", "app/secret", "pub/x", "dir/", "/lead", "a//b/../c", "q?x=%2F#y +z", "ü/日本", "bad\tname"} {
		old.set(api.KVPair{Key: key, Value: []byte("\x00\xff" + key), Flags: 1<<64 - 1})
	}
	old.make("PUT kv/big", strings.Repeat("x", 512<<10))
	old.make("PUT kv/empty", nil)
	held, fleeting := old.make("PUT session/create", `{"Name": "held"}`), old.make("PUT session/create", `{"Name": "fleeting", "Behavior": "delete"}`)
	old.make("PUT kv/state?acquire="+held.ID, "data")
	old.make("PUT kv/leader?acquire="+fleeting.ID, "me")
	old.make("PUT event/fire/deploy", nil)

	app := old.policy("app", `key_prefix "app/" { policy = "write" } key "app/secret" { policy = "deny" }`)
	old.policy("wide", `key_prefix "" { policy = "read" }`)
	old.policy("public", `key_prefix "pub/" { policy = "read" }`)
	old.policy("finder", readWeb)
	old.policy("broken", `key_prefix "app/" { policy = "deny" } kye "x" { policy = "read" }`)
	team := old.make("PUT acl/role", `{"Name": "team", "Policies": [{"Name": "wide"}], "ServiceIdentities": [{"ServiceName": "db"}]}`)
	old.make("PUT acl/role", `{"Name": "fenced", "Policies": [{"Name": "broken"}]}`)
	old.make("PUT acl/token/00000000-0000-0000-0000-000000000002", `{"Description": "Anonymous Token", "Policies": [{"Name": "public"}]}`)
	token := func(body string) string {
		m.secrets = append(m.secrets, old.make("PUT acl/token", body).SecretID)
		return m.secrets[len(m.secrets)-1]
	}
	expiring, finder := token(`{"Policies": [{"Name": "app"}], "Local": true, "ExpirationTTL": "1h"}`), token(`{"Policies": [{"Name": "finder"}]}`)
	carried := []string{"", oldRoot, "old-client", "old-manager", expiring, token(`{"Roles": [{"Name": "team"}]}`), token(`{"ServiceIdentities": [{"ServiceName": "web"}]}`)}
	withheld := []string{
		token(`{"Description": "direct", "Policies": [{"Name": "wide"}, {"Name": "broken"}]}`),
		token(`{"Description": "by role", "Policies": [{"Name": "wide"}], "Roles": [{"Name": "fenced"}]}`),
	}
	old.make("PUT acl/create", api.ACLEntry{ID: "old-client", Type: "client", Rules: `key "app" { policy = "read" } key "app/s" { policy = "deny" }`})
	old.make("PUT acl/create", api.ACLEntry{ID: "old-manager", Type: "management"})
	agenttest.Eventually(t, "the legacy tokens' accessors", func() bool {
		return !strings.Contains(old.Do(oldRoot, "GET", "/v1/acl/tokens", nil).Body, `"AccessorID": ""`)
	})

	allow := old.make("POST connect/intentions", `{"SourceName": "*", "DestinationName": "db", "Action": "allow", "Meta": {"a": "b"}}`)
	old.make("POST connect/intentions", `{"SourceName": "web", "DestinationName": "db", "Action": "deny", "Description": "no"}`)
	old.make("PUT config", `{"Kind": "service-defaults", "Name": "web", "Protocol": "http"}`)
	old.make("PUT config", `{"Kind": "proxy-defaults", "Name": "global", "Config": {"local_connect_timeout_ms": 1000}}`)
	old.make("PUT config", `{"Kind": "service-resolver", "Name": "web", "ConnectTimeout": "5s", "DefaultSubset": "v1",
		"Subsets": {"v1": {"Filter": "Service.Meta.v == 1"}, "v2": {"Filter": "Service.Meta.v == 2", "OnlyPassing": true}}, "Failover": {"*": {"Datacenters": ["dc2"]}}}`)
	old.make("PUT config", `{"Kind": "service-defaults", "Name": "beta", "Protocol": "http"}`)
	old.make("PUT config", `{"Kind": "service-resolver", "Name": "beta", "Redirect": {"Service": "web", "ServiceSubset": "v2"}}`) // listed before what it needs
	old.make("PUT config", `{"Kind": "service-splitter", "Name": "web", "Splits": [{"Weight": 66.67, "ServiceSubset": "v1"}, {"Weight": 33.33, "ServiceSubset": "v2"}]}`)
	old.make("PUT config", `{"Kind": "service-router", "Name": "web", "Routes": [{"Match": {"HTTP": {"PathPrefix": "/new", "Header": [{"Name": "x-beta", "Present": true}]}},
		"Destination": {"ServiceSubset": "v2", "PrefixRewrite": "/", "RequestTimeout": "3s", "NumRetries": 2, "RetryOnConnectFailure": true}}]}`)
	old.make("PUT catalog/register", `{"Node": "edge", "Address": "192.0.2.2", "Service": {"Kind": "mesh-gateway", "Service": "gateway", "Port": 8443}}`)
	query := old.make("POST query", fmt.Sprintf(`{"Name": "find-web", "Token": %q, "Service": {"Service": "web"}, "DNS": {"TTL": "5s"}}`, finder))
	old.make("POST query", fmt.Sprintf(`{"Session": %q, "Service": {"Service": "web"}}`, held.ID))
	old.make("PUT catalog/register", `{"Node": "rds", "Address": "192.0.2.1", "NodeMeta": {"external-node": "true"},
		"Service": {"ID": "web/1", "Service": "web", "Port": 80, "Tags": ["a"], "Meta": {"k": "v"}},
		"Checks": [{"CheckID": "up", "Name": "up", "Status": "passing", "ServiceID": "web/1", "Definition": {"HTTP": "http://192.0.2.1", "Interval": "30s"}}]}`)
	old.make("PUT agent/service/register", `{"Name": "cache"}`)
	agenttest.Eventually(t, "the agent's service", func() bool { return strings.Contains(get(old.URL()+"/v1/catalog/services?token="+oldRoot), "cache") })
	m.secrets = append(m.secrets, "old-client", "old-manager", query.ID, held.ID)

	left := []string{
		"not carried: policy: broken", "not carried: role: fenced", "not carried: token: direct", "not carried: token: by role",
		"not carried: session: old/held", "not carried: session: old/fleeting", "not carried: lock: state", "not carried: key: leader", "not carried: key: bad\tname",
		"not carried: prepared query: for web", "not carried: agent's service: old/cache",
		"not carried: event: deploy", "not carried: CA: root",
	}
	m.to = relay(t, target.API, func(r *http.Request) bool { return r.Method == http.MethodGet })
	m.run(2, "-dry-run").finds(left...)
	m.to = target.URL()
	m.run(2).finds(left...)
	if again := m.run(2).finds(left...); again.writes() != 0 {
		t.Errorf("the second run wrote:\n%s", again.text)
	}

	want := allKeys(t, old.API, oldRoot)
	delete(want, "leader")
	if delete(want, "bad\tname"); !reflect.DeepEqual(want, allKeys(t, target.API, root)) {
		t.Error("the keys differ")
	}
	sameAnswers(t, old.API, target.API, carried, "GET /v1/kv/app/port", "GET /v1/kv/app/secret", "GET /v1/kv/pub/x", "GET /v1/kv/empty", "DELETE /v1/kv/app/none",
		"GET /v1/acl/policy/"+app.ID, "GET /v1/acl/role/"+team.ID, "GET /v1/connect/intentions/"+allow.ID, "GET /v1/config/service-defaults/web")
	target.Do(root, "GET", "/v1/discovery-chain/web", nil).Want(http.StatusOK, "/new", "x-beta", "66.67", "Service.Meta.v == 2", "dc2")
	target.Do(root, "GET", "/v1/discovery-chain/beta", nil).Want(http.StatusOK, "v2.web")
	target.Do(root, "GET", "/v1/catalog/service/gateway", nil).Want(http.StatusOK, "mesh-gateway")
	for _, secret := range withheld {
		target.Do(secret, "GET", "/v1/kv/app/port", nil).Want(http.StatusForbidden, "ACL not found")
	}
	was, _, _ := old.Client(expiring).ACL().TokenReadSelf(nil)
	is, _, _ := target.Client(expiring).ACL().TokenReadSelf(nil)
	if is.AccessorID != was.AccessorID || !is.Local || !is.ExpirationTime.Equal(*was.ExpirationTime) {
		t.Errorf("the token %+v became %+v", was, is)
	}
	target.Do("", "GET", "/v1/query/"+query.ID+"/execute", nil).Want(http.StatusOK, "192.0.2.1", "web/1", "30s")
	target.Do(root, "GET", "/v1/connect/intentions/check?source=web&destination=db", nil).Want(http.StatusOK, "false")
	target.Do(root, "GET", "/v1/connect/intentions/check?source=api&destination=db", nil).Want(http.StatusOK, "true")

	t.Run("the way back", func(t *testing.T) {
		for _, key := range []string{"app/port", "app/new"} {
			target.Do(root, "PUT", "/v1/kv/"+key+"?flags=7", "from Muster").Want(http.StatusOK)
		}
		exported, err := exec.Command("consul", "kv", "export", "-http-addr", target.URL(), "-token", root, "app/").Output()
		back := exec.Command("consul", "kv", "import", "-http-addr", old.URL(), "-token", oldRoot, "-")
		back.Stdin = bytes.NewReader(exported)
		if err := cmp.Or(err, back.Run()); err != nil {
			t.Fatal(err)
		}
		if keys := allKeys(t, old.API, oldRoot); keys["app/port"] != "7 from Muster" || keys["app/new"] != "7 from Muster" {
			t.Error("the keys did not come back")
		}
		reverse := newMove(t, "consul", target.API, old.API)
		reverse.run(1, "-token", oldRoot).says("the target is not Muster")
	})

	t.Run("a token that would hide data", func(t *testing.T) {
		const reads = `operator = "read"
			key_prefix "" { policy = "read" } node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }
			session_prefix "" { policy = "read" } event_prefix "" { policy = "read" } `
		for i, c := range []struct{ rules, says string }{
			{reads, "lacks acl:write"},
			{reads + `acl = "read"`, "lacks acl:write"},
			{`acl = "write"`, "lacks key:read"},
			{reads + `acl = "write" key "app/secret" { policy = "deny" }`, `key "app/secret"`},
			{reads + `acl = "write" service "db" { policy = "read", intentions = "deny" }`, "lacks intention:read"},
		} {
			m.token = token(fmt.Sprintf(`{"Policies": [{"ID": %q}]}`, old.policy(fmt.Sprint("narrow-", i), c.rules).ID))
			m.run(1).says(c.says)
		}
		m.token = ""
		m.run(1).says("needs a management token")
		m.token = token(fmt.Sprintf(`{"Policies": [{"ID": %q}]}`, old.policy("enough", reads+`acl = "write"`).ID))
		m.run(2, "-dry-run")
	})
}

// Consul matches the datacenters of a policy or an identity exactly, and Muster in any letter case.
func TestMigratingARealConsulGrantsNothingByTheLetterCaseOfADatacenter(t *testing.T) {
	old, target := startOldConsul(t), agenttest.Start(t, agenttest.Deny)
	tokens := func(datacenter string) []made {
		scope := []string{datacenter}
		policy := old.make("PUT acl/policy", api.ACLPolicy{Name: fmt.Sprintf("in-%x", datacenter), Rules: `service "web" { policy = "write" }`, Datacenters: scope})
		return []made{
			old.make("PUT acl/token", api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}),
			old.make("PUT acl/token", api.ACLToken{ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: "web", Datacenters: scope}}}),
		}
	}
	exact, otherCase := tokens("dc1"), tokens("DC1")
	newMove(t, "consul", old.API, target.API).run(2).says("in another letter case")
	for _, agent := range []agenttest.API{old.API, target.API} {
		for _, token := range otherCase {
			agent.Do(token.SecretID, "PUT", "/v1/agent/service/register", `{"Name": "web"}`).Want(http.StatusForbidden)
		}
		for _, token := range exact {
			agent.Do(token.SecretID, "PUT", "/v1/agent/service/register", `{"Name": "web"}`).Want(http.StatusOK)
		}
	}
}
