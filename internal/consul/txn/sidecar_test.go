package txn_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"muster/internal/api/route/routetest"
	"muster/internal/consul/catalog"
	"muster/internal/consul/txn"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "250")
	os.Exit(m.Run())
}

// An entry is a service or, with a destination, a proxy. The zero entry is none.
type entry struct{ name, destination string }

func (e entry) json() string {
	if e.destination == "" {
		return fmt.Sprintf(`{"ID": "x", "Service": %q}`, e.name)
	}
	return fmt.Sprintf(`{"ID": "x", "Service": %q, "Kind": "connect-proxy", "Proxy": {"DestinationServiceName": %q}}`, e.name, e.destination)
}

// rules are exact service rules: a level by name.
type rules map[string]string

func (r rules) hold(level, name string) bool { return r[name] == level || r[name] == "write" }

func (r rules) cover(level string, e entry) bool {
	return r.hold(level, e.name) || e.name == e.destination+"-sidecar-proxy" && r.hold(level, e.destination) && r[e.name] != "deny"
}

func (r rules) mayRegister(e entry) bool {
	return e == entry{} || r.cover("write", e) && (e.destination == "" || r.hold("write", e.destination))
}

func TestCatalogAndTransactionsAgreeWithTheSidecarRule(t *testing.T) {
	s := routetest.New(t).Serve(slices.Concat(catalog.Routes(routetest.Datacenter, catalog.CentralConfig{}), txn.Routes(txn.Config{MaxBodySize: 1 << 16})))
	names := []string{"web", "web-sidecar-proxy", "db", "db-sidecar-proxy"}
	entries := rapid.Custom(func(t *rapid.T) entry {
		return entry{rapid.SampledFrom(names).Draw(t, "name"), rapid.SampledFrom([]string{"web", "", "db"}).Draw(t, "destination")}
	})
	registration := func(e entry) string {
		return `{"Node": "a", "Address": "127.0.0.9", "Service": ` + e.json() + `, "Check": {"CheckID": "c", "ServiceID": "x"}}`
	}
	rapid.Check(t, func(t *rapid.T) {
		held, text := rules{}, `node "a" { policy = "read" } `
		for _, name := range names {
			if held[name] = rapid.SampledFrom([]string{"", "write", "", "write", "read", "deny"}).Draw(t, name); held[name] != "" {
				text += fmt.Sprintf("service %q { policy = %q } ", name, held[name])
			}
		}
		token, stored, next := s.Token(text), entries.Draw(t, "stored"), entries.Draw(t, "next")
		for _, step := range []struct {
			method, path, body string
			want               bool
		}{
			{"GET", "health/state/any", "", held.cover("read", stored)},
			{"GET", "health/service/" + stored.name, "", held.cover("read", stored)},
			{"PUT", "txn", `[{"Check": {"Verb": "get", "Check": {"Node": "a", "CheckID": "c"}}}]`, held.cover("read", stored)},
			{"PUT", "txn", `[{"Check": {"Verb": "set", "Check": {"Node": "a", "CheckID": "c", "ServiceID": "x"}}}]`, held.cover("write", stored)},
			{"PUT", "catalog/register", registration(next), held.mayRegister(next) && held.mayRegister(stored)},
			{"PUT", "txn", `[{"Service": {"Verb": "set", "Node": "a", "Service": ` + next.json() + `}}]`, held.mayRegister(next) && held.mayRegister(stored)},
			{"PUT", "catalog/deregister", `{"Node": "a", "ServiceID": "x"}`, held.cover("write", stored)},
		} {
			if row := catalog.GetService(s.State(), "a", "x"); row == nil || (entry{row.Service, row.Proxy.DestinationServiceName}) != stored {
				s.Do(routetest.Root, "PUT", "/v1/catalog/register", registration(stored)).Want(200)
			}
			reply := s.Do(token, step.method, "/v1/"+step.path, step.body)
			if got := reply.Status == 200 && (strings.Contains(reply.Body, `"x"`) || strings.TrimSpace(reply.Body) == "true"); got != step.want {
				t.Fatalf("%s %s over %v: want %v, got %d %s", step.path, step.body, stored, step.want, reply.Status, reply.Body)
			}
		}
	})
}
