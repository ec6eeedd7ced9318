//go:build release

package upgrade_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/api/route"
	"muster/internal/nomad/server/absent"
)

// notCalled has the starts of the paths that a round in one datacenter leaves out, though their method is not GET.
var notCalled = map[string]string{
	"/v1/muster/acl/":                   "they answer questions about rules",
	"/v1/internal/acl/authorize":        "it answers a question about rules",
	"/v1/agent/connect/authorize":       "it answers a question about intentions",
	"/v1/muster/agent/refusals":         "it adds to the decision log, which is not stored",
	"/v1/acl/rules/translate":           "it returns text",
	"/v1/acl/templated-policy/preview/": "it returns text",
	"/v1/muster/ca/sign/":               "they return certificates, which are not stored",
	"/v1/muster/nodes/waiting/":         "the release lacks it, and it sends the command that registers any node",
	"/v1/acl/identity/":                 "it returns a token, which is not stored",
	"/v1/muster/kubernetes/":            "they need a level that the release lacks, so a round calls them only after the upgrade",
	"/v1/volume/":                       "they need a level that the release lacks, so a round calls them only after the upgrade",
	"/v1/volumes/":                      "they need a level that the release lacks, so a round calls them only after the upgrade",
	"/v1/internal/service-virtual-ip":   "it needs a level that the release lacks, so a round calls it only after the upgrade",
	"/v1/acl/oidc/":                     "they need a level that the release lacks, so a round calls them only after the upgrade",
	"/v1/muster/logout":                 "the release lacks it, so a round calls it only after the upgrade",
	"/v1/discovery-chain/":              "it compiles a chain, which is not stored",
	"/v1/muster/snapshot/dry-run":       "it compares a snapshot with the state",
	"/v1/muster/cluster/":               "only a cluster that `cluster init` made takes them, which the release cannot: e2e/managed calls them",
	"/v1/muster/line":                   "it connects an agent to a node",
	"/v1/muster/replica/adopt":          "only a secondary takes it: TestTwoDatacenters calls it",
}

// notCalledOnNomad is notCalled for paths that the Consul API has too. They need a level that the release lacks.
var notCalledOnNomad = []string{"/v1/acl/auth-method", "/v1/acl/binding-rule", "/v1/acl/login", "/v1/muster/import/binding-rule/"}

// wantEveryRouteCalled fails for each route of this build that may write, and that no request of the round reached.
// Node routes are left out. They exist only on the cluster port, where the round's agents call them.
func wantEveryRouteCalled(t *testing.T, r *exercise.Round) {
	t.Helper()
	a, _ := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	defer a.Close()
	for nomad, table := range map[bool][]route.Route{false: a.Routes(), true: a.NomadRoutes()} {
		called := calledPatterns(table, slices.DeleteFunc(slices.Clone(r.Requests), func(q exercise.Request) bool { return q.Nomad != nomad }))
		for _, rt := range table {
			if mayWrite(rt, nomad) && !called[rt.Pattern] {
				t.Errorf("e2e/exercise does not call %s (of the scheduler's API: %v)", rt.Pattern, nomad)
			}
		}
	}
}

func mayWrite(rt route.Route, nomad bool) bool {
	method, path, _ := rt.Parts()
	if nomad && slices.ContainsFunc(notCalledOnNomad, func(start string) bool { return strings.HasPrefix(path, start) }) {
		return false
	}
	for start := range notCalled {
		if strings.HasPrefix(path, start) {
			return false
		}
	}
	return method != http.MethodGet && rt.For == route.Users && rt.Public != absent.Reason
}

// calledPatterns finds the route of each request: of those that fit, the first with the fewest wildcards.
func calledPatterns(table []route.Route, requests []exercise.Request) map[string]bool {
	wildcards := func(rt route.Route) int { return strings.Count(rt.Pattern, "{") }
	table = slices.Clone(table)
	slices.SortStableFunc(table, func(a, b route.Route) int { return wildcards(a) - wildcards(b) })
	called := map[string]bool{}
	for _, q := range requests {
		request := httptest.NewRequest(q.Method, q.Path, nil)
		if i := slices.IndexFunc(table, func(rt route.Route) bool { return fits(rt, request) }); i >= 0 {
			called[table[i].Pattern] = true
		}
	}
	return called
}

func fits(rt route.Route, request *http.Request) bool {
	method, path, flag := rt.Parts()
	if method != request.Method || !route.HasFlag(request.URL.Query(), flag) {
		return false
	}
	mux := http.NewServeMux() // one for each route, since a mux refuses some pairs of the scheduler's patterns
	mux.Handle(path, http.NotFoundHandler())
	_, pattern := mux.Handler(request)
	return pattern != ""
}
