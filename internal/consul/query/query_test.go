package query_test

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/consul/query"
	"muster/internal/consul/session"
)

const (
	root      = routetest.Root
	readNodes = `node_prefix "" { policy = "read" } `
)

type (
	definition = api.PreparedQueryDefinition
	selector   = api.ServiceQuery
)

type fixture struct {
	*routetest.Server
	t *testing.T
}

// start serves web on alpha (passing), bravo (warning) and carol (critical), and payroll on alpha.
func start(t *testing.T) fixture {
	s := routetest.New(t)
	s.Serve(slices.Concat(catalog.Routes(routetest.Datacenter, catalog.CentralConfig{}), session.New(s.Cluster, time.Second).Routes(),
		query.Routes(routetest.Datacenter, s.Resolver, s.Decisions)))
	for _, row := range [][4]string{{"alpha", "web", "blue", "passing"}, {"bravo", "web", "green", "warning"}, {"carol", "web", "blue", "critical"}, {"alpha", "payroll", "blue", "passing"}} {
		s.Do(root, "PUT", "/v1/catalog/register", api.CatalogRegistration{
			Node: row[0], Address: "127.0.0.9", NodeMeta: map[string]string{"initial": row[0][:1]},
			Service: &api.AgentService{Service: row[1], Tags: []string{row[2]}, Meta: map[string]string{"colour": row[2]}},
			Check:   &api.AgentCheck{CheckID: row[1], ServiceID: row[1], Status: row[3]},
		}).Want(http.StatusOK)
	}
	return fixture{s, t}
}

func (f fixture) create(d definition) string {
	f.t.Helper()
	var created struct{ ID string }
	f.Do(root, "POST", "/v1/query", d).Into(&created)
	return created.ID
}

// nodes executes a query, and returns the nodes in the order given.
func (f fixture) nodes(secret, name, parameters string) []string {
	f.t.Helper()
	var result api.PreparedQueryExecuteResponse
	f.Do(secret, "GET", "/v1/query/"+name+"/execute"+parameters, nil).Into(&result)
	var nodes []string
	for _, entry := range result.Nodes {
		nodes = append(nodes, entry.Node.Node)
	}
	return nodes
}

func (f fixture) wantNodes(secret, name string, want ...string) {
	f.t.Helper()
	if got := slices.Sorted(slices.Values(f.nodes(secret, name, ""))); !slices.Equal(got, want) {
		f.t.Errorf("%s gives %v, want %v", name, got, want)
	}
}

func TestTheClientReadsBackWhatItWrote(t *testing.T) {
	f := start(t)
	client := f.Client(root).PreparedQuery()
	d := &definition{Name: "web", Token: "captured", DNS: api.QueryDNSOptions{TTL: "5s"}, Service: selector{
		Service: "web", Tags: []string{"!x"}, NodeMeta: map[string]string{"a": "b"},
		Failover: api.QueryFailoverOptions{NearestN: 2, Datacenters: []string{"dc2"}, Targets: []api.QueryFailoverTarget{{Datacenter: "dc3"}}},
	}}
	d.ID = f.create(*d)
	d.Name = "renamed"
	f.Do(root, "PUT", "/v1/query/"+d.ID, d).Want(http.StatusOK)
	if got, _, err := client.List(nil); err != nil || !reflect.DeepEqual(got, []*definition{d}) {
		t.Fatalf("got %+v, %v", got, err)
	}
	f.Do(root, "GET", "/v1/query/web/execute", nil).Want(http.StatusNotFound)
	f.Do(root, "DELETE", "/v1/query/"+d.ID, nil).Want(http.StatusOK)
	for _, method := range []string{"GET", "PUT", "DELETE"} {
		f.Do(root, method, "/v1/query/"+d.ID, d).Want(http.StatusNotFound, "Query not found")
	}
}

func TestSelectors(t *testing.T) {
	f := start(t)
	for i, c := range []struct {
		selector
		want []string
	}{
		{selector{}, []string{"alpha", "bravo"}},
		{selector{OnlyPassing: true}, []string{"alpha"}},
		{selector{OnlyPassing: true, IgnoreCheckIDs: []string{"web"}}, []string{"alpha", "bravo", "carol"}},
		{selector{Tags: []string{"BLUE"}}, []string{"alpha"}},
		{selector{Tags: []string{"!blue"}}, []string{"bravo"}},
		{selector{Tags: []string{"blue", "green"}}, nil},
		{selector{NodeMeta: map[string]string{"initial": "b"}}, []string{"bravo"}},
		{selector{ServiceMeta: map[string]string{"colour": "blue"}}, []string{"alpha"}},
	} {
		c.Service = "WEB"
		f.wantNodes(root, f.create(definition{Name: fmt.Sprint("q", i), Service: c.selector}), c.want...)
	}
}

func TestOrderAndLimit(t *testing.T) {
	f := start(t)
	f.create(definition{Name: "any", Service: selector{Service: "web"}})
	f.create(definition{Name: "near", Service: selector{Service: "web", Near: "_agent"}})
	firsts := map[string]bool{}
	for range 64 {
		firsts[f.nodes(root, "any", "")[0]] = true
		if got := slices.Concat(f.nodes(root, "near", "?limit=1"), f.nodes(root, "near", "?limit=1&near=bravo")); !slices.Equal(got, []string{"alpha", "bravo"}) {
			t.Fatalf("nearest: %v", got)
		}
	}
	if len(firsts) != 2 {
		t.Errorf("only %v came first", firsts)
	}
}

func TestTemplates(t *testing.T) {
	f := start(t)
	f.create(definition{Template: api.QueryTemplate{Type: query.PrefixMatch}, Service: selector{Service: "${name.full}"}})
	f.create(definition{Name: "geo-exact", Service: selector{Service: "web", Tags: []string{"green"}}})
	id := f.create(definition{
		Name: "geo-", Template: api.QueryTemplate{Type: query.PrefixMatch, Regexp: `^geo-([a-z]+)-?(.*)$`, RemoveEmptyTags: true},
		Service: selector{Service: "${match(1)}", Tags: []string{"${ match(2) }", "${match(9)}${agent.segment}"}, Near: "${name.prefix}|${name.suffix}"},
	})
	f.wantNodes(root, "payroll", "alpha")
	f.wantNodes(root, "geo-web", "alpha", "bravo")
	f.wantNodes(root, "geo-web-blue", "alpha")
	f.wantNodes(root, "GEO-Exact", "bravo")
	f.Do(root, "GET", "/v1/query/geo-exactly/explain", nil).Want(http.StatusOK, `"Service":"exactly"`, `"Near":"geo-|exactly"`)
	f.Do(root, "GET", "/v1/query/geo-a-${name.full}/explain", nil).Want(http.StatusOK, `"Tags":["${name.full}"]`)
	f.Do(root, "GET", "/v1/query/"+id, nil).Want(http.StatusOK, "${match(1)}")
	f.Do(root, "GET", "/v1/query/"+id+"/execute", nil).Want(http.StatusNotFound)

	reader := f.Token(readNodes + `service "web" { policy = "read" }`)
	f.wantNodes(reader, "geo-web", "alpha", "bravo")
	f.wantNodes(reader, "geo-payroll")
	f.wantNodes(reader, "PAYROLL")
	for _, name := range []string{"payroll", "absent"} {
		if f.Do(reader, "GET", "/v1/query/"+name+"/execute", nil).Header.Get(wire.FilteredHeader) != "true" {
			t.Errorf("the header tells %s from other unreadable services", name)
		}
	}
}

func TestACapturedTokenStandsInAndStaysSecret(t *testing.T) {
	f := start(t)
	captured := f.Token(`node "alpha" { policy = "read" } service "web" { policy = "read" }`)
	id := f.create(definition{Name: "via-", Token: captured, Template: api.QueryTemplate{Type: query.PrefixMatch}, Service: selector{Service: "${name.suffix}"}})
	f.wantNodes("", "via-web", "alpha")
	f.wantNodes(root, "via-payroll")
	if record := f.Decisions.Records("")[0]; record.Checks[0].Name != "payroll" {
		t.Errorf("recorded %+v", record)
	}

	editor := f.Token(`query_prefix "via-" { policy = "write" }`)
	for _, path := range []string{"", "/" + id, "/via-web/explain"} {
		if body := f.Do(editor, "GET", "/v1/query"+path, nil).Want(http.StatusOK, "hidden").Body; strings.Contains(body, captured) {
			t.Errorf("%s shows the token", path)
		}
	}
	var read []definition
	f.Do(editor, "GET", "/v1/query/"+id, nil).Into(&read)
	f.Do(editor, "PUT", "/v1/query/"+id, read[0]).Want(http.StatusBadRequest, "placeholder")

	f.Revoke(captured)
	f.Do(root, "GET", "/v1/query/via-web/execute", nil).Want(http.StatusForbidden, "ACL not found")
	if reason := f.Decisions.Records("")[0].Reason; !strings.Contains(reason, id) {
		t.Errorf("the reason %q does not name the query", reason)
	}
}

func TestQueryRules(t *testing.T) {
	f := start(t)
	mine := f.Token(`query_prefix "" { policy = "write" } query "theirs" { policy = "deny" }`)
	web := selector{Service: "web"}
	own, other := f.create(definition{Name: "mine", Service: web}), f.create(definition{Name: "theirs", Service: web})
	f.Do("", "POST", "/v1/query", definition{Name: "new", Service: web}).Want(http.StatusForbidden)
	f.Do(mine, "POST", "/v1/query", definition{Name: "new", Service: web}).Want(http.StatusOK)
	f.Do(mine, "PUT", "/v1/query/"+own, definition{Name: "THEIRS", Service: web}).Want(http.StatusForbidden)
	for _, method := range []string{"GET", "PUT", "DELETE"} {
		if body := f.Do(mine, method, "/v1/query/"+other, definition{Name: "taken", Service: web}).Want(http.StatusForbidden).Body; strings.Contains(body, "theirs") {
			t.Errorf("%s names the hidden query: %s", method, body)
		}
	}
	listed := f.Do(mine, "GET", "/v1/query", nil).Want(http.StatusOK, own)
	if strings.Contains(listed.Body, other) || listed.Header.Get(wire.FilteredHeader) != "true" {
		t.Errorf("list: %+v", listed)
	}
	f.Do(f.Token(`acl = "write"`), "GET", "/v1/query", nil).Want(http.StatusOK, own, other)
}

func TestAQueryEndsWithItsSession(t *testing.T) {
	f := start(t)
	var lease struct{ ID string }
	f.Do(root, "PUT", "/v1/session/create", `{"Checks": []}`).Into(&lease)
	unnamed := definition{Session: lease.ID, Service: selector{Service: "web"}}
	f.Do("", "POST", "/v1/query", unnamed).Want(http.StatusForbidden, "session:write")
	id := f.create(unnamed)
	f.Do("", "GET", "/v1/query/"+id, nil).Want(http.StatusOK)
	f.Do("", "DELETE", "/v1/query/"+id, nil).Want(http.StatusForbidden)
	if listed := f.Do(f.Token(`query_prefix "" { policy = "read" }`), "GET", "/v1/query", nil); listed.Body != "[]" || listed.Header.Get(wire.FilteredHeader) != "" {
		t.Errorf("list: %+v", listed)
	}
	f.Do(root, "PUT", "/v1/session/destroy/"+lease.ID, nil).Want(http.StatusOK)
	f.Do(root, "GET", "/v1/query/"+id, nil).Want(http.StatusNotFound)
	f.Do(root, "POST", "/v1/query", unnamed).Want(http.StatusBadRequest, "invalid session")
}

func TestMistakesAreNamed(t *testing.T) {
	f := start(t)
	id := f.create(definition{Name: "taken", Service: selector{Service: "web"}})
	const template = `"Template": {"Type": "name_prefix_match"}, `
	for fields, want := range map[string]string{
		`"Name": ""`:                        "session",
		`"Name": "TAKEN"`:                   "existing query name",
		`"Name": "` + id + `"`:              "existing query ID",
		`"Name": "a\u0000b"`:                "control character",
		`"Session": "x"`:                    "UUID",
		`"DNS": {"TTL": "5"}`:               "DNS.TTL",
		`"Service": {"Service": ""}`:        "Service name",
		`"Service": {"Peer": "p"}`:          "Peer",
		`"Service": {"Namespace": "n"}`:     "Namespace",
		`"Service": {"SamenessGroup": "g"}`: "SamenessGroup",
		`"Template": {"Type": "glob"}`:      "Template.Type",
		`"Template": {"Type": "name_prefix_match", "Regexp": "("}`:   "Regexp",
		template + `"Service": {"Service": "web", "Near": "${x}"}`:   "${x}",
		template + `"Service": {"Service": "web", "Tags": ["${na"]}`: "${na",
		`"Service": {"Failover": {"Targets": [{}, {"Peer": "p"}]}}`:  "Peer",
	} {
		for key, usual := range map[string]string{`"Name":`: `"q"`, `"Service":`: `{"Service": "web"}`} {
			if !strings.Contains(fields, key) {
				fields += ", " + key + usual
			}
		}
		f.Do(root, "POST", "/v1/query", "{"+fields+"}").Want(http.StatusBadRequest, want)
	}
	f.Do(root, "GET", "/v1/query/taken/execute?limit=-1", nil).Want(http.StatusBadRequest, "limit")
}

func TestConnectPicksTheInstancesThatTakeMeshTraffic(t *testing.T) {
	f := start(t)
	for node, name := range map[string]string{"alpha": "web-sidecar-proxy", "bravo": "edge"} {
		f.Do(root, "PUT", "/v1/catalog/register", api.CatalogRegistration{Node: node, SkipNodeUpdate: true, Service: &api.AgentService{
			Service: name, Kind: api.ServiceKindConnectProxy, Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: "web"},
		}}).Want(http.StatusOK)
	}
	web, edge := f.Token(readNodes+`service "web" { policy = "read" }`), f.Token(readNodes+`service "edge" { policy = "read" }`)
	f.create(definition{Name: "mesh", Service: selector{Service: "web", Connect: true}})
	f.create(definition{Name: "lent", Token: edge, Service: selector{Service: "web", Connect: true}})
	f.create(definition{Name: "plain", Service: selector{Service: "web"}})
	f.wantNodes(root, "mesh", "alpha", "bravo")
	f.wantNodes(web, "mesh", "alpha")
	f.wantNodes(edge, "mesh")
	f.wantNodes(root, "lent")
	f.Do(web, "GET", "/v1/query/plain/execute?connect=true", nil).Want(http.StatusOK, `"Service":"web-sidecar-proxy"`)
}
