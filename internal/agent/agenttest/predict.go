package agenttest

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/api/route"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions/demand"
)

// LastChange returns the index of the latest change to a server's state, apart from its record of what tokens do.
func (a *Agent) LastChange() (last uint64) {
	for topic, index := range a.State().TopicIndexes("") {
		if !strings.Contains(topic, "acl-usage") {
			last = max(last, index)
		}
	}
	return last
}

// CheckPredictions holds what the workbench says of a request against what happens, for a token with
// just what its route demands and for ones with one demand less. try makes the request with a token that
// has those rules. A denied request must show nothing that holds marker.
func CheckPredictions(t testing.TB, api wire.API, rt route.Route, url, marker string, try func(rules string) routetest.Response) {
	table := demand.Table(api, []route.Route{rt})
	method, _, _ := rt.Parts()
	request, err := demand.Find(table, api == wire.Nomad, method, url)
	if err != nil {
		t.Fatal(err)
	}
	var rules []string
	dialect := map[wire.API]acl.Dialect{wire.Consul: acl.Consul, wire.Nomad: acl.Nomad}[api]
	for _, d := range request.Demands {
		need := d.AnyOf[len(d.AnyOf)-1].Over(acl.Tree, "")
		if need.Permission.Resource() == acl.NomadVariables {
			need.Name = "*"
		}
		if (d.Role == demand.Required || d.Role == demand.FiltersRows) && need.Permission.Resource().IsNomad() == (api == wire.Nomad) {
			rules = append(rules, acl.Grant(need))
		}
	}
	for without := range len(rules) + 1 {
		text := strings.Join(slices.Concat(rules[:without], rules[min(without+1, len(rules)):]), "\n")
		policy, err := acl.Parse(acl.Source{}, dialect, text)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		rights := acl.Compile(false, policy)
		p, _ := request.Predict(func(need acl.Need) (analysis.Evaluation, error) { return analysis.Evaluate(rights, need), nil }, nil)
		reply := try(text)
		refused := reply.Status == http.StatusForbidden || strings.Contains(reply.Body, "Permission denied") && !strings.Contains(url, "/decisions")
		refused = refused && !slices.Contains(slices.Concat(rt.MayCheck, rt.RevealsMore), acl.Permission(reply.Header.Get(wire.MissingHeader)))
		blank := reply.Status >= 400 || method == http.MethodGet && !strings.Contains(strings.ReplaceAll(reply.Body, `"Service":"`+marker, ""), marker) || len(rt.Filters) > 1
		if p.Allowed && refused || p.Outcome == demand.Denied && !blank {
			t.Errorf("%s with %q: predicted %s, got %d %.200s", rt.Pattern, text, p.Outcome, reply.Status, reply.Body)
		}
	}
}
