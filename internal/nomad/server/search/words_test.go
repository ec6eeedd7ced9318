package search_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/search"
)

const wordsPath = "/v1/muster/search?q="

// found returns the results of Muster's own search, each as its kind and name.
func found(c *servertest.Cluster, secret, query string) string {
	var groups []search.Group
	c.Do(secret, "GET", wordsPath+query, nil).Want(http.StatusOK).Into(&groups)
	var all []string
	for _, group := range groups {
		for _, result := range group.Results {
			all = append(all, group.Kind+":"+result.Name)
		}
	}
	return strings.Join(all, " ")
}

func TestWordsFindNamesIDsAndStates(t *testing.T) {
	c := start(t)
	c.Run("old", "", task)
	c.Do(root, "DELETE", "/v1/job/old", nil).Want(http.StatusOK)
	c.Settle()
	alloc := c.Allocs("my-Webshop")[0]
	c.Do(root, "PUT", "/v1/node/"+alloc.NodeID+"/eligibility", api.NodeUpdateEligibilityRequest{Eligibility: "ineligible"}).Want(http.StatusOK)
	for query, want := range map[string]string{
		"webSHOP":                     "jobs:my-Webshop allocations:" + alloc.Name(),
		url.QueryEscape(alloc.Name()): "allocations:" + alloc.Name(),
		alloc.ID[:13]:                 "allocations:" + alloc.Name(),
		alloc.ID[1:13]:                "",
		alloc.EvalID:                  "evaluations:my-Webshop",
		alloc.DeploymentID:            "deployments:my-Webshop",
		"stopped":                     "jobs:old allocations:" + c.Allocs("old")[0].Name(),
		"ineligible":                  "clients:web-host",
		"web/db":                      "variables:web/db",
		"web&namespace=webs":          "clients:web-host",
	} {
		if got := found(c, root, query); got != want {
			t.Errorf("%q finds %q, want %q", query, got, want)
		}
	}
}

func TestWordsFindCanariesAndDrainingClients(t *testing.T) {
	c := start(t)
	c.Report("running", c.Allocs("my-Webshop")...)
	c.Run("my-Webshop", "", "update { canary = 1 }\n"+servertest.Task(100, 100, "two"))
	if got := found(c, root, "canary"); strings.Count(got, "allocations:") != 1 {
		t.Errorf("canary finds %q", got)
	}
	_, err := c.API.Nodes().UpdateDrain(c.Allocs("my-Webshop")[0].NodeID, &api.DrainSpec{}, false, nil)
	c.Must(err)
	if got := found(c, root, "draining"); got != "clients:web-host" {
		t.Errorf("draining finds %q", got)
	}
}

func TestWordsFindOnlyWhatTheListsShow(t *testing.T) {
	c := start(t)
	for rules, want := range map[string]string{
		`namespace "default" { capabilities = ["list-jobs"] }`:                           "jobs:my-Webshop",
		`namespace "default" { capabilities = ["read-job"] }`:                            "allocations:" + c.Allocs("my-Webshop")[0].Name(),
		`namespace "webs" { policy = "write" }`:                                          "",
		`node { policy = "read" }`:                                                       "clients:web-host",
		`namespace "default" { variables { path "web/*" { capabilities = ["list"] } } }`: "variables:web/db",
		`namespace "default" { variables { path "app/*" { capabilities = ["list"] } } }`: "",
	} {
		token := c.Token(rules)
		if got := found(c, token, "web"); got != want {
			t.Errorf("%s finds %q, want %q", rules, got, want)
		}
		missing := func(query string) string {
			return c.Do(token, "GET", wordsPath+query, nil).Header.Get(wire.MissingHeader)
		}
		if some, none := missing("web"), missing("absent"); some != none || none == "" {
			t.Errorf("%s lacks %q for a name that exists, and %q for one that does not", rules, some, none)
		}
	}
}

func BenchmarkWordsAmongAllocations(b *testing.B) {
	const jobs, each = 100, 1000
	c := servertest.New(b)
	for node := range jobs * 2 {
		c.AddNode(fmt.Sprint("node-", node), func(n *api.Node) {
			n.NodeResources.Cpu.CpuShares = 1 << 20
			n.NodeResources.Memory.MemoryMB = 1 << 20
			n.NodeResources.Disk.DiskMB = 1 << 30
		})
	}
	for job := range jobs {
		c.Run(fmt.Sprint("Shop-", job), `type = "batch"`, fmt.Sprintf("count = %d\n%s", each, task))
	}
	c.Settle()
	if n := state.Allocs.Len(c.State()); n != jobs*each {
		b.Fatalf("there are %d allocations", n)
	}
	token := c.Token(`namespace "*" { policy = "read" }`)
	for _, query := range []string{"absent", "shop"} {
		b.Run(query, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.Do(token, "GET", wordsPath+query, nil).Want(http.StatusOK)
			}
		})
	}
}
