package nomad_test

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/workload/absent"
)

var (
	// administrative selects the routes about ACLs, agents and the cluster.
	administrative = regexp.MustCompile(`^/v1/(acl|agent|status|regions|metrics|muster/decision|operator/(raft|autopilot|snapshot))`)
	wildcard       = regexp.MustCompile(`\{[a-z.]+\}`)
)

func TestNoAdministrativeRouteIsUnguardedOrBreaksOnJunk(t *testing.T) {
	a := guarded(t)
	powerless := a.NomadToken("nothing", "")
	a.NomadToken("hidden", readAgent)
	var open []string
	for _, rt := range a.NomadRoutes() {
		method, path, flag := rt.Parts()
		if !administrative.MatchString(path) || rt.Public == absent.Reason {
			continue
		}
		url := wildcard.ReplaceAllString(path, "hidden") + "?" + flag
		if rt.Public != "" {
			open = append(open, rt.Pattern)
		} else {
			a.Do("no-such-token", method, url, "{}").Want(http.StatusForbidden, "Permission denied")
			for _, secret := range []string{powerless, ""} {
				reply := a.Do(secret, method, url, "{}")
				if emptied := rt.Needs == nil && reply.Status == http.StatusOK && !strings.Contains(reply.Body, "hidden"); !emptied {
					reply.Want(http.StatusForbidden, "Permission denied")
				}
			}
		}
		if strings.HasSuffix(path, "/monitor") || method == http.MethodDelete { // one never returns, and the others take the rows away
			continue
		}
		for _, junk := range []string{"", "null", "[null]", "{", `{"Name": "hidden", "Type": "client", "Policies": [null], "Roles": [null], "JobACL": null}`} {
			for _, query := range []string{"", "&filter=(", "&per_page=-1&prefix=%ff&id=%00&node=%22"} {
				if reply := a.Do(root, method, url+query, junk); reply.Status == http.StatusInternalServerError {
					t.Errorf("%s %s with %s: %s", method, url+query, junk, reply.Body)
				}
			}
		}
	}
	// Adding to this list is a decision for review.
	if slices.Sort(open); !slices.Equal(open, []string{
		"GET /v1/acl/token/self", "GET /v1/agent/health", "GET /v1/metrics", "GET /v1/regions", "GET /v1/status/leader", "GET /v1/status/peers",
		"PUT /v1/acl/bootstrap", "PUT /v1/acl/token/onetime", "PUT /v1/acl/token/onetime/exchange",
	}) {
		t.Errorf("the public routes are now %q", open)
	}
}
