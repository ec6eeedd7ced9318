//go:build browser

package console_test

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestADatacenterIsShownOnNomadsPort(t *testing.T) {
	t.Parallel()
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL)
	loseLeader(consul.API)
	consul.Do("", "PUT", "/v1/kv/a", "").Want(http.StatusForbidden)
	b := browse(t, nomad)
	b.signIn(root)
	b.open("?dc=dc1") // naming any datacenter sends every request to Consul's API
	b.sees("main", "!Scheduler clients", "The leader is at", "healthy", "!Loading", "!did not pass")
	b.click("PUT /v1/kv/a")
	b.sees(panel("Why"), "key:write")
}

func TestWithNoLeaderTheOverviewSaysSoAtOnce(t *testing.T) {
	t.Parallel()
	a := agenttest.Run(t, "-server", "-bootstrap-expect", "3", "-data-dir", t.TempDir(), "-hcl", `acl { enabled = true, default_policy = "deny" }`)
	b := browse(t, a.API)
	b.open("")
	b.sees("aside", "Muster")
	if page := b.text("main"); !strings.Contains(page, "Overview") {
		t.Errorf("the first drawing has %q", page)
	}
	b.sees(panel("Servers"), "no leader")
	b.sees(panel("Failing checks"), "No cluster leader", "!passes")
}

func TestAnAgentThatFallsSilentIsNoticed(t *testing.T) {
	t.Parallel()
	p := agenttest.Spawn(t, "-dev")
	p.AwaitLeader()
	b := browse(t, p.API)
	b.open("keys")
	b.sees("main", "There are no keys yet")
	eval[any](b, `const timeout = AbortSignal.timeout; AbortSignal.timeout = wait => timeout.call(AbortSignal, wait / 30)`)
	b.click("Services")
	b.sees(panel("In the catalog"), "consul")
	p.Signal(syscall.SIGSTOP)
	defer p.Signal(syscall.SIGCONT)
	b.sees(panel("In the catalog"), "Not up to date", "consul")
}

func TestTheDefaultPolicyAllowsANomadTokenToo(t *testing.T) {
	t.Parallel()
	consul, nomad := startBoth(t, `acl { enabled = true, default_policy = "allow", tokens { initial_management = "`+root+`" } }`, agenttest.NomadACL)
	var token struct{ AccessorID, SecretID string }
	put(nomad, "/v1/acl/token", `{"Type": "client", "Policies": ["absent"]}`).Into(&token)
	consul.Do(token.SecretID, "PUT", "/v1/kv/a", "").Want(http.StatusOK)
	consul.Do(token.SecretID, "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden)
	nomad.Do(token.SecretID, "GET", "/v1/nodes", nil).Want(http.StatusForbidden)
	b := browse(t, nomad)
	b.signIn(root)
	b.open("tokens/" + token.AccessorID)
	b.sees(panel("Its rules"), "allowed on Consul's API")
}

func TestAReviewNamesTheDatacentersThatItDoesNotJudge(t *testing.T) {
	t.Parallel()
	dc1, _ := agenttest.Federate(t)
	put(dc1.API, "/v1/acl/policy", `{"Name": "far", "Datacenters": ["dc2"], "Rules": "operator = \"read\""}`)
	b := browse(t, dc1.API)
	b.signIn(root)
	b.open("policies/consul/far")
	b.sees(panel("Policy"), "dc2")
	b.sees(panel("Review"), "the use in dc1", "applies in dc2")
	b.open("policies/consul/global-management?dc=dc2")
	b.sees(panel("Review"), "the use in dc2", "applies in dc1")

	// The index that the page has read in dc2 is not the primary's.
	b.open("policies/consul/far?dc=dc2")
	b.sees("h1", "far")
	b.fill("Rules", `operator = "write"`)
	b.click("Save")
	b.sees("main", "Saved.")
	b.open("policies/consul/far")
	b.sees("textarea", "write")
	b.sees(panel("Review"), "the use in dc1")
	b.click("Delete")
	b.confirm("Delete", "The holders and the use in dc2 are not judged")
	b.sees("h1", "Policies")
}

func TestAPanelOutlivesARefusalThatIsCutShort(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	b := browse(t, a.API)
	b.open("keys")
	b.sees("h1", "Keys")
	eval[any](b, `const text = Response.prototype.text;
		Response.prototype.text = function () { return this.ok ? text.call(this) : Promise.reject(new TypeError('network error')) }`)
	b.click("Tokens")
	b.sees("main", "Missing: acl:read")
}
