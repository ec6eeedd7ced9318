package catalog_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
)

const root = routetest.Root

func instance(node, id, name, status string) string {
	return fmt.Sprintf(`{"Node": %q, "Address": "10.0.0.1", "NodeMeta": {"rack": %[1]q},
		"Service": {"ID": %q, "Service": %q, "Tags": [%[2]q], "Port": 80},
		"Check": {"CheckID": "c-%[2]s", "ServiceID": %[2]q, "Status": %[4]q}}`, node, id, name, status)
}

func serve(t *testing.T) *routetest.Server {
	s := routetest.New(t).Serve(catalog.Routes(routetest.Datacenter, catalog.CentralConfig{}))
	s.Do(root, "PUT", "/v1/catalog/register", instance("a", "web-1", "web", "passing")).Want(200)
	s.Do(root, "PUT", "/v1/catalog/register", instance("b", "web-2", "web", "warning")).Want(200)
	s.Do(root, "PUT", "/v1/catalog/register", instance("b", "db-1", "db", "passing")).Want(200)
	return s
}

func ids(s *routetest.Server, secret, query string) string {
	var entries []api.ServiceEntry
	s.Do(secret, "GET", "/v1/health/service/"+query, nil).Into(&entries)
	var found []string
	for _, entry := range entries {
		found = append(found, entry.Service.ID)
	}
	return strings.Join(found, " ")
}

func TestDiscovery(t *testing.T) {
	s := serve(t)
	for query, want := range map[string]string{
		"web": "web-1 web-2", "WEB": "web-1 web-2", "web?passing": "web-1", "web?passing=false": "web-1 web-2", "none": "",
		"web?tag=WEB-2": "web-2", "web?tag=web-1&tag=web-2": "", "web?node-meta=rack:b": "web-2",
		"web?filter=" + url.QueryEscape(`Checks.Status == "warning" and Service.Locality.Zone != "a"`): "web-2",
		"web?filter=" + url.QueryEscape(`Node.Meta.rack == "a" and Service.Kind == ""`):                "web-1",
	} {
		if got := ids(s, root, query); got != want {
			t.Errorf("%s: got %q, want %q", query, got, want)
		}
	}
	s.Do(root, "PUT", "/v1/catalog/register", `{"Node": "a", "SkipNodeUpdate": true, "Check": {"Name": "disk"}}`).Want(200)
	if got := ids(s, root, "web?passing"); got != "" {
		t.Errorf("a critical node check leaves %q passing", got)
	}
	s.Do(root, "GET", "/v1/catalog/services", nil).Want(200, `{"db":["db-1"],"web":["web-1","web-2"]}`)
	s.Do(root, "GET", "/v1/catalog/services?node-meta=rack:a", nil).Want(200, `{"web":["web-1"]}`)
	s.Do(root, "GET", "/v1/catalog/service/db", nil).Want(200, `"ServiceID":"db-1"`, `"ServiceMeta":{}`, `"Passing":1`)
	s.Do(root, "GET", "/v1/catalog/node/none", nil).Want(200, "null")
	s.Do(root, "GET", "/v1/health/state/warning", nil).Want(200, `"ServiceName":"web"`)

	s.Do(root, "PUT", "/v1/catalog/deregister", `{"Node": "B"}`).Want(200)
	if state := s.State(); catalog.Services.Len(state) != 1 || catalog.Checks.Len(state) != 2 {
		t.Errorf("node b left %d instances and %d checks", catalog.Services.Len(state), catalog.Checks.Len(state))
	}
}

func TestAServicesIndexMovesOnlyWithWhatItShows(t *testing.T) {
	s := serve(t)
	for _, step := range []struct {
		path, body string
		moves      bool
	}{
		{"register", instance("a", "web-1", "web", "passing"), false},
		{"register", instance("b", "db-1", "db", "critical"), false},
		{"register", instance("a", "web-1", "web", "critical"), true},
		{"register", `{"Node": "a", "Address": "10.0.0.2"}`, true},
		{"register", `{"Node": "b", "SkipNodeUpdate": true, "Check": {"Name": "disk"}}`, true},
		{"register", instance("b", "web-2", "renamed", "passing"), true},
		{"deregister", `{"Node": "a"}`, true},
	} {
		before := s.Do(root, "GET", "/v1/health/service/web", nil)
		s.Do(root, "PUT", "/v1/catalog/"+step.path, step.body).Want(200)
		after := s.Do(root, "GET", "/v1/health/service/web", nil)
		if (after.Index() != before.Index()) != step.moves || (after.Body != before.Body) != step.moves {
			t.Errorf("%s: index went from %s to %s", step.body, before.Index(), after.Index())
		}
	}
}

func TestWritesAreCheckedAgainstEveryOwner(t *testing.T) {
	s := serve(t)
	web := s.Token(`service_prefix "" { policy = "write" } service "db" { policy = "deny" }`)
	node := s.Token(`node "b" { policy = "write" } node "new" { policy = "write" }`)
	s.Do(root, "PUT", "/v1/catalog/register", `{"Node": "old", "ID": "11111111-1111-4111-8111-111111111111", "Address": "x"}`).Want(200)
	for _, c := range []struct{ secret, path, body, missing string }{
		{web, "register", instance("a", "web-3", "web", "passing"), ""},
		{web, "register", instance("c", "web-3", "web", "passing"), "node:write"},
		{web, "register", instance("b", "db-1", "web", "passing"), "service:write"},
		{web, "register", instance("b", "db-2", "DB", "passing"), "service:write"},
		{web, "register", `{"Node": "b", "SkipNodeUpdate": true, "Check": {"CheckID": "c-db-1", "ServiceID": "web-2"}}`, "service:write"},
		{web, "register", `{"Node": "b", "SkipNodeUpdate": true, "Check": {"CheckID": "disk"}}`, "node:write"},
		{node, "register", `{"Node": "new", "ID": "11111111-1111-4111-8111-111111111111", "Address": "x"}`, "node:write"},
		{"", "register", instance("z", "x", "x", "passing"), "node:write, service:write"},
		{web, "deregister", `{"Node": "b", "ServiceID": "db-1"}`, "service:write"},
		{web, "deregister", `{"Node": "b"}`, "node:write"},
		{web, "deregister", `{"Node": "b", "CheckID": "c-web-2"}`, ""},
		{node, "deregister", `{"Node": "b", "ServiceID": "db-1"}`, ""},
	} {
		reply := s.Do(c.secret, "PUT", "/v1/catalog/"+c.path, c.body)
		if got := reply.Header.Get(wire.MissingHeader); got != c.missing || (reply.Status == 200) != (got == "") {
			t.Errorf("%s %s: %d, missing %q, want %q", c.path, c.body, reply.Status, got, c.missing)
		}
		if strings.Contains(reply.Body, `on "db"`) || strings.Contains(reply.Body, `"old"`) {
			t.Errorf("a hidden name shows in %s", reply.Body)
		}
	}
}

func TestAProxyNeedsWriteOnItsDestinationAndIsFoundByIt(t *testing.T) {
	s := serve(t)
	const proxy = `{"Node": "a", "SkipNodeUpdate": true, "Service": {"Service": "edge", "Kind": "connect-proxy",
		"Proxy": {"DestinationServiceName": "db", "Expose": {}, "Config": {"x": 1}}}}`
	edge := s.Token(`service "edge" { policy = "write" } node_prefix "" { policy = "read" }`)
	s.Do(edge, "PUT", "/v1/catalog/register", proxy).Want(403, `on "db"`)
	index := s.Do(root, "GET", "/v1/health/connect/db", nil).Want(200, "[]").Index()
	s.Do(root, "PUT", "/v1/catalog/register", proxy).Want(200)
	s.Do(root, "GET", "/v1/health/connect/db?index="+index, nil).Want(200, `"Service":"edge"`, `"Config":{"x":1}`)
	s.Do(edge, "GET", "/v1/catalog/connect/db", nil).Want(200, "[]")
	s.Do(edge, "PUT", "/v1/catalog/register", `{"Node": "a", "SkipNodeUpdate": true, "Service": {"Service": "edge"}}`).Want(403)
}

func TestApplyChecksAgainARowThatChangedOwner(t *testing.T) {
	s := serve(t)
	reg := catalog.Registration{Node: catalog.Node{Node: "a"}, SkipNodeUpdate: true, Service: &catalog.Service{ID: "x", Service: "web"}}
	if err := reg.Normalize(); err != nil {
		t.Fatal(err)
	}
	clearance := acl.Clearance{Needs: reg.Needs(s.State())}
	s.Do(root, "PUT", "/v1/catalog/register", instance("a", "x", "db", "passing")).Want(200)
	unchecked, _ := errors.AsType[*acl.UncheckedError](catalog.Register(t.Context(), s.Cluster, reg, clearance))
	if unchecked == nil || !slices.Equal(unchecked.Needs, []acl.Need{acl.ServiceWrite.OnStored("db")}) {
		t.Errorf("Register = %v", unchecked)
	}
}

func TestAShortenedListSaysWhichCheckHidRows(t *testing.T) {
	s := serve(t)
	for rules, want := range map[string][2]string{
		`service "web" { policy = "read" } node_prefix "" { policy = "read" }`: {"web-1 web-2", ""},
		`service "web" { policy = "read" } node "a" { policy = "read" }`:       {"web-1", "node:read"},
		`node_prefix "" { policy = "read" }`:                                   {"", "service:read"},
	} {
		secret := s.Token(rules)
		missing := s.Do(secret, "GET", "/v1/health/service/web", nil).Header.Get(wire.MissingHeader)
		if got := [2]string{ids(s, secret, "web"), missing}; got != want {
			t.Errorf("%s: got %q, want %q", rules, got, want)
		}
	}
}

func TestAnotherLetterCaseDoesNotTellWhetherANameExists(t *testing.T) {
	s := serve(t)
	most := s.Token(`service_prefix "" { policy = "read" } node_prefix "" { policy = "read" } service_prefix "d" { policy = "deny" }`)
	present, absent := s.Do(most, "GET", "/v1/health/service/DB", nil), s.Do(most, "GET", "/v1/health/service/DX", nil)
	if present.Index() != absent.Index() || absent.Header.Get(wire.FilteredHeader) == "" {
		t.Errorf("%v against %v", present.Header, absent.Header)
	}
	db := s.Token(`service "db" { policy = "read" } node_prefix "" { policy = "read" }`)
	index := s.Do(db, "GET", "/v1/health/service/DB", nil).Want(200, "db-1").Index()
	s.Do(root, "PUT", "/v1/catalog/deregister", `{"Node": "b"}`).Want(200)
	if reply := s.Do(db, "GET", "/v1/health/service/DB", nil); reply.Index() != fmt.Sprint(s.State().Index) {
		t.Errorf("the index went from %s to %s", index, reply.Index())
	}
}

func TestBadRegistrationsAreNamedAndStoreNothing(t *testing.T) {
	s := serve(t)
	before := s.State().Index
	for fields, want := range map[string]string{
		`"Node": ""`:                                             "Must provide node",
		`"Address": ""`:                                          "Must provide address",
		`"ID": "nope"`:                                           "UUID",
		`"Node": "a\u0000b"`:                                     "control character",
		`"NodeMeta": {"a b": ""}`:                                "metadata key",
		`"Service": {"ID": "x"}`:                                 "Missing service name",
		`"Checks": [{}]`:                                         "needs a CheckID",
		`"Datacenter": "dc9"`:                                    "No path",
		`"Check": {"Name": "c", "Status": "ok"}`:                 "Invalid status",
		`"Check": {"Name": "c", "ServiceID": "absent"}`:          "unknown service ID",
		`"Service": {"Service": "x", "Port": 70000}`:             "port",
		`"Service": {"Service": "x", "Address": "0.0.0.0"}`:      "Invalid service address",
		`"Service": {"Service": "x", "Weights": {"Warning": 1}}`: "Weights",
	} {
		body := map[string]any{"Node": "n", "Address": "10.0.0.9"}
		if err := json.Unmarshal([]byte("{"+fields+"}"), &body); err != nil {
			t.Fatal(err)
		}
		s.Do(root, "PUT", "/v1/catalog/register", body).Want(400, want)
	}
	if s.State().Index != before {
		t.Error("the state changed")
	}
}
