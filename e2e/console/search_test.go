//go:build browser

package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

const arrowDown = "\ue015"

// fits checks that the page is no wider than a phone, and saves its pictures at both widths.
func (b *browser) fits(name string) {
	b.Helper()
	b.sees("main", "!Loading")
	b.screenshot(name)
	b.resize(360)
	eval[any](b, `document.documentElement.style.colorScheme = 'dark'`)
	if width := eval[int](b, `return document.documentElement.scrollWidth`); width > 360 {
		b.Errorf("%s is %d pixels wide", name, width)
	}
	b.screenshot(name + "-phone")
	eval[any](b, `document.documentElement.style.colorScheme = ''`)
	b.resize(1280)
}

func (b *browser) isAt(address string) {
	b.Helper()
	b.until(func() error {
		if got := eval[string](b, `return location.search + location.hash`); got != address {
			return fmt.Errorf("the address is %s, want %s", got, address)
		}
		return nil
	})
}

// runSleeper submits a job, and returns the ID of its running allocation.
func runSleeper(nomad agenttest.API, id, services string) string {
	put(nomad, "/v1/jobs", fmt.Sprintf(`{"Job": {"ID": %q, "TaskGroups": [{"Name": "web", "Services": [%s], "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
		"Tasks": [{"Name": "server", "Driver": "raw_exec", "Config": {"command": "sleep", "args": ["600"]}}]}]}}`, id, services))
	var allocs []struct{ ID, ClientStatus string }
	agenttest.Eventually(nomad.T, "a running allocation", func() bool {
		nomad.Do(root, "GET", "/v1/job/"+id+"/allocations", nil).Into(&allocs)
		return len(allocs) > 0 && allocs[0].ClientStatus == "running"
	})
	return allocs[0].ID
}

func TestOneSearchCoversBothAPIsByKeyboard(t *testing.T) {
	t.Parallel()
	a, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL+agenttest.NomadClient)
	defer nomad.StopJobs(root)
	runSleeper(nomad, "shop", `{"Name": "shop-api", "Provider": "nomad", "PortLabel": "http"}`)
	register(a.API, longNode, "shop-"+longName, "critical", "refused")
	put(nomad, "/v1/var/shop/db", `{"Items": {"a": "b"}}`)
	put(nomad, "/v1/volume/host/create", `{"Volume": {"Name": "shop-data"}}`)
	put(a.API, "/v1/acl/token", consul.ACLToken{Description: "Deploys the shop"})
	put(a.API, "/v1/connect/intentions/exact?source=till&destination=shop", `{"Action": "deny"}`)
	putKeys(a.API, "apps/shop/"+longName+"/%02d", 30)
	reader := nomad.NomadToken("shop-reader", `namespace "default" { policy = "read" }`)
	b := browse(t, a.API)
	b.signIn(root)

	b.press("/SHOP" + enter)
	b.sees("main", "Services", "Jobs' services", "shop.web[0]", "shop/db", "shop-data", "Deploys the shop", "shop-reader", "till → shop", "8 of 30", "!Missing")
	b.fits("search")
	b.press(arrowDown)
	b.sees(panel("Jobs")+" a:focus", "shop")
	b.press(enter)
	b.isAt("#/jobs/shop@default")

	b.act("//h1", "click", object{})
	b.act("//body", "value", object{"text": "\ue009k\ue000"})
	b.press("shop critical" + enter)
	b.sees("main", "2 results", "Instances", "!Keys")
	b.fill("Search for", "apps/ 17"+enter)
	b.sees("h1", longName+"/17")
	b.open("search?q=apps")
	b.click("Show more: Keys")
	b.sees("main", "30 results", "/29")

	b.fill("Search for", root) // the browser's audit fails if the secret gets into an address
	b.sees("main", "Nothing matches.")

	b.signIn(reader)
	b.open("search?q=shop")
	b.sees("main", "shop.web[0]", "shop-reader", "key:read", "nomad.variables:list", "!shop/db", "!Deploys")
	b.fits("search-restricted")
}

func TestLinksForConsulsAndNomadsUIsAndShortIDs(t *testing.T) {
	t.Parallel()
	a, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL+agenttest.NomadClient)
	defer nomad.StopJobs(root)
	id := runSleeper(nomad, "shop", "")
	var alloc struct{ NodeID, EvalID string }
	nomad.Do(root, "GET", "/v1/allocation/"+id, nil).Into(&alloc)
	var policy struct{ ID string }
	put(a.API, "/v1/acl/policy", consul.ACLPolicy{Name: "ledger"}).Into(&policy)
	register(a.API, "n1", "a/b", "passing", "")
	put(a.API, "/v1/kv/a/b%20c", "value")
	const accessor = "abcd%d000-0000-4000-8000-000000000000"
	for i := range 2 {
		put(a.API, "/v1/acl/token", consul.ACLToken{AccessorID: fmt.Sprintf(accessor, i), Description: fmt.Sprint("twin ", i)})
	}
	for _, port := range []agenttest.API{a.API, nomad} {
		b := browse(t, port)
		b.signIn(root)
		for link, want := range map[string]string{
			"dc1":                                     "",
			"dc1/services/a%2Fb/instances":            "services/a%2Fb",
			"dc1/kv/a/b%20c/edit":                     "key/a/b%20c",
			"dc2/nodes":                               "nodes?dc=dc2",
			"dc1/kv/a":                                "keys/a/",
			"dc1/acls/policies/" + policy.ID:          "policies/consul/ledger",
			"jobs/shop@default/allocations":           "jobs/shop@default",
			"allocations/" + id[:8] + "/server/logs":  "allocations/" + id + "?task=server",
			"clients/" + alloc.NodeID[:4]:             "clients/" + alloc.NodeID,
			"evaluations?currentEval=" + alloc.EvalID: "jobs/shop@default",
		} {
			b.open("denials")
			b.must("POST", "/url", object{"url": b.console + link}, nil)
			b.isAt("#/" + want)
			b.sees("main", "!No such page", "!Loading")
			b.must("POST", "/back", object{}, nil)
			b.isAt("#/denials")
		}
		b.must("POST", "/url", object{"url": b.console + "?ott=one-time#/keys"}, nil)
		b.isAt("#/keys")

		b.open("tokens/ABCD")
		b.sees("main", "2 have an ID that starts so", "twin 0")
		b.fits("candidates")
		b.click("twin 1")
		b.isAt("#/tokens/" + fmt.Sprintf(accessor, 1))
		b.open("allocations/" + strings.Repeat("0", 8))
		b.sees("main", "None has an ID that starts so")
		b.open("nowhere/ledger")
		b.click("Search for ledger")
		b.sees(panel("Policies"), "ledger")
	}
}

func TestAJobsServiceShowsItsChecksAndCanBeDeleted(t *testing.T) {
	t.Parallel()
	a, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL+agenttest.NomadClient)
	defer nomad.StopJobs(root)
	runSleeper(nomad, "shop", `{"Name": "plain", "Provider": "nomad", "PortLabel": "http"},
		{"Name": "api", "Provider": "nomad", "Address": "127.0.0.1", "PortLabel": "http", "Tags": ["blue"],
		 "Checks": [{"Name": "listens", "Type": "tcp", "Interval": 1000000000, "Timeout": 1000000000}]}`)
	b := browse(t, a.API)
	b.signIn(nomad.NomadToken("reader", `namespace "default" { policy = "read" }`))
	b.open("job-services/plain@default")
	b.sees(panel("Instances"), "not checked", "!passing")
	b.sees("td:has(button.locked)", "Delete")

	b.signIn(root)
	b.open("job-services/api@default")
	b.sees(panel("Instances"), "critical", "listens", "refused")
	b.fits("job-service")
	b.devTools("Network.setBlockedURLs", object{"urls": []string{"*/checks*"}}, nil)
	b.sees(panel("Instances"), "unknown", "does not answer", "!critical")
	b.click("Delete")
	b.sees("dialog", "still running")
	b.fits("job-service-delete")
	b.confirm("Delete", "127.0.0.1:")
	b.sees(panel("Instances"), "No instance of this service is registered")
	nomad.Do(root, "GET", "/v1/service/api", nil).Want(http.StatusOK, "[]")
}
