package gossip_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/serf"

	"muster/internal/agent/agenttest"
	"muster/internal/cluster"
)

func TestRestartedAgentIsAccepted(t *testing.T) {
	t.Parallel()
	alpha, bravo, charlie := trio(t, "")

	bravo.stop()
	bravo.start() // it has only its snapshot to go by
	awaitPool(alpha, bravo, charlie)

	bravo.stop()
	bravo = newNode(t, "bravo").start(joining(alpha)) // a new address and a new ID
	awaitPool(alpha, bravo, charlie)

	bravo.stop()
	bravo.dir = t.TempDir() // the same address and a new ID
	bravo.start(joining(charlie))
	awaitPool(alpha, bravo, charlie)
}

func TestRenamedAgentReplacesItsOldName(t *testing.T) {
	t.Parallel()
	alpha := newNode(t, "alpha").start(leader)
	n := newNode(t, "zulu").start(joining(alpha))
	awaitPool(alpha, n)
	n.stop()
	n.name = "bravo"
	awaitPool(alpha, n.start())
	agenttest.Eventually(t, "the catalog to hold the new name alone", func() bool {
		nodes := alpha.Do("", "GET", "/v1/catalog/nodes", nil).Body
		return strings.Contains(nodes, "bravo") && !strings.Contains(nodes, "zulu")
	})
	if _, listed := alpha.view()["zulu"]; listed {
		t.Error("the old name is still a member")
	}
}

func TestFailedMemberIsDroppedAfterReconnectTimeout(t *testing.T) {
	t.Parallel()
	open := func(name string) *cluster.Pool {
		address := netip.MustParseAddrPort(agenttest.Loopback(agenttest.ReservePorts(t).Gossip))
		pool, err := cluster.OpenPool(cluster.GossipConfig{
			NodeName: name, Bind: address, Advertise: address, Tags: map[string]string{"muster": "1", "id": name}, Logger: hclog.NewNullLogger(),
			ReconnectTimeout: time.Second, // shorter than a configuration may give
			Tuning:           cluster.GossipTuning{ProbeInterval: 200 * time.Millisecond, ProbeTimeout: 100 * time.Millisecond},
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = pool.Close() })
		return pool
	}
	alpha, bravo := open("alpha"), open("bravo")
	if _, err := alpha.Join([]string{bravo.Memberlist().LocalNode().Address()}, true); err != nil || len(alpha.Members()) != 2 {
		t.Fatalf("join: %v, with members %v", err, alpha.Members())
	}
	_ = bravo.Close()
	agenttest.Eventually(t, "bravo to be dropped", func() bool { return len(alpha.Members()) == 1 })
}

func TestRememberedMemberIsSoughtUntilItIsBack(t *testing.T) {
	t.Parallel()
	alpha := newNode(t, "alpha").start(leader)
	bravo := newNode(t, "bravo").start(joining(alpha))
	awaitPool(alpha, bravo)
	bravo.stop()
	alpha.awaitStatus("bravo", serf.StatusFailed) // so alpha will not remember it
	alpha.stop()
	bravo.start().awaitLog("will retry")
	awaitPool(alpha.start(leader), bravo)
}

func TestLeaveIsForGoodUnlessRejoinIsSet(t *testing.T) {
	t.Parallel()
	const rejoin = "rejoin_after_leave = true"
	alpha := newNode(t, "alpha").start(leader)
	bravo, charlie := newNode(t, "bravo").start(joining(alpha)), newNode(t, "charlie").start(joining(alpha), rejoin)
	awaitPool(alpha, bravo, charlie)
	for _, n := range []*node{bravo, charlie} {
		if err := n.running.Leave(); err != nil {
			t.Fatal(err)
		}
		n.stop()
		alpha.awaitStatus(n.name, serf.StatusLeft)
	}
	bravo.start()
	awaitPool(alpha, charlie.start(rejoin))
	if log := bravo.log.String(); strings.Contains(log, "re-join") || strings.Contains(log, "joined the cluster") {
		t.Error("bravo came back after it had left")
	}
}

func TestStrangersAreRefusedOnBothSides(t *testing.T) {
	t.Parallel()
	alpha := newNode(t, "alpha").start(leader)
	for _, c := range []struct{ name, hcl, reason string }{
		{"bravo", `datacenter = "dc2"`, "is in datacenter"},
		{"alpha", "", "the same node name"},
		{"ALPHA", "", "the same node name"},
		{"bravo", fmt.Sprintf("node_id = %q", alpha.view()["alpha"].Tags["id"]), "the same node ID"},
	} {
		stranger := newNode(t, c.name).start(c.hcl)
		stranger.Do("", "PUT", "/v1/agent/join/"+alpha.address(), nil).Want(http.StatusInternalServerError, c.reason)
		alpha.Do("", "PUT", "/v1/agent/join/"+stranger.address(), nil).Want(http.StatusInternalServerError, c.reason)
		alpha.awaitLog(c.reason)
		if len(alpha.view()) != 1 || len(stranger.view()) != 1 {
			t.Fatalf("%s with %s got in", c.name, c.hcl)
		}
		stranger.stop()
	}

	c := serf.DefaultConfig()
	c.NodeName, c.Tags = "consul", map[string]string{"dc": "dc1", "role": "node", "id": "1"}
	c.Logger = hclog.NewNullLogger().StandardLogger(nil)
	c.MemberlistConfig.Logger, c.MemberlistConfig.BindAddr, c.MemberlistConfig.BindPort = c.Logger, "127.0.0.1", alpha.Ports.Spare
	consul, err := serf.Create(c)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = consul.Shutdown() }()
	_, _ = consul.Join([]string{alpha.address()}, true) // it has no guard of its own, so it gossips on
	alpha.awaitLog("is not a Muster agent")
	if len(alpha.view()) != 1 {
		t.Error("an agent without the muster tag got in")
	}
}

func TestAllowedCIDRs(t *testing.T) {
	t.Parallel()
	if err := newNode(t, "alpha").try(`serf_lan_allowed_cidrs = ["127.0.0.2/32"]`); err == nil || !strings.Contains(err.Error(), "own address") {
		t.Errorf("an agent outside its own list: %v", err)
	}
	alpha := newNode(t, "alpha").start(leader, `serf_lan_allowed_cidrs = ["127.0.0.1/32"]`)
	awaitPool(alpha, newNode(t, "bravo").start(joining(alpha)))
	newNode(t, "charlie").start(joining(alpha), `advertise_addr = "127.0.0.2"`)
	alpha.awaitLog("outside serf_lan_allowed_cidrs")
	if _, in := alpha.view()["charlie"]; in {
		t.Error("charlie got in")
	}
}

func TestServerGoesOnUntilEveryAddressHasAnswered(t *testing.T) {
	t.Parallel()
	const server = "server = true, bootstrap_expect = 3"
	alpha, bravo, charlie := newNode(t, "alpha"), newNode(t, "bravo"), newNode(t, "charlie")
	alpha.start(server, joining(alpha, bravo, charlie)).awaitLog("will retry")
	awaitPool(alpha, bravo.start(server))
	awaitPool(alpha, bravo, charlie.start(server, joining(charlie)))
}

func TestClientSeeksAgainWhenItHasNoServer(t *testing.T) {
	t.Parallel()
	alpha, bravo := newNode(t, "alpha").start(leader), newNode(t, "bravo")
	client := newNode(t, "client").start(joining(alpha, bravo), `retry_interval = "200ms", retry_max = 1`)
	awaitPool(alpha, client)
	alpha.stop()
	client.awaitStatus("alpha", serf.StatusFailed)
	awaitPool(bravo.start(leader), client)
}

func TestRetryMaxEndsTheAgent(t *testing.T) {
	t.Parallel()
	n := newNode(t, "alpha")
	n.start(fmt.Sprintf(`retry_join = [%q, %q], retry_interval = "50ms", retry_max = 3`, n.address(), agenttest.Loopback(n.Ports.Spare)))
	<-n.running.Done()
	if err := n.running.Close(); err == nil || !strings.Contains(err.Error(), "gave up after 3 attempts") {
		t.Errorf("it ended with %v", err)
	}
	n.running = nil
}

func TestJoinByNameAndByProgram(t *testing.T) {
	t.Parallel()
	alpha := newNode(t, "alpha").start(leader)
	awaitPool(alpha,
		newNode(t, "bravo").start(fmt.Sprintf(`retry_join = ["localhost:%d"]`, alpha.Ports.Gossip)),
		newNode(t, "charlie").start(fmt.Sprintf(`retry_join = ["exec=echo %s"]`, alpha.address())))
}
