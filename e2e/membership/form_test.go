package membership

import (
	"fmt"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestServersWaitForTheExpectedNumber(t *testing.T) {
	t.Parallel()
	a := server(t, "a", expect(3))
	b := server(t, "b", expect(3), a.join())
	a.awaitLog("2 of 3 servers have joined")
	c := server(t, "c", expect(2), a.join())
	a.awaitLog("has bootstrap_expect = 2")
	c.awaitLog("has bootstrap_expect = 3")
	if peers, err := a.client.Status().Peers(); err != nil || len(peers) > 0 {
		t.Fatalf("servers that disagree have the peers %v (%v)", peers, err)
	}
	c.stop()
	c.restart(expect(3))
	awaitVoters(t, a, b, c)
}

func TestMoreServersThanExpectedFormOneCluster(t *testing.T) {
	t.Parallel()
	nodes := []*node{server(t, "s0", expect(2))}
	for i := 1; i < 5; i++ {
		nodes = append(nodes, server(t, fmt.Sprint("s", i), expect(2), nodes[0].join()))
	}
	awaitVoters(t, nodes...)
	formed := 0
	for _, n := range nodes {
		formed += strings.Count(n.Log.String(), "forming a cluster")
	}
	if formed != 1 {
		t.Errorf("%d clusters were formed", formed)
	}
}

func TestExpectingServersJoinABootstrappedOne(t *testing.T) {
	t.Parallel()
	a := server(t, "a", "bootstrap = true")
	a.put("first")
	b, c := server(t, "b", expect(2), a.join()), server(t, "c", expect(2), a.join())
	awaitVoters(t, a, b, c)
	c.wantKey("first")
}

func TestASecondBootstrappedServerIsKeptOut(t *testing.T) {
	t.Parallel()
	a := server(t, "a", "bootstrap = true")
	b := server(t, "b", "bootstrap = true", a.join())
	for _, n := range []*node{a, b} {
		n.awaitLog("it has a cluster of its own")
		awaitVoters(t, n)
	}
}

func TestAnEmptyServerReplacesTheOneAtItsAddress(t *testing.T) {
	t.Parallel()
	nodes := form(t, 3)
	leader, followers := split(t, nodes)
	leader.put("kept")
	wiped := followers[0]
	wiped.stop()
	old := wiped.id()
	wiped.dir = t.TempDir()
	wiped.restart(leader.join())
	agenttest.Eventually(t, "the old ID to go", func() bool {
		reply := leader.Do("", "GET", "/v1/operator/raft/configuration", nil)
		return reply.Status == 200 && !strings.Contains(reply.Body, old)
	})
	awaitVoters(t, nodes...)
	wiped.wantKey("kept")
}

func TestALoneServerMoves(t *testing.T) {
	t.Parallel()
	a := server(t, "a", "bootstrap = true")
	a.put("kept")
	a.stop()
	a.start()
	awaitVoters(t, a)
	a.wantKey("kept")
}
