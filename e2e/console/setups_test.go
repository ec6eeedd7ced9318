//go:build browser

package console_test

import (
	"net/http"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestADatacenterIsShownOnNomadsPort(t *testing.T) {
	t.Parallel()
	consul, nomad := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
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
