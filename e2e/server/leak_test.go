package server_test

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
)

var decisionLine = regexp.MustCompile(`decision: [0-9A-Z-]+`)

// told is all that a reply says, except what differs each time.
func told(reply routetest.Response) string {
	header := reply.Header.Clone()
	for _, name := range []string{"Date", "X-Consul-Index", wire.DecisionHeader} {
		header.Del(name)
	}
	return fmt.Sprint(reply.Status, header, decisionLine.ReplaceAllString(reply.Body, ""))
}

func TestExplanationsDoNotVaryWithHiddenRows(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	register := func(node, id, service string) {
		a.Do(root, "PUT", "/v1/catalog/register", api.CatalogRegistration{
			Node: node, Address: "127.0.0.9", Service: &api.AgentService{ID: id, Service: service},
			Check: &api.AgentCheck{CheckID: id, ServiceID: id, Status: rapid.SampledFrom([]string{"passing", "critical"}).Example(len(service))},
		}).Want(http.StatusOK)
	}
	register("open", "web", "web")
	a.Do(root, "PUT", "/v1/kv/open/a", nil)
	secret := a.Token("narrow", `
		key_prefix "open/" { policy = "write" }   key_prefix "open/h" { policy = "deny" }
		service "web" { policy = "write" }        service_prefix "ha" { policy = "deny" }
		node "open" { policy = "read" }           session "open" { policy = "read" }`)

	// The first group lists rows, of which some are always hidden. The second
	// names something hidden, and must not even show whether it exists.
	lists := [][3]string{
		{"GET", "kv/?keys"}, {"GET", "kv/open/?recurse"}, {"GET", "catalog/nodes"}, {"GET", "catalog/services"},
		{"GET", "catalog/node/open"}, {"GET", "health/service/web"}, {"GET", "health/node/open"}, {"GET", "health/state/critical"},
		{"GET", "catalog/services?filter=ServiceName==ha"}, {"GET", "session/list"}, {"DELETE", "kv/open/?recurse"},
		{"PUT", "catalog/deregister", `{"Node": "open", "ServiceID": "taken"}`},
		{"PUT", "catalog/register", `{"Node": "open", "SkipNodeUpdate": true, "Service": {"ID": "taken", "Service": "web"}}`},
		{"PUT", "txn", `[{"KV": {"Verb": "get", "Key": "ha"}}, {"KV": {"Verb": "get-tree", "Key": "hb"}}]`},
	}
	guesses := [][3]string{
		{"GET", "kv/ha"}, {"GET", "kv/ha?keys"}, {"GET", "kv/open/hb?recurse"}, {"GET", "health/service/ha"}, {"GET", "catalog/service/hb"},
		{"GET", "health/checks/ha"}, {"GET", "catalog/node/ha"}, {"GET", "health/node/hb"}, {"GET", "session/node/ha"},
	}
	first := map[[3]string]string{}
	rapid.Check(t, func(t *rapid.T) {
		hidden := rapid.SliceOfN(rapid.StringMatching(`h[ab]{0,2}`), 1, 4).Draw(t, "hidden")
		for i, name := range hidden {
			a.Do(root, "PUT", "/v1/kv/"+name, nil)
			a.Do(root, "PUT", "/v1/kv/open/"+name, nil)
			register(name, "web", "web")
			register(rapid.SampledFrom([]string{"open", name}).Draw(t, "node"), fmt.Sprint(i), name)
			a.Do(root, "PUT", "/v1/session/create", fmt.Sprintf(`{"Node": %q, "Checks": []}`, name)).Want(http.StatusOK)
		}
		register("open", "taken", hidden[0])
		defer func() {
			for i, name := range hidden {
				a.Do(root, "DELETE", "/v1/kv/"+name, nil)
				a.Do(root, "DELETE", "/v1/kv/open/"+name, nil)
				a.Do(root, "PUT", "/v1/catalog/deregister", api.CatalogDeregistration{Node: name})
				a.Do(root, "PUT", "/v1/catalog/deregister", api.CatalogDeregistration{Node: "open", ServiceID: fmt.Sprint(i)})
			}
		}()
		for i, request := range append(lists, guesses...) {
			reply := a.Do(secret, request[0], "/v1/"+request[1], request[2])
			got := told(reply)
			if i >= len(lists) {
				got += reply.Index()
			}
			if reply.Header.Get(wire.MissingHeader) == "" {
				t.Fatalf("%v explains nothing: %s", request, got)
			}
			if want, ok := first[request]; ok && got != want {
				t.Fatalf("%v:\n%s\nand earlier\n%s", request, got, want)
			}
			first[request] = got
		}
	})
}
