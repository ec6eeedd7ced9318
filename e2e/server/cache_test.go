package server_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
)

// The names are few, so that changes and rules keep meeting the same rows.
var (
	cacheNodes    = []string{"n1", "n2"}
	cacheServices = []string{"web", "db"}
	cacheKeys     = []string{"a/1", "a/2", "a/b/1", "c"}
	// cacheSecrets belong to tokens that come and go. The first is the DNS token.
	cacheSecrets = []string{"aaaaaaaa-0000-4000-8000-000000000001", "aaaaaaaa-0000-4000-8000-000000000002", "aaaaaaaa-0000-4000-8000-000000000003"}

	// cacheWildcards fills in patterns. A shared route with another wildcard fails the test until it is here.
	cacheWildcards = map[string][]string{
		"node": cacheNodes, "service": cacheServices, "name": cacheServices, "gateway": {"proxy"}, "key": {"", "a/"},
		"state": {"any", "critical"}, "kind": {"service-defaults", "service-intentions"},
	}
	// cacheQueries are further query strings, by the start of a path.
	cacheQueries = map[string][]string{
		"/v1/health/service/":          {"", "passing", "tag=blue"},
		"/v1/catalog/services":         {"", "node-meta=rack:1"},
		"/v1/health/state/any":         {"", "node-meta=rack:1"},
		"/v1/health/checks/":           {"", "node-meta=rack:1"},
		"/v1/kv/a/":                    {"", "separator=/"},
		"/v1/connect/intentions/match": {"by=destination&name=web", "by=source&name=db"},
	}
)

// sharedURLs returns URLs, each with a query string, for every route whose replies are cached.
func sharedURLs(t *testing.T, routes []route.Route) (urls []string) {
	var expand func(path, flag string)
	expand = func(path, flag string) {
		if hole := wildcard.FindString(path); hole != "" {
			values := cacheWildcards[strings.Trim(hole, "{.}")]
			if values == nil {
				t.Fatalf("%s is shared: add %s to cacheWildcards", path, hole)
			}
			for _, value := range values {
				expand(strings.Replace(path, hole, value, 1), flag)
			}
			return
		}
		queries := []string{""}
		for prefix, own := range cacheQueries {
			if strings.HasPrefix(path, prefix) {
				queries = own
			}
		}
		for _, query := range queries {
			urls = append(urls, path+"?"+strings.Trim(flag+"&"+query, "&"))
		}
	}
	for _, rt := range routes {
		if _, path, flag := rt.Parts(); rt.Shared && strings.HasPrefix(path, "/v1/muster/gateway/") {
			urls = append(urls, "/v1/muster/gateway/ingress-gateway/proxy?", "/v1/muster/gateway/terminating-gateway/proxy?", "/v1/muster/gateway/mesh-gateway/proxy?")
		} else if rt.Shared {
			expand(path, flag)
		}
	}
	return urls
}

// A walk makes random changes to a server and reads through it and a client agent.
type walk struct {
	*rand.Rand
	t              *testing.T
	server, client *agenttest.Agent
	policies       []api.ACLPolicy
	role           api.ACLRole
	archive        string
	history        []string
	unique         int
}

func (w *walk) pick(from ...string) string { return from[w.IntN(len(from))] }

// write reports whether the change was accepted. It may concern a row that is not there.
func (w *walk) write(method, path string, body any) bool {
	reply := w.server.Do(root, method, path, body)
	if reply.Status >= 500 {
		reply.Want(http.StatusOK)
	}
	w.history = append(w.history, fmt.Sprintf("%s %s %.200q: %d", method, path, fmt.Sprintf("%+v", body), reply.Status))
	return reply.Status == http.StatusOK
}

func (w *walk) rules() string {
	var text strings.Builder
	for _, kind := range []struct {
		resource string
		names    []string
	}{{"node", cacheNodes}, {"service", cacheServices}, {"session", cacheNodes}, {"key", cacheKeys}} {
		if w.IntN(4) > 0 {
			fmt.Fprintf(&text, "%s_prefix \"\" { policy = \"read\" }\n", kind.resource)
		}
		fmt.Fprintf(&text, "%s %q { policy = %q }\n", kind.resource, w.pick(kind.names...), w.pick("read", "write", "deny"))
	}
	return text.String()
}

func (w *walk) link() []*api.ACLLink {
	return []*api.ACLLink{{ID: w.policies[w.IntN(len(w.policies))].ID}}
}

func accessorOf(secret string) string { return "b" + secret[1:] }

func (w *walk) createToken(secret string) bool {
	token := api.ACLToken{AccessorID: accessorOf(secret), SecretID: secret, Policies: w.link()}
	if w.IntN(2) == 0 {
		token.Policies, token.Roles = nil, []*api.ACLLink{{ID: w.role.ID}}
	}
	return w.write("PUT", "/v1/acl/token", token)
}

type change struct {
	name   string
	weight int
	make   func() bool
}

func (w *walk) changes() []change {
	node := func() string { return w.pick(cacheNodes...) }
	service := func() string { return w.pick(cacheServices...) }
	id := func() string { return w.pick("i1", "i2", "i3") }
	address := func() string { return fmt.Sprint("127.0.1.", 1+w.IntN(200)) }
	register := func(part string) bool {
		return w.write("PUT", "/v1/catalog/register", fmt.Sprintf(`{"Node": %q, "Address": %q, %s}`, node(), address(), part))
	}
	deregister := func(part string) bool {
		return w.write("PUT", "/v1/catalog/deregister", fmt.Sprintf(`{"Node": %q%s}`, node(), part))
	}
	check := func(owner string) bool {
		return register(fmt.Sprintf(`"SkipNodeUpdate": true, "Check": {"CheckID": %q, "Name": "c", "ServiceID": %q, "Status": %q}`,
			w.pick("c1", "c2"), owner, w.pick("passing", "passing", "warning", "critical")))
	}
	return []change{
		{"register a node", 3, func() bool { return register(fmt.Sprintf(`"NodeMeta": {"rack": %q}`, w.pick("1", "2"))) }},
		{"register an instance", 8, func() bool {
			return register(fmt.Sprintf(`"SkipNodeUpdate": true, "Service": {"ID": %q, "Service": %q, "Address": %q, "Tags": [%q]}`,
				id(), service(), w.pick("", address()), w.pick("blue", "green")))
		}},
		{"register a proxy", 2, func() bool {
			return register(fmt.Sprintf(`"SkipNodeUpdate": true, "Service": {"ID": %q, "Service": %q, "Kind": "connect-proxy", "Port": 1, "Proxy": {"DestinationServiceName": %q}}`,
				id(), w.pick("proxy", "web-sidecar-proxy"), service()))
		}},
		{"register a gateway", 2, func() bool {
			return register(fmt.Sprintf(`"SkipNodeUpdate": true, "Service": {"ID": %q, "Service": "proxy", "Kind": %q, "Port": 1}`,
				id(), w.pick("ingress-gateway", "terminating-gateway", "mesh-gateway")))
		}},
		{"give a gateway a service", 2, func() bool {
			return w.write("PUT", "/v1/config", w.pick(
				fmt.Sprintf(`{"Kind": "ingress-gateway", "Name": "proxy", "Listeners": [{"Port": 80, "Services": [{"Name": %q}]}]}`, service()),
				fmt.Sprintf(`{"Kind": "terminating-gateway", "Name": "proxy", "Services": [{"Name": %q}]}`, w.pick(service(), "*"))))
		}},
		{"delete a gateway's entry", 1, func() bool {
			return w.write("DELETE", "/v1/config/"+w.pick("ingress-gateway", "terminating-gateway")+"/proxy", nil)
		}},
		{"write a resolver", 1, func() bool {
			return w.write("PUT", "/v1/config", fmt.Sprintf(`{"Kind": "service-resolver", "Name": %q, "Redirect": {"Service": %q}}`, service(), service()))
		}},
		{"set an instance's check", 7, func() bool { return check(id()) }},
		{"set a node's check", 2, func() bool { return check("") }},
		{"remove a node", 1, func() bool { return deregister("") }},
		{"remove an instance", 2, func() bool { return deregister(fmt.Sprintf(`, "ServiceID": %q`, id())) }},
		{"remove a check", 2, func() bool { return deregister(fmt.Sprintf(`, "CheckID": %q`, w.pick("c1", "c2"))) }},
		{"put a key", 3, func() bool { return w.write("PUT", "/v1/kv/"+w.pick(cacheKeys...), address()) }},
		{"delete keys", 2, func() bool { return w.write("DELETE", "/v1/kv/"+w.pick(w.pick(cacheKeys...), "a/?recurse"), nil) }},
		{"lock a key", 2, func() bool {
			body := fmt.Sprintf(`{"Node": %q, "Checks": [], "NodeChecks": [], "LockDelay": "0s", "Behavior": %q}`, node(), w.pick("release", "delete"))
			key, reply := w.pick(cacheKeys...), w.server.Do(root, "PUT", "/v1/session/create", body)
			var session struct{ ID string }
			if reply.Status == http.StatusOK {
				reply.Into(&session)
			}
			return session.ID != "" && w.write("PUT", "/v1/kv/"+key+"?acquire="+session.ID, "held")
		}},
		{"write a config entry", 3, func() bool {
			return w.write("PUT", "/v1/config", fmt.Sprintf(`{"Kind": "service-defaults", "Name": %q, "Meta": {"at": %q}}`, service(), address()))
		}},
		{"write an intention", 2, func() bool {
			return w.write("PUT", "/v1/connect/intentions/exact?source="+service()+"&destination="+w.pick("web", "db", "*"), fmt.Sprintf(`{"Action": %q}`, w.pick("allow", "deny")))
		}},
		{"delete a config entry", 1, func() bool {
			return w.write("DELETE", "/v1/config/"+w.pick(cacheWildcards["kind"]...)+"/"+service(), nil)
		}},
		{"move a node", 1, func() bool {
			return w.write("PUT", "/v1/coordinate/update", fmt.Sprintf(`{"Node": %q, "Coord": {"Vec": [%v, 0, 0, 0, 0, 0, 0, 0]}}`, node(), w.Float64()))
		}},
		{"edit a policy", 5, func() bool {
			policy := w.policies[w.IntN(len(w.policies))]
			return w.write("PUT", "/v1/acl/policy/"+policy.ID, api.ACLPolicy{ID: policy.ID, Name: policy.Name, Rules: w.rules()})
		}},
		{"edit the role", 2, func() bool {
			return w.write("PUT", "/v1/acl/role/"+w.role.ID, api.ACLRole{ID: w.role.ID, Name: w.role.Name, Policies: w.link()})
		}},
		{"edit the anonymous token", 1, func() bool {
			const anonymous = "00000000-0000-0000-0000-000000000002"
			return w.write("PUT", "/v1/acl/token/"+anonymous, api.ACLToken{AccessorID: anonymous, Policies: w.link()[:w.IntN(2)]})
		}},
		{"delete a token", 1, func() bool { return w.write("DELETE", "/v1/acl/token/"+accessorOf(w.pick(cacheSecrets...)), nil) }},
		{"create a token anew", 3, func() bool {
			secret := w.pick(cacheSecrets...)
			w.write("DELETE", "/v1/acl/token/"+accessorOf(secret), nil)
			return w.createToken(secret)
		}},
		{"save a snapshot", 1, w.save},
		{"restore the snapshot", 1, func() bool { return w.write("PUT", "/v1/snapshot", w.archive) }},
	}
}

func (w *walk) save() bool {
	w.archive = w.server.Do(root, "GET", "/v1/snapshot", nil).Want(http.StatusOK).Body
	return true
}

// fresh asks the server under a URL that no cache has seen.
func (w *walk) fresh(secret, url string) routetest.Response {
	w.unique++
	return w.server.Do(secret, "GET", url+"&unique="+strconv.Itoa(w.unique), nil)
}

// agree fails the test if either agent's answer is not the fresh one. The agents write
// too, such as their own nodes after a restore, so it asks again if the state moved meanwhile.
func (w *walk) agree(what string, cached func(*agenttest.Agent) string, fresh func() string) {
	for {
		before := w.server.State()
		atServer, atClient, want := cached(w.server), cached(w.client), fresh()
		if atServer == want && atClient == want {
			return
		} else if w.server.State() == before {
			w.t.Fatalf("%s\nserver: %s\nclient: %s\nfresh:  %s\nafter:\n%s", what, atServer, atClient, want, strings.Join(w.history[max(len(w.history)-5, 0):], "\n"))
		}
	}
}

func gist(reply routetest.Response) string {
	return fmt.Sprintf("%d index=%s filtered=%q missing=%q %s", reply.Status, reply.Index(), reply.Header.Get(wire.FilteredHeader),
		reply.Header.Get(wire.MissingHeader), decisionLine.ReplaceAllString(reply.Body, ""))
}

// resolved returns the addresses that an agent gives for a service. Over TCP that is all of them.
func (w *walk) resolved(a *agenttest.Agent, service string) string {
	reply, _, err := (&dns.Client{Net: "tcp"}).Exchange(new(dns.Msg).SetQuestion(service+".service.consul.", dns.TypeA), agenttest.Loopback(a.Ports.DNS))
	if err != nil {
		w.t.Fatal(err)
	}
	var addresses []string
	for _, record := range reply.Answer {
		addresses = append(addresses, dns.Field(record, 1))
	}
	return addressSet(addresses)
}

// healthy returns the addresses that DNS should give for a service.
func (w *walk) healthy(service string) string {
	var entries []api.ServiceEntry
	if reply := w.fresh(cacheSecrets[0], "/v1/health/service/"+service+"?"); reply.Status != http.StatusForbidden {
		reply.Into(&entries)
	}
	var addresses []string
	for _, entry := range entries {
		if entry.Checks.AggregatedStatus() != api.HealthCritical {
			addresses = append(addresses, cmp.Or(entry.Service.Address, entry.Node.Address))
		}
	}
	return addressSet(addresses)
}

func addressSet(addresses []string) string {
	slices.Sort(addresses)
	return strings.Join(slices.Compact(addresses), " ")
}

func startWalk(t *testing.T) *walk {
	seed, _ := strconv.ParseUint(flag.Lookup("rapid.seed").Value.String(), 10, 64)
	seed = cmp.Or(seed, rand.Uint64())
	t.Logf("-rapid.seed=%d", seed)
	w := &walk{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, policies: make([]api.ACLPolicy, 3)}
	slots := fmt.Sprintf(`acl { enabled = true, default_policy = "deny", tokens { dns = %q } }`, cacheSecrets[0])
	w.server = agenttest.Start(t, agenttest.Deny, slots)
	w.client = agenttest.Run(t, "-data-dir", t.TempDir(), "-node", "beta", "-retry-join", agenttest.Loopback(w.server.Ports.Gossip), "-hcl", slots)
	w.client.AwaitLeader()
	for i := range w.policies {
		w.server.Do(root, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: fmt.Sprint("p", i), Rules: w.rules()}).Into(&w.policies[i])
	}
	w.server.Do(root, "PUT", "/v1/acl/role", api.ACLRole{Name: "role", Policies: w.link()}).Into(&w.role)
	for _, secret := range cacheSecrets {
		if !w.createToken(secret) {
			t.Fatal(w.history)
		}
	}
	w.save()
	return w
}

func TestACachedReplyEqualsAFreshOne(t *testing.T) {
	const rounds = 3 // of every change, as often as its weight
	w := startWalk(t)
	var deck []change
	for _, c := range w.changes() {
		deck = append(deck, slices.Repeat([]change{c}, rounds*c.weight)...)
	}
	w.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })

	urls, readers := sharedURLs(t, w.server.Routes()), append([]string{root, ""}, cacheSecrets...)
	reader := map[string]string{} // by URL
	happened := map[string]bool{}
	for _, c := range deck {
		happened[c.name] = c.make() || happened[c.name]
		for _, url := range urls {
			// The same reader finds a reply that outlived its data or rules; another finds one that was not meant for it.
			if w.IntN(3) == 0 {
				reader[url] = w.pick(readers...)
			}
			secret, asked := reader[url], url+w.pick("", "", "&stale", "&consistent")
			w.agree(fmt.Sprintf("GET %s with token %q", asked, secret),
				func(a *agenttest.Agent) string { return gist(a.Do(secret, "GET", asked, nil)) },
				func() string {
					reply := w.fresh(secret, url)
					path, _, _ := strings.Cut(url, "?")
					happened["a 200 from "+path] = happened["a 200 from "+path] || reply.Status == http.StatusOK
					return gist(reply)
				})
		}
		for _, service := range cacheServices {
			w.agree("DNS for "+service, func(a *agenttest.Agent) string { return w.resolved(a, service) }, func() string {
				want := w.healthy(service)
				happened["an address from DNS"] = happened["an address from DNS"] || want != ""
				return want
			})
		}
	}
	for what, did := range happened {
		if !did {
			t.Errorf("the walk never achieved this, so it proves nothing about it: %s", what)
		}
	}
}
