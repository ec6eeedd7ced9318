package nomad_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/absent"
	"muster/internal/nomad/server/servertest"
)

// marker names every row that the sweep stores.
const marker = "hidden"

// public lists the routes that check no permission. Adding one is a decision for review.
var public = []string{
	"GET /.well-known/jwks.json", "GET /.well-known/openid-configuration", "GET /v1/acl/auth-methods", "GET /v1/acl/token/self",
	"GET /v1/agent/health", "GET /v1/metrics", "GET /v1/muster/acl/self", "GET /v1/muster/routes", "GET /v1/muster/sign-on",
	"GET /v1/muster/why/node/{name}", "GET /v1/regions",
	"GET /v1/status/leader", "GET /v1/status/peers", "PUT /v1/acl/bootstrap", "PUT /v1/acl/login", "PUT /v1/acl/oidc/auth-url",
	"PUT /v1/acl/oidc/complete-auth", "PUT /v1/acl/token/onetime", "PUT /v1/acl/token/onetime/exchange", "PUT /v1/muster/acl/check",
	"PUT /v1/muster/logout",
}

// A world is an agent with one row of each kind, in the namespace marker.
type world struct {
	*agenttest.Agent
	ids map[string]string // by a word in the paths that take them
}

func populate(t *testing.T) world {
	a := agenttest.StartNomad(t, agenttest.NomadACL, agenttest.NomadClient)
	a.BootstrapNomad()
	a.NomadToken(marker, readAgent)
	a.Do(root, "PUT", "/v1/namespace/"+marker, "{}").Want(http.StatusOK)
	a.Do(root, "PUT", "/v1/node/pool/"+marker, "{}").Want(http.StatusOK)
	a.Do(root, "PUT", "/v1/var/hidden?namespace=hidden", `{"Items": {"hidden": "hidden"}}`).Want(http.StatusOK)
	for _, job := range []*api.Job{
		servertest.Job(t, marker, `type = "batch"`, servertest.Task(10, 10, marker)),
		servertest.Job(t, "hidden-waiting", "", "scaling { max = 2 }\ntask \"main\" {\ndriver = \"docker\"\nconfig { image = \"absent\" }\n}"),
	} {
		a.Do(root, "PUT", "/v1/jobs?namespace=hidden", api.JobRegisterRequest{Job: job}).Want(http.StatusOK)
	}
	w := world{a, map[string]string{}}
	for word, list := range map[string]string{
		"alloc": "allocations?filter=ClientStatus==complete&", "deployment": "deployments?", "evaluation": "evaluations?", "node": "nodes?", "scaling": "scaling/policies?",
	} {
		var rows []struct{ ID string }
		agenttest.Eventually(t, list, func() bool {
			a.Do(root, "GET", "/v1/"+list+"namespace=hidden", nil).Into(&rows)
			return len(rows) > 0
		})
		w.ids[word] = rows[0].ID
	}
	w.ids["client"] = w.ids["alloc"]
	a.Do(root, "PUT", "/v1/volume/host/create?namespace=hidden", `{"Volume": {"Name": "hidden"}}`).Want(http.StatusOK)
	return w
}

var wildcard = regexp.MustCompile(`\{[a-z.]+\}`)

// request fills in a route's pattern so that it concerns the stored rows.
func (w world) request(rt route.Route) (method, url string) {
	method, path, flag := rt.Parts()
	for word, id := range w.ids {
		if strings.HasPrefix(strings.Replace(path, "/muster", "", 1), "/v1/"+word) {
			path = strings.Replace(path, "{id}", id, 1)
		}
	}
	if !strings.HasPrefix(flag, "type=") {
		flag += "&type=stdout"
	}
	return method, wildcard.ReplaceAllString(path, marker) + "?task=main&path=alloc&allocID=" + w.allocFor(path) + "&" + flag
}

func (w world) allocFor(path string) string {
	if strings.HasSuffix(path, "/action") {
		return w.ids["alloc"]
	}
	return ""
}

const sample = `{"Name": "hidden", "Job": {"ID": "hidden"}, "Items": {"a": "b"}, "Context": "all", "Prefix": "hid", "Text": "hid"}`

func TestNoRouteIsUnguarded(t *testing.T) {
	w := populate(t)
	powerless := w.NomadToken("nothing", "")
	before := w.LastChange()
	var open []string
	for _, rt := range w.NomadRoutes() {
		method, url := w.request(rt)
		switch {
		case rt.Public == absent.Reason:
		case rt.Public != "":
			open = append(open, rt.Pattern)
		case rt.For != route.Users: // it is not on this port at all
			w.Do(root, method, url, sample).Want(http.StatusNotFound, "no route")
		default:
			w.Do("no-such-token", method, url, sample).Want(http.StatusForbidden, "Permission denied")
			for _, secret := range []string{powerless, ""} {
				for _, namespace := range []string{marker, "*"} {
					reply := w.Do(secret, method, url+"&namespace="+namespace, sample)
					refused := reply.Status == http.StatusForbidden && strings.HasPrefix(reply.Body, "Permission denied")
					own := strings.HasSuffix(rt.Pattern, "/decisions") && !strings.Contains(reply.Body, "Checks") // which repeat its requests
					if emptied := rt.Needs == nil && reply.Status == http.StatusOK && (own || !strings.Contains(reply.Body, marker)); !refused && !emptied {
						t.Errorf("%s in %s: %d %.200s", rt.Pattern, namespace, reply.Status, reply.Body)
					}
					if decision := reply.Header.Get(wire.DecisionHeader); refused && w.Do(root, "GET", "/v1/muster/decision/"+decision, nil).Status != http.StatusOK {
						t.Errorf("%s: no decision explains %.200s", rt.Pattern, reply.Body)
					}
				}
			}
		}
	}
	if slices.Sort(open); !slices.Equal(open, public) {
		t.Errorf("the public routes are now %q", open)
	}
	if after := w.LastChange(); after != before {
		t.Errorf("the state's index went from %d to %d", before, after)
	}
}

func TestRequestsFareAsPredicted(t *testing.T) {
	w := populate(t)
	tokens := map[string]string{}
	skipped := regexp.MustCompile(`^DELETE|/(monitor|stream|purge|gc|rotate|drain|line)|pprof/`)
	for _, rt := range w.NomadRoutes() {
		if method, url := w.request(rt); rt.For == route.Users && !skipped.MatchString(rt.Pattern) && rt.Public == "" {
			url += "&namespace=" + marker
			agenttest.CheckPredictions(t, wire.Nomad, rt, url, marker, func(rules string) routetest.Response {
				if tokens[rules] == "" {
					tokens[rules] = w.NomadToken(fmt.Sprint("p", len(tokens)), rules)
				}
				return w.Do(tokens[rules], method, url, sample)
			})
		}
	}
}

func TestNoMistakeIsAServerError(t *testing.T) {
	w := populate(t)
	junk := []string{
		"", "null", "[null]", "{}", "{", sample, `{"Job": {"ID": "hidden", "TaskGroups": [null], "Constraints": [null]}, "JobHCL": "{\"TaskGroups\": [null]}", "Canonicalize": true}`,
		`{"Name": "hidden", "Type": "client", "Policies": [null], "Roles": [null], "JobACL": null, "Meta": {"a": null}, "Groups": [null], "Lock": {}, "Count": -1, "Target": {"Group": "web"}}`,
	}
	// These never return, take seconds, or take away the rows that the others need.
	skipped := regexp.MustCompile(`^DELETE|/(monitor|stream|purge|gc|rotate|drain)|pprof/`)
	for _, rt := range w.NomadRoutes() {
		method, url := w.request(rt)
		for i, body := range junk {
			for _, query := range []string{"&namespace=hidden", "&namespace=*&filter=(", "&per_page=-1&prefix=%ff&id=%00&node=%22&version=x&offset=-1"} {
				if skipped.MatchString(rt.Pattern) || method == http.MethodGet && i > 0 {
					continue
				}
				if reply := w.Do(root, method, url+query, body); reply.Status == http.StatusInternalServerError {
					t.Errorf("%s %s with %s: %s", method, url+query, body, reply.Body)
				}
			}
		}
	}
}
