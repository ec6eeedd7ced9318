package membership

import (
	"net/http"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestAStaleTransactionReadsWithoutALeaderAndWritesOnlyThroughOne(t *testing.T) {
	t.Parallel()
	leader, followers := split(t, form(t, 2))
	follower := followers[0]
	const set, get = `[{"KV": {"Verb": "set", "Key": "a"}}]`, `[{"KV": {"Verb": "get", "Key": "a"}}]`
	follower.Do(agenttest.Root, "PUT", "/v1/txn?stale", set).Want(http.StatusOK)
	agenttest.Eventually(t, "the follower's own answer", func() bool {
		reply := follower.Do(agenttest.Root, "PUT", "/v1/txn?stale", get)
		return reply.Status == http.StatusOK && reply.Header.Get("X-Consul-Lastcontact") != "0"
	})
	leader.stop()
	follower.Do(agenttest.Root, "PUT", "/v1/txn?stale", get).Want(http.StatusOK, `"Key":"a"`)
}
