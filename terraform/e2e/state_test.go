//go:build clients

package e2e_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

// keeps fails unless a refresh fails for each of the resources, saying texts, and leaves them all in the state.
func (p *project) keeps(resources []string, texts ...string) {
	p.t.Helper()
	before := p.addresses()
	out := p.fails("apply -refresh-only", texts...)
	for _, address := range resources {
		says(p.t, out, "with "+address+",")
	}
	if after := p.addresses(); !slices.Equal(after, before) {
		p.t.Fatalf("the state held %v, and now holds %v", before, after)
	}
}

// independent lets OpenTofu refresh each resource, where it would skip those that refer to a failed one.
func independent(t *testing.T, p *project) {
	t.Helper()
	p.edit("muster_node.db.name", `"db-host"`, "muster_acl_policy.app.id", `"app"`, "muster_acl_role.app.name", `"app"`)
	p.must("apply")
}

func TestOnlyWhatIsCertainlyGoneLeavesTheState(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	p := newProject(t, a.URL(), nowhere, fixture(t, "consul.tf"))
	p.must("apply")
	independent(t, p)
	every := p.addresses()

	t.Log("an expired token")
	var brief consul.ACLToken
	a.Do(root, "PUT", "/v1/acl/token", consul.ACLToken{Policies: []*consul.ACLLink{{Name: "global-management"}}, ExpirationTTL: time.Second}).Into(&brief)
	agenttest.Eventually(t, "the token to expire", func() bool {
		return a.Do(brief.SecretID, "GET", "/v1/acl/token/self", nil).Status == http.StatusForbidden
	})
	p.token = brief.SecretID
	p.keeps(every, "ACL not found", "may have expired")

	t.Log("the anonymous token, which is not told that a reply is shortened")
	p.token = ""
	p.keeps(every, `'node:read' on "db-host"`, "the request carried no token")

	t.Log("rows that are hidden")
	p.token = a.Token("partial", `acl = "read", node_prefix "" { policy = "read" }, service "web" { policy = "read" }
		key_prefix "" { policy = "read" }, key "settings/colour" { policy = "deny" }`)
	p.keeps([]string{"muster_key_prefix.settings", "muster_service.db"}, `key "settings/colour", denies it`, `'service:read' on "db"`)

	t.Log("a proxy that fails reads")
	var status atomic.Int32
	forward := proxyTo(a)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.WriteHeader(int(status.Load()))
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	defer proxy.Close()
	p.token, p.consul = root, proxy.URL
	status.Store(http.StatusInternalServerError)
	p.keeps(every, "status 500")
	status.Store(http.StatusNotFound)
	p.keeps(every, "status 404")

	t.Log("a token that may read everything, and write nothing")
	secret := p.attribute("muster_acl_token.app", "secret_id")
	p.consul, p.token = a.URL(), a.Token("reader", `acl = "read", key_prefix "" { policy = "read" }, node_prefix "" { policy = "read" }, service_prefix "" { policy = "read" }`)
	says(t, p.must("apply"), "No changes")
	if p.attribute("muster_acl_token.app", "secret_id") != secret {
		t.Error("a token's secret was lost")
	}
}

func TestNomadStateOutlivesItsToken(t *testing.T) {
	t.Parallel()
	a := startNomad(t)
	p := newProject(t, nowhere, a.URL(), fixture(t, "nomad.tf"))
	p.must("apply")
	p.edit("${muster_namespace.shop.name}", "shop", "muster_namespace.shop.name", `"shop"`)
	p.must("apply")
	p.nomadToken = "22222222-2222-4222-8222-222222222222"
	p.keeps(p.addresses(), "unknown or has expired")
	p.nomadToken = ""
	p.keeps(p.addresses(), `'nomad.namespace:read-job' on "shop"`)
}

func TestLookupsSayWhatIsHidden(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	change(a, "PUT", "/v1/catalog/register", consul.CatalogRegistration{Node: "db-host", Address: "10.3.0.1", Service: &consul.AgentService{Service: "db"}})
	p := newProject(t, a.URL(), nowhere, `data "muster_service" "db" { name = "db" }`)
	p.token = a.Token("services", `service "db" { policy = "read" }`)
	p.fails("plan", "left rows out", `to allow: node_prefix "" { policy = "read" }`)
	p.configure(`data "muster_nodes" "all" {}`)
	p.token = ""
	if out := p.must("plan"); !strings.Contains(out, "Muster warns") || !strings.Contains(out, "'node:read'") {
		t.Errorf("no warning in:\n%s", out)
	}
}
