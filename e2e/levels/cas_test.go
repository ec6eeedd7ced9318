//go:build release

package levels_test

import (
	"net/http"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestAnOldServerIsNeverSentACheckAndSet(t *testing.T) {
	t.Parallel()
	old := release(t, "old", func(agenttest.Ports) string { return "server = true, bootstrap = true\n" + agenttest.Deny })
	old.AwaitLeader()
	for _, hcl := range []string{denying, "server = true\n" + agenttest.Deny} {
		ours := agenttest.Run(t, "-node", "ours-"+hcl[:3], "-data-dir", t.TempDir(), "-hcl", hcl+"\n"+joining(old.API))
		ours.AwaitLeader()
		ours.Do(root, "PUT", "/v1/acl/policy?cas=0", `{"Name": "checked"}`).Want(http.StatusConflict, "feature level 2")
		ours.Do(root, "PUT", "/v1/connect/intentions/exact?source=a&destination=b&cas=7", `{"Action": "allow"}`).Want(http.StatusConflict, "feature level 2")
		ours.Do(root, "PUT", "/v1/acl/role", `{"Name": "plain-`+hcl[:3]+`"}`).Want(http.StatusOK)
	}
	old.Do(root, "GET", "/v1/acl/policy/name/checked", nil).Want(http.StatusNotFound)
	old.Do(root, "GET", "/v1/connect/intentions/exact?source=a&destination=b", nil).Want(http.StatusNotFound)
}
