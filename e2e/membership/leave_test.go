package membership

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

func (n *node) leave() {
	n.t.Helper()
	n.Do(agenttest.Root, "PUT", "/v1/agent/leave", nil).Want(http.StatusOK)
	<-n.Done()
	n.stop()
}

func (n *node) id() string {
	n.t.Helper()
	id, err := os.ReadFile(filepath.Join(n.dir, "node-id"))
	if err != nil {
		n.t.Fatal(err)
	}
	return string(id)
}

// awaitCatalog waits for exactly those nodes, each as "name:status".
func (n *node) awaitCatalog(want ...string) {
	n.t.Helper()
	slices.Sort(want)
	agenttest.Eventually(n.t, fmt.Sprint("the catalog to hold ", want), func() bool {
		checks, _, _ := n.client.Health().State(api.HealthAny, nil)
		var got []string
		for _, check := range checks {
			got = append(got, check.Node+":"+check.Status)
		}
		slices.Sort(got)
		return slices.Equal(got, want)
	})
}

func TestLeadersLeaveOneByOneAndComeBack(t *testing.T) {
	t.Parallel()
	all := form(t, 3, agenttest.Deny)
	all[0].put("kept")
	first, rest := split(t, all)
	first.leave()
	if !strings.Contains(first.Log.String(), "handing over leadership") {
		t.Error("the leader left without handing over")
	}
	awaitVoters(t, rest...)
	rest[0].awaitCatalog(rest[0].name+":passing", rest[1].name+":passing")
	second, rest := split(t, rest)
	second.leave()
	last := rest[0]
	awaitVoters(t, last)
	last.put("later")
	last.leave()

	last.restart()
	last.wantKey("kept")
	first.restart(last.join())
	second.start(last.join()) // at a new address
	awaitVoters(t, all...)
	first.wantKey("later")
	last.awaitCatalog("s1:passing", "s2:passing", "s3:passing")
}

func TestABootstrappedServerComesBackAfterLeaving(t *testing.T) {
	t.Parallel()
	a := server(t, "a", "bootstrap = true")
	b := server(t, "b", a.join())
	awaitVoters(t, a, b)
	a.leave()
	b.put("kept")
	a.restart(b.join())
	awaitVoters(t, a, b)
	a.wantKey("kept")
}

func TestAServerThatTheQuorumNeedsStaysAPeer(t *testing.T) {
	t.Parallel()
	nodes := form(t, 3, "autopilot { cleanup_dead_servers = false }")
	leader, followers := split(t, nodes)
	followers[0].stop()
	leader.Do("", "DELETE", "/v1/operator/raft/peer?id="+followers[1].id(), nil).Want(http.StatusConflict, "would cost the quorum")
	followers[1].leave()
	followers[1].restart(leader.join())
	leader.put("again")
}

func TestAClientLeaves(t *testing.T) {
	t.Parallel()
	a := server(t, "a", "bootstrap = true")
	client := server(t, "c", "server = false", a.join())
	a.awaitCatalog("a:passing", "c:passing")
	client.leave()
	a.awaitCatalog("a:passing")
}

func TestARestartedLeaderKeepsTheSessionsOfNodesThatItHasNotHeardOf(t *testing.T) {
	t.Parallel()
	a := server(t, "a", "bootstrap = true")
	client := server(t, "c", "server = false", a.join())
	a.awaitCatalog("a:passing", "c:passing")
	session, _, err := a.client.Session().Create(&api.SessionEntry{Node: "c"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	a.stop()
	client.stop()
	a.restart()
	server(t, "d", "server = false", a.join()) // its entry shows that the leader has been through the catalog
	a.awaitCatalog("a:passing", "c:passing", "d:passing")
	if info, _, err := a.client.Session().Info(session, nil); info == nil {
		t.Errorf("the session is gone (%v)", err)
	}
}

func TestAllServersMove(t *testing.T) {
	t.Parallel()
	nodes := form(t, 3)
	nodes[0].put("kept")
	for _, n := range nodes {
		n.stop()
	}
	nodes[0].start()
	nodes[1].start(nodes[0].join())
	nodes[2].start(nodes[0].join())
	awaitVoters(t, nodes...)
	nodes[2].wantKey("kept")
}

func TestLostQuorumIsRecoveredFromPeersJSON(t *testing.T) {
	t.Parallel()
	nodes := form(t, 3)
	survivor, lost := split(t, nodes)
	survivor.put("kept")
	for _, n := range nodes {
		n.stop()
	}
	survivor.restart()
	var stale api.RaftConfiguration
	survivor.Do("", "GET", "/v1/operator/raft/configuration?stale", nil).Into(&stale)
	if len(stale.Servers) != 3 {
		t.Fatalf("with no leader, the peers are %v", stale.Servers)
	}
	survivor.stop()
	peers := fmt.Appendf(nil, `[{"id": %q, "address": %q, "non_voter": false}]`, survivor.id(), survivor.address())
	if err := os.WriteFile(filepath.Join(survivor.dir, "raft", "peers.json"), peers, 0o600); err != nil {
		t.Fatal(err)
	}
	survivor.restart()
	survivor.wantKey("kept")
	for _, n := range lost {
		n.dir = t.TempDir()
		n.restart(survivor.join())
	}
	awaitVoters(t, nodes...)
	lost[0].wantKey("kept")
}
