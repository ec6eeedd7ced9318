package search_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/hashicorp/nomad/api/contexts"

	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/servertest"
)

const root = routetest.Root

var (
	task       = servertest.Task(100, 100, "one")
	everywhere = &api.QueryOptions{Namespace: "*"}
)

func start(t *testing.T) *servertest.Cluster {
	t.Parallel()
	c := servertest.New(t)
	c.AddNode("web-host")
	c.Do(root, "PUT", "/v1/namespace/webs", "{}").Want(http.StatusOK)
	c.Do(root, "PUT", "/v1/node/pool/web-pool", "{}").Want(http.StatusOK)
	c.Do(root, "PUT", "/v1/var/web/db", `{"Items": {"a": "b"}}`).Want(http.StatusOK)
	c.Run("my-Webshop", "", "scaling {\nmax = 2\n}\n"+task)
	return c
}

func TestEachKindNeedsItsOwnPermission(t *testing.T) {
	c := start(t)
	for rules, want := range map[string]string{
		`namespace "default" { capabilities = ["list-jobs"] }`:                                                         "jobs namespaces",
		`namespace "default" { capabilities = ["read-job"] }`:                                                          "evals allocs deployment namespaces",
		`namespace "default" { capabilities = ["list-scaling-policies"] }`:                                             "scaling_policy namespaces",
		`namespace "webs" { policy = "write" }`:                                                                        "namespaces",
		`node { policy = "read" }`:                                                                                     "nodes",
		`node_pool "web-*" { policy = "read" }`:                                                                        "node_pools",
		`namespace "default" { capabilities = ["list-jobs"], variables { path "web/*" { capabilities = ["list"] } } }`: "jobs vars namespaces",
		`namespace "default" { capabilities = ["list-jobs"], variables { path "app/*" { capabilities = ["list"] } } }`: "jobs namespaces",
	} {
		found, _, err := c.NomadClient(c.Token(rules)).Search().PrefixSearch("", contexts.All, everywhere)
		c.Must(err)
		var got []string
		for context := range strings.FieldsSeq("jobs evals allocs deployment scaling_policy vars nodes node_pools namespaces") {
			for range found.Matches[contexts.Context(context)] {
				got = append(got, context)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s finds %q, want %q", rules, got, want)
		}
	}
	for _, path := range []string{"/v1/search", "/v1/search/fuzzy"} {
		c.Do(c.Token(""), "PUT", path, `{"Text": "web", "Context": "all"}`).Want(http.StatusForbidden)
		c.Do(c.Token(`node { policy = "read" }`), "PUT", path, `{"Text": "web", "Context": "vars"}`).Want(http.StatusForbidden, `path "*"`)
		c.Do(root, "PUT", path, `{"Text": "web", "Context": "nope"}`).Want(http.StatusBadRequest, "must be one of")
		c.Do(root, "PUT", path, `{"Text": "web", "Context": "quotas"}`).Want(http.StatusNotImplemented)
	}
	c.Do(root, "PUT", "/v1/search/fuzzy", `{"Text": "w"}`).Want(http.StatusBadRequest, "at least 2")
}

func TestIDsMatchInAnyCase(t *testing.T) {
	c := start(t)
	id := c.Allocs("my-Webshop")[0].ID
	c.Do(root, "PUT", "/v1/search", api.SearchRequest{Prefix: strings.ToUpper(id[:13]), Context: contexts.Allocs}).Want(http.StatusOK, id)
	c.Do(root, "PUT", "/v1/search/fuzzy", api.FuzzySearchRequest{Text: c.Allocs("my-Webshop")[0].EvalID[:8]}).Want(http.StatusOK, `"evals":[{"ID"`)
}

func TestFuzzyMatchesCarryTheirScopes(t *testing.T) {
	c := start(t)
	found, _, err := c.API.Search().FuzzySearch("WEB", contexts.All, nil)
	c.Must(err)
	want := fmt.Sprintf("map[allocs:[{my-Webshop.web[0] [default %s]}] groups:[{web [default my-Webshop]}] jobs:[{my-Webshop [default my-Webshop]}] "+
		"namespaces:[{webs []}] node_pools:[{web-pool [web-pool]}] nodes:[{web-host [%s]}] vars:[{web/db [default web/db]}]]", c.Allocs("my-Webshop")[0].ID, c.Nodes["web-host"].ID)
	if got := fmt.Sprint(found.Matches); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	lister := c.NomadClient(c.Token(`namespace "default" { capabilities = ["list-jobs"] }`))
	if found, _, err = lister.Search().FuzzySearch("web", contexts.Jobs, nil); err != nil || len(found.Matches) != 1 {
		t.Errorf("list-jobs looks inside a job: %v, %v", found, err)
	}
}

func TestHiddenObjectsMoveNoFlag(t *testing.T) {
	c := start(t)
	for i := range 101 {
		c.Do(root, "PUT", fmt.Sprint("/v1/var/web/a", i), `{"Items": {"a": "b"}}`).Want(http.StatusOK)
	}
	lister := c.Token(`namespace "default" { variables { path "web/db" { capabilities = ["list"] } } }`)
	for path, most := range map[string]int{"/v1/search": 20, "/v1/search/fuzzy": 100} {
		ask := func(secret, text string) routetest.Response {
			return c.Do(secret, "PUT", path, map[string]string{"Context": "vars", "Prefix": text, "Text": text})
		}
		var all struct{ Matches map[string][]any }
		if ask(root, "web").Want(http.StatusOK, `"vars":true`).Into(&all); len(all.Matches["vars"]) != most {
			t.Errorf("%s gives %d, want %d", path, len(all.Matches["vars"]), most)
		}
		ask(lister, "web").Want(http.StatusOK, "web/db", `"vars":false`)
		right, wrong := ask(lister, "web/a"), ask(lister, "web/x")
		if right.Body != wrong.Body || right.Header.Get(wire.NomadFilteredHeader) == "" || wrong.Header.Get(wire.NomadFilteredHeader) == "" {
			t.Errorf("a right guess gives %v, and a wrong one %v", right, wrong)
		}
	}
}
