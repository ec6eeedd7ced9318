package local

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
)

func TestAFullPassFindsNothingLeftByThePassesOverChanges(t *testing.T) {
	a := start(t, Config{}, "")
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for step := range 200 {
		for range 1 + random.IntN(3) {
			service := pick("a", "b", "c")
			check := pick("x", "y", "service:a", "service:b")
			switch random.IntN(7) { // some of these name what is not there, and are refused
			case 0, 1:
				a.put(root, "service/register"+pick("", "?replace-existing-checks"), fmt.Sprintf(`{"ID": %q, "Name": %q, "Tags": [%q]%s}`,
					service, pick("web", "db"), pick("1", "2"), pick("", `, "Check": {"TTL": "1h"}`))).Want(200)
			case 2:
				a.put(root, "service/deregister/"+service, nil)
			case 3:
				a.put(root, "check/register", fmt.Sprintf(`{"Name": %q, "ServiceID": %q, "TTL": "1h"}`, check, pick("", service)))
			case 4:
				a.put(root, "check/deregister/"+check, nil)
			default:
				a.put(root, "check/"+pick("pass", "warn", "fail")+"/"+check, nil)
			}
		}
		index := a.State().Index
		had := a.inCatalog()
		a.resync()
		if a.State().Index != index {
			t.Fatalf("step %d: a full pass changed %q to %q", step, had, a.inCatalog())
		}
	}
}

func TestAPassReadsOnlyWhatHasChanged(t *testing.T) {
	a := start(t, Config{}, `service { name = "web", check { ttl = "1h" } } service { name = "db", check { ttl = "1h" } }
		check { name = "disk", ttl = "1h" } check { name = "load", ttl = "1h" }`)
	changed := changes{checks: map[string]bool{"service:web": true, "disk": true, "gone": true}}
	stored, err := a.registry.catalog.readNode(t.Context(), changed.query())
	must(t, err)
	if stored.Node == nil || len(stored.Services) != 1 || stored.Services[0].ID != "web" || len(stored.Checks) != 2 {
		t.Errorf("got %+v", stored)
	}
}

func TestAnyPassRestoresAllOfANodeThatWasRemoved(t *testing.T) {
	a := start(t, Config{}, `meta { rack = "a" } service { name = "web", check { ttl = "1h" } } service { name = "db" }`)
	a.put(root, "maintenance?enable=true", nil).Want(200)
	a.Do(root, "PUT", "/v1/catalog/deregister", fmt.Sprintf(`{"Node": %q}`, node)).Want(200)
	// In an agent, the leader enters the node again from gossip.
	must(t, catalog.Register(t.Context(), a.Cluster, catalog.Registration{
		Node: catalog.Node{Node: node, Address: "127.0.0.1"}, Checks: []catalog.Check{{Node: node, CheckID: catalog.SerfCheckID, Status: catalog.Passing}},
	}, acl.Housekeeping))

	a.put(root, "check/pass/service:web", nil).Want(200)
	if passing := a.Do(root, "GET", "/v1/health/service/web?passing", nil).Want(200).Body; strings.TrimSpace(passing) != "[]" {
		t.Errorf("an instance on a node in maintenance is passing: %s", a.inCatalog())
	}
	had := a.inCatalog()
	a.resync()
	if had != a.inCatalog() {
		t.Errorf("a full pass changed %q to %q", had, a.inCatalog())
	}
}
