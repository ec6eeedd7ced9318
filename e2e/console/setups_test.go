//go:build browser

package console_test

import (
	"net/http"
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
