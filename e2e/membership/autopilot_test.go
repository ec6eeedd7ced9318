package membership

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

const settingsPath = "/v1/operator/autopilot/configuration"

func (n *node) setAutopilot(change func(*api.AutopilotConfiguration)) {
	n.t.Helper()
	var settings api.AutopilotConfiguration
	n.Do("", "GET", settingsPath, nil).Into(&settings)
	change(&settings)
	n.Do("", "PUT", settingsPath, settings).Want(http.StatusOK, "true")
}

func (n *node) awaitHealth(what string, test func(*api.OperatorHealthReply) bool) {
	n.t.Helper()
	agenttest.Eventually(n.t, what, func() bool {
		health, err := n.client.Operator().AutopilotServerHealth(nil)
		return err == nil && test(health)
	})
}

func TestDeadServersAreCleanedUpDownToMinQuorum(t *testing.T) {
	t.Parallel()
	nodes := form(t, 3, "autopilot { min_quorum = 3 }")
	leader, followers := split(t, nodes)
	dead, live := followers[0], followers[1]
	live.awaitHealth("health", func(h *api.OperatorHealthReply) bool { return h.Healthy && h.FailureTolerance == 1 })
	dead.stop()
	live.awaitCatalog(leader.name+":passing", live.name+":passing", dead.name+":critical")
	live.awaitHealth("autopilot to see the failure", func(h *api.OperatorHealthReply) bool {
		return slices.ContainsFunc(h.Servers, func(s api.ServerHealth) bool { return s.SerfStatus == "failed" })
	})
	live.Do("", "GET", "/v1/operator/autopilot/health?stale", nil).Want(http.StatusTooManyRequests, `"FailureTolerance":0`)
	if n := len(live.peers()); n != 3 {
		t.Fatalf("%d peers are left, below min_quorum", n)
	}
	spare := server(t, "spare", leader.join())
	awaitVoters(t, leader, live, spare)
	live.awaitCatalog(leader.name+":passing", live.name+":passing", "spare:passing")
}

func TestForceLeaveRemovesAPeer(t *testing.T) {
	t.Parallel()
	leader, followers := split(t, form(t, 3, "autopilot { cleanup_dead_servers = false }"))
	dead, live := followers[0], followers[1]
	dead.stop()
	live.awaitCatalog(leader.name+":passing", live.name+":passing", dead.name+":critical")
	leader.Do("", "PUT", "/v1/agent/force-leave/"+dead.name+"?prune", nil).Want(http.StatusOK)
	awaitVoters(t, leader, live)
	live.awaitCatalog(leader.name+":passing", live.name+":passing")
}

func TestANewServerVotesOnlyOnceStable(t *testing.T) {
	t.Parallel()
	a := server(t, "a", "bootstrap = true", `autopilot { server_stabilization_time = "1h" }`)
	b := server(t, "b", a.join())
	a.awaitHealth("a healthy non-voter", func(h *api.OperatorHealthReply) bool {
		return h.Healthy && len(h.Servers) == 2 && slices.ContainsFunc(h.Servers, func(s api.ServerHealth) bool {
			if s.Name == "b" && s.Voter {
				t.Fatal("it was promoted at once")
			}
			return s.Name == "b" && time.Since(s.StableSince) > 2*time.Second
		})
	})
	a.Do("", "POST", "/v1/operator/raft/transfer-leader?id="+b.id(), nil).Want(http.StatusConflict, "not a voter")
	a.setAutopilot(func(s *api.AutopilotConfiguration) { s.ServerStabilizationTime = api.NewReadableDuration(0) })
	awaitVoters(t, a, b)
}

func TestTransferLeaderAndRemovePeer(t *testing.T) {
	t.Parallel()
	nodes := form(t, 3)
	old, followers := split(t, nodes)
	heir := followers[0]
	heir.Do("", "DELETE", "/v1/operator/raft/peer?id="+old.id(), nil).Want(http.StatusConflict, "is the leader")
	heir.Do("", "POST", "/v1/operator/raft/transfer-leader?id="+heir.id(), nil).Want(http.StatusOK, `"Success":true`)
	split(t, []*node{heir})
	heir.Do("", "DELETE", "/v1/operator/raft/peer?address="+old.address(), nil).Want(http.StatusOK)
	awaitVoters(t, followers...)
}

func TestSettingsAreSeededOnceAndChecked(t *testing.T) {
	t.Parallel()
	a := server(t, "a", "bootstrap = true", "autopilot { max_trailing_logs = 7 }")
	a.Do("", "GET", settingsPath, nil).Want(http.StatusOK, `"MaxTrailingLogs":7`)
	a.Do("", "PUT", settingsPath+"?cas=0", "{}").Want(http.StatusOK, "false")
	a.Do("", "PUT", settingsPath, `{"RedundancyZoneTag": "az"}`).Want(http.StatusBadRequest, "RedundancyZoneTag")
	a.Do("", "PUT", settingsPath, `{"LastContactThreshold": "-1s"}`).Want(http.StatusBadRequest, "negative")
	a.setAutopilot(func(s *api.AutopilotConfiguration) { s.MaxTrailingLogs = 9 })
	a.stop()
	a.restart()
	a.Do("", "GET", settingsPath, nil).Want(http.StatusOK, `"MaxTrailingLogs":9`)
}
