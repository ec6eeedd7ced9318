package doctor_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/doctor"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/lib/version"
	"muster/internal/ops/member"
)

func stop(t *testing.T, a *agenttest.Agent) {
	if err := a.Close(); err != nil {
		t.Fatal(err)
	}
}

func TestQuorum(t *testing.T) {
	t.Parallel()
	ports, dirs := make([]agenttest.Ports, 3), make([]string, 3)
	for i := range ports {
		ports[i], dirs[i] = agenttest.ReservePorts(t), t.TempDir()
	}
	start := func(i int) *agenttest.Agent {
		return agenttest.RunAs(t, config.Consul, ports[i], "-server", "-bootstrap-expect=3", fmt.Sprint("-node=s", i), "-data-dir", dirs[i],
			"-retry-join", agenttest.Loopback(ports[0].Gossip), "-hcl", ports[i].HCL(), "-hcl", agenttest.Deny,
			"-hcl", `performance { raft_multiplier = 1 }, autopilot { min_quorum = 3 }`)
	}
	s0, s1, s2 := start(0), start(1), start(2)
	client := join(t, s0, "beta", deny)
	finds(client.API, doctor.DNSToken, "beta s0 s1 s2")
	passes(client.API, doctor.Quorum)
	// Without a quorum, only a server that has caught up can check a token.
	agenttest.Eventually(t, "s0 to answer from its own state", func() bool {
		leads := strings.Contains(s0.Do(root, "GET", "/v1/status/leader", nil).Body, agenttest.Loopback(ports[0].Cluster))
		return leads || s0.Do(root, "GET", "/v1/catalog/nodes?stale", nil).Want(200).Header.Get("X-Consul-LastContact") != "0"
	})

	stop(t, s2)
	finds(client.API, doctor.Quorum, "s2", "2 of 3 voters", "0 more may fail")
	stop(t, s1)
	finds(s0.API, doctor.Quorum, "s1 s2", "quorum is lost", "peers.json")
	finds(client.API, doctor.Quorum, "s1 s2", "quorum is lost")

	start(1)
	start(2)
	passes(client.API, doctor.Quorum)
}

func TestAServerThatAwaitsOthers(t *testing.T) {
	t.Parallel()
	finds(agenttest.Run(t, "-server", "-bootstrap-expect=3", "-data-dir", t.TempDir()).API, doctor.Quorum, "", "no cluster yet", "bootstrap_expect")
}

func TestAClientWithNoServerExaminesItself(t *testing.T) {
	t.Parallel()
	client := agenttest.Run(t, "-node=beta", "-data-dir", t.TempDir())
	finds(client.API, doctor.Quorum, "", "No server answered")
	await(client.API, "the rest to be unchecked", func(r doctor.Result) bool { return len(r.Unchecked) == 1 && slices.Equal(r.Examined, []string{"beta"}) })
}

func TestAMemberOfAnotherVersionThatSendsNoReport(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t)
	tags := member.Profile{NodeID: "22222222-2222-4222-8222-222222222222", Datacenter: "dc1"}.Tags()
	tags["muster"] = "0.0.9"
	address := netip.MustParseAddrPort(agenttest.Loopback(agenttest.ReservePorts(t).Gossip))
	old := must(cluster.OpenPool(cluster.GossipConfig{NodeName: "old", Bind: address, Advertise: address, Tags: tags, Logger: hclog.NewNullLogger()}))
	defer old.Close()
	must(old.Join([]string{agenttest.Loopback(server.Ports.Gossip)}, true))

	finds(server.API, doctor.Versions, "", "0.0.9 on old; "+version.Muster+" on alpha")
	await(server.API, "old to be unchecked", func(r doctor.Result) bool { return matching(r.Unchecked, "", "old", "no recent report") >= 0 })
	if err := old.Leave(); err != nil {
		t.Fatal(err)
	}
	passes(server.API, doctor.Checks...)
}
