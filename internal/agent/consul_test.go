package agent_test

import (
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestFillingASlotSyncsTheServicesThatWaitForIt(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny, `node_meta { rack = "r1" } service { name = "web" }`)
	shows := func(path, fragment string) {
		t.Helper()
		agenttest.Eventually(t, fragment, func() bool { return strings.Contains(a.Do(agenttest.Root, "GET", path, nil).Body, fragment) })
	}
	shows("/v1/muster/agent/sync", "the anonymous token lacks permission 'service:write'")
	shows("/v1/catalog/node/alpha", `"rack":"r1"`)
	token := map[string]string{"Token": a.Token("web", `service "web" { policy = "write" }`)}
	a.Do(agenttest.Root, "PUT", "/v1/agent/token/config_file_service_registration", token).Want(200)
	shows("/v1/catalog/service/web", `"ServiceID":"web"`)
}
