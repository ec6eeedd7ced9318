package server_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions/demand"
	"muster/internal/nomad/server/absent"
)

// marker is in the name of every row that the sweep stores.
const marker = "hidden"

// public lists the routes that check no permission. Adding one is a decision for review.
var public = []string{
	"GET /v1/acl/info/{secret...}", "GET /v1/acl/replication", "GET /v1/acl/token/self", "GET /v1/agent/connect/ca/roots",
	"GET /v1/agent/version", "GET /v1/catalog/datacenters", "GET /v1/connect/ca/roots", "GET /v1/muster/acl/self", "GET /v1/muster/routes",
	"GET /v1/muster/sign-on", "GET /v1/muster/why/node/{name}",
	"GET /v1/status/leader", "GET /v1/status/peers", "GET /{$}", "POST /v1/acl/login", "POST /v1/acl/logout",
	"POST /v1/acl/oidc/auth-url", "POST /v1/acl/oidc/callback", "POST /v1/internal/acl/authorize", "PUT /v1/acl/bootstrap",
	"PUT /v1/muster/acl/check",
}

// bodies are requests that would succeed with the right token, by path. A route
// that checks in its handler fails the sweep until it has one that gets that far.
var bodies = map[string]string{
	"/v1/catalog/register":        `{"Node": "hidden", "Address": "127.0.0.9", "Service": {"Service": "hidden"}, "Check": {"Name": "hidden"}}`,
	"/v1/catalog/deregister":      `{"Node": "hidden"}`,
	"/v1/agent/service/register":  `{"Name": "hidden"}`,
	"/v1/agent/check/register":    `{"Name": "hidden", "TTL": "1h"}`,
	"/v1/agent/check/update/":     `{"Status": "passing"}`,
	"/v1/coordinate/update":       `{"Node": "hidden", "Coord": {"Vec": [0, 0, 0, 0, 0, 0, 0, 0]}}`,
	"/v1/session/create":          `{"Name": "hidden"}`,
	"/v1/query":                   `{"Name": "hidden", "Service": {"Service": "hidden"}}`,
	"/v1/config":                  `{"Kind": "service-defaults", "Name": "hidden"}`,
	"/v1/connect/intentions":      `{"SourceName": "hidden", "DestinationName": "hidden", "Action": "deny"}`,
	"/v1/agent/connect/authorize": `{"Target": "hidden", "ClientCertURI": "spiffe://x.consul/ns/default/dc/dc1/svc/web"}`,
	"/v1/muster/agent/refusals":   `{"Refusals": [{"Source": "web", "Destination": "hidden"}]}`,
	"/v1/muster/kubernetes/name/": `{"Namespace": "shop"}`,
	"/v1/txn":                     `[{"KV": {"Verb": "set", "Key": "hidden"}}]`,
}

// A world is an agent with one row of each kind.
type world struct {
	*agenttest.Agent
	ids map[string]string // by the start of the paths that take them
}

func populate(t *testing.T) world {
	w := world{agenttest.Start(t, agenttest.Deny, `node_name = "hidden-agent"`), map[string]string{}}
	for _, path := range []string{"/v1/catalog/register", "/v1/agent/service/register", "/v1/agent/check/register", "/v1/txn", "/v1/event/fire/hidden", "/v1/coordinate/update", "/v1/config"} {
		w.Do(root, "PUT", path, bodies[path]).Want(http.StatusOK)
	}
	w.Do(root, "PUT", "/v1/muster/kubernetes/name/hidden", bodies["/v1/muster/kubernetes/name/"]).Want(http.StatusOK)
	for _, service := range []string{`"Service": "hidden-gateway", "Kind": "mesh-gateway"`, `"Service": "hidden-native", "Connect": {"Native": true}`} {
		w.Do(root, "PUT", "/v1/catalog/register", `{"Node": "hidden-edge", "Address": "127.0.0.1", "Service": {"Port": 1, `+service+`}}`).Want(http.StatusOK)
	}
	for prefix, request := range map[string][2]string{"/v1/session/": {"PUT", "/v1/session/create"}, "/v1/query/": {"POST", "/v1/query"},
		"/v1/connect/intentions/": {"POST", "/v1/connect/intentions"}} {
		var made struct{ ID string }
		w.Do(root, request[0], request[1], bodies[request[1]]).Into(&made)
		w.ids[prefix] = made.ID
	}
	return w
}

var wildcard = regexp.MustCompile(`\{[a-z.]+\}`)

// request fills in a route's pattern so that it concerns the stored rows.
func (w world) request(rt route.Route) (method, url, body string) {
	method, path, flag := rt.Parts()
	value := marker
	for prefix, id := range w.ids {
		if strings.HasPrefix(path, prefix) && !strings.Contains(path, "{node") {
			value = id
		}
	}
	for prefix, sample := range bodies {
		if strings.HasPrefix(path, prefix) && method != http.MethodGet {
			body = sample
		}
	}
	if strings.HasPrefix(path, "/v1/connect/intentions/") {
		flag = "source=hidden&destination=hidden&by=source&name=hidden"
	}
	if path == "/v1/muster/key-indexes" {
		flag = "key=hidden"
	}
	path = strings.NewReplacer("{state...}", "any", "{kind}", "service-defaults").Replace(path)
	path = strings.TrimSuffix(wildcard.ReplaceAllString(path, value), "{$}")
	return method, path + "?enable=true&" + flag, body
}

func (w world) fingerprint() string {
	return fmt.Sprint(w.LastChange()) +
		w.Do(root, "GET", "/v1/agent/services", nil).Body + w.Do(root, "GET", "/v1/agent/checks", nil).Body
}

func TestNoRouteIsUnguarded(t *testing.T) {
	w := populate(t)
	powerless := w.Token("nothing", "")
	agenttest.Eventually(t, "the node's own row", func() bool {
		return strings.Contains(w.Do(root, "GET", "/v1/catalog/node/hidden-agent", nil).Body, `"lan"`)
	})
	before := w.fingerprint()
	var open []string
	for _, rt := range w.Routes() {
		if rt.Public != "" {
			open = append(open, rt.Pattern)
			continue
		}
		method, url, body := w.request(rt)
		if rt.For != route.Users { // it is not on this port at all
			w.Do(root, method, url, body).Want(http.StatusNotFound, "no route")
			continue
		}
		w.Do("no-such-token", method, url, body).Want(http.StatusForbidden, "ACL not found")
		for _, secret := range []string{powerless, ""} {
			reply := w.Do(secret, method, url, body)
			refused := strings.Contains(reply.Body, "Permission denied") && reply.Status >= 400
			shown := strings.ReplaceAll(reply.Body, `"Service":"hidden"`, "") // a query's result repeats the name that was asked for
			emptied := len(rt.Filters) > 0 && method == http.MethodGet && reply.Status < 500 && (!strings.Contains(shown, marker) || reply.Status == 404)
			own := secret != "" && len(rt.RevealsMore) > 0 && len(rt.Permissions()) == 1 && reply.Status == http.StatusOK // its own decisions
			if own && !strings.Contains(reply.Body, "Checks") {
				continue
			} else if !refused && !emptied {
				t.Errorf("%s: %d %.200s", rt.Pattern, reply.Status, reply.Body)
			}
			if secret != "" && w.Do(root, "GET", "/v1/muster/decision/"+reply.Header.Get(wire.DecisionHeader), nil).Status != http.StatusOK {
				t.Errorf("%s: no decision explains %d %.200s; if it is a list, populate must store a row for it to hide", rt.Pattern, reply.Status, reply.Body)
			}
		}
	}
	if slices.Sort(open); !slices.Equal(open, public) {
		t.Errorf("the public routes are now %q", open)
	}
	if after := w.fingerprint(); after != before {
		t.Errorf("the state changed from\n%s to\n%s", before, after)
	}
}

func TestRequestsFareAsPredicted(t *testing.T) {
	w := populate(t)
	tokens := map[string]string{}
	skipped := regexp.MustCompile(`agent/(leave|join|monitor|metrics/stream)|pprof|/destroy|deregister|^DELETE|transfer`)
	for _, rt := range w.Routes() {
		if method, url, body := w.request(rt); rt.For == route.Users && !skipped.MatchString(rt.Pattern) && rt.Public == "" {
			agenttest.CheckPredictions(t, wire.Consul, rt, url, marker, func(rules string) routetest.Response {
				if tokens[rules] == "" {
					tokens[rules] = w.Token(fmt.Sprint("p", len(tokens)), rules)
				}
				return w.Do(tokens[rules], method, url, body)
			})
		}
	}
}

func TestNoMistakeIsAServerError(t *testing.T) {
	w := populate(t)
	junk := []string{
		"", "null", "[]", "[null]", "{}", `"x"`, "1", "{", "\xff\x00", strings.Repeat("[", 20000),
		`{"Name": "x", "Node": "x", "Address": "x", "Checks": [null], "Check": null, "Tags": [null], "Policies": [null], "Roles": [null],
		  "ServiceIdentities": [null], "NodeIdentities": [null], "TemplatedPolicies": [null], "Ports": [null], "Service": {"Tags": [null]}}`,
		`{"Name": {}, "ID": [], "TTL": true, "Port": 1e99}`,
	}
	queries := []string{"", "&filter=(", "&filter=Nope.x==1", "&index=x", "&wait=-", "&limit=-1", "&cas=", "&passing=maybe", "&hash=x&wait=1ms"}
	skipped := regexp.MustCompile(`agent/(leave|join|monitor|metrics/stream)`) // they end the agent, dial out or never return
	for _, rt := range w.Routes() {
		if skipped.MatchString(rt.Pattern) {
			continue
		}
		method, url, sample := w.request(rt)
		try := func(url, body string) {
			if reply := w.Do(root, method, url, body); reply.Status >= 500 && !strings.Contains(url, "agent/health") {
				t.Errorf("%s %s with %.40q: %d %s", method, url, body, reply.Status, reply.Body)
			}
		}
		for _, query := range queries {
			try(url+query, sample)
			try(strings.Replace(url, marker, "%ff%22", 1)+query, sample)
		}
		for i := 0; method != http.MethodGet && i < len(junk); i++ {
			try(url, junk[i])
		}
	}
}

var update = flag.Bool("update", false, "rewrite what is generated from the route table")

func TestTheWorkbenchKnowsTheRouteTable(t *testing.T) {
	table := slices.Concat(
		demand.Table(wire.Consul, agenttest.Start(t, agenttest.Deny).Routes()),
		demand.Table(wire.Nomad, slices.DeleteFunc(agenttest.StartNomad(t, agenttest.NomadACL).NomadRoutes(), isAbsent)),
	)
	if builtin, err := demand.Builtin(); *update {
		var lines []string
		for _, op := range table {
			line, _ := json.Marshal(op)
			lines = append(lines, string(line))
		}
		if err := os.WriteFile("../../internal/auth/decisions/demand/routes.json", []byte("[\n"+strings.Join(lines, ",\n")+"\n]\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if err != nil || !reflect.DeepEqual(builtin, table) {
		t.Errorf("routes.json is out of date (%v): run go test ./e2e/server -run RouteTable -update", err)
	}
}

func isAbsent(rt route.Route) bool { return rt.Public == absent.Reason }

func TestTheAPIReferenceMatchesTheRouteTable(t *testing.T) {
	checkReference(t, "../../docs/reference/consul-api.md", agenttest.Start(t, agenttest.Deny).Routes())
	checkReference(t, "../../docs/reference/nomad-api.md", slices.DeleteFunc(agenttest.StartNomad(t, agenttest.NomadACL).NomadRoutes(), isAbsent))
}

func checkReference(t *testing.T, file string, routes []route.Route) {
	const heading = "| Route | Does | Checks |\n| --- | --- | --- |\n"
	slices.SortStableFunc(routes, func(a, b route.Route) int {
		_, first, _ := a.Parts()
		_, second, _ := b.Parts()
		return strings.Compare(first, second)
	})
	var table strings.Builder
	for _, rt := range routes {
		if rt.For != route.Users { // no user can call it
			continue
		}
		var checks []string
		for _, permission := range rt.Permissions() {
			if checks = append(checks, "`"+string(permission)+"`"); slices.Contains(rt.Filters, permission) {
				checks[len(checks)-1] += " per row"
			}
		}
		if rt.Public != "" {
			checks = []string{"none: " + rt.Public}
		}
		if rt.Watch != nil {
			rt.Doc += " (blocks)"
		}
		fmt.Fprintf(&table, "| `%s` | %s | %s |\n", strings.NewReplacer("...", "", "{$}", "").Replace(rt.Pattern), strings.ReplaceAll(rt.Doc, "|", `\|`), strings.Join(checks, ", "))
	}
	text, err := os.ReadFile(file)
	intro, got, _ := strings.Cut(string(text), heading)
	if err == nil && *update {
		err = os.WriteFile(file, []byte(intro+heading+table.String()), 0o644)
	} else if got != table.String() {
		t.Errorf("%s is out of date: run go test ./e2e/server -run RouteTable -update", file)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// A list that has no row to filter must not be taken for one that forgot to.
func TestEveryListAnswersWhenThereIsNothingToFilter(t *testing.T) {
	consul, nomad := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	consul.Do(root, "POST", "/v1/query", `{"Name": "absent", "Token": "`+root+`", "Service": {"Service": "absent"}}`).Want(http.StatusOK)
	powerless := consul.Token("nothing", "")
	for api, routes := range map[*agenttest.API][]route.Route{&consul.API: consul.Routes(), &nomad: consul.NomadRoutes()} {
		for _, rt := range routes {
			method, path, flag := rt.Parts()
			if len(rt.Filters) == 0 || method != http.MethodGet || strings.HasSuffix(path, "/stream") {
				continue
			}
			path = strings.NewReplacer("{state...}", "any", "{kind}", "service-defaults").Replace(path)
			for _, name := range []string{"absent", "b306571d-a3fa-42d2-ac5b-bbe49d8c3c7f"} {
				for _, secret := range []string{root, powerless} {
					if reply := api.Do(secret, method, wildcard.ReplaceAllString(path, name)+"?"+flag, nil); reply.Status >= 500 {
						t.Errorf("%s for %s: %d %s", rt.Pattern, name, reply.Status, reply.Body)
					}
				}
			}
		}
	}
}
