// Package membership tests how servers form, join and leave a cluster, with whole agents.
package membership

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

const quick = `performance { raft_multiplier = 2, leave_drain_time = "50ms" }
autopilot { server_stabilization_time = "100ms", last_contact_threshold = "1s" }
gossip_lan { gossip_interval = "50ms" }
retry_interval = "100ms"`

// A node is an agent that can be stopped and started again.
type node struct {
	*agenttest.Agent
	t         *testing.T
	name, dir string
	hcl       []string
	client    *api.Client // one for each run, since each keeps its connections open
}

func server(t *testing.T, name string, hcl ...string) *node {
	t.Helper()
	n := &node{t: t, name: name, dir: t.TempDir(), hcl: append([]string{"server = true"}, hcl...)}
	n.start()
	return n
}

func (n *node) args(hcl ...string) []string {
	args := []string{"-node", n.name, "-data-dir", n.dir}
	for _, fragment := range slices.Concat([]string{quick}, n.hcl, hcl) {
		args = append(args, "-hcl", fragment)
	}
	return args
}

// start runs the node on new ports.
func (n *node) start(hcl ...string) {
	n.t.Helper()
	n.Agent = agenttest.Run(n.t, n.args(hcl...)...)
	n.client = n.Client(agenttest.Root)
}

// restart runs the node on the ports that it had.
func (n *node) restart(hcl ...string) {
	n.t.Helper()
	ports := n.Ports
	n.start(append(hcl, ports.HCL())...)
	n.Ports = ports
	n.client = n.Client(agenttest.Root)
}

func (n *node) stop() {
	n.t.Helper()
	if err := n.Close(); err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) join() string {
	return fmt.Sprintf(`retry_join = [%q]`, agenttest.Loopback(n.Ports.Gossip))
}

func (n *node) address() string { return agenttest.Loopback(n.Ports.Cluster) }

func (n *node) peers() []*api.RaftServer {
	configuration, err := n.client.Operator().RaftGetConfiguration(nil)
	if err != nil {
		return nil
	}
	return configuration.Servers
}

func (n *node) awaitLog(text string) {
	n.t.Helper()
	agenttest.Eventually(n.t, n.name+" to log "+text, func() bool { return strings.Contains(n.Log.String(), text) })
}

func expect(n int) string { return fmt.Sprint("bootstrap_expect = ", n) }

// form starts a cluster of servers named s1, s2 and so on.
func form(t *testing.T, size int, hcl ...string) []*node {
	t.Helper()
	hcl = append(hcl, expect(size))
	nodes := []*node{server(t, "s1", hcl...)}
	for i := 2; i <= size; i++ {
		nodes = append(nodes, server(t, fmt.Sprint("s", i), append(slices.Clone(hcl), nodes[0].join())...))
	}
	awaitVoters(t, nodes...)
	return nodes
}

// awaitVoters waits until each node reports that the peers are those nodes, all voting.
func awaitVoters(t *testing.T, nodes ...*node) {
	t.Helper()
	var want []string
	for _, n := range nodes {
		want = append(want, n.name+" "+n.address()+" true")
	}
	slices.Sort(want)
	for _, n := range nodes {
		agenttest.Eventually(t, fmt.Sprint(n.name, " to report the peers ", want), func() bool {
			var got []string
			for _, peer := range n.peers() {
				got = append(got, fmt.Sprint(peer.Node, " ", peer.Address, " ", peer.Voter))
			}
			slices.Sort(got)
			return slices.Equal(got, want)
		})
	}
}

// split returns the leader and the others.
func split(t *testing.T, nodes []*node) (leader *node, followers []*node) {
	t.Helper()
	var i int
	agenttest.Eventually(t, "a leader", func() bool {
		i = slices.IndexFunc(nodes, func(n *node) bool {
			address, _ := n.client.Status().Leader()
			return address == n.address()
		})
		return i >= 0
	})
	return nodes[i], slices.Delete(slices.Clone(nodes), i, i+1)
}

func (n *node) put(key string) {
	n.t.Helper()
	agenttest.Eventually(n.t, "a write through "+n.name, func() bool {
		_, err := n.client.KV().Put(&api.KVPair{Key: key, Value: []byte(key)}, nil)
		return err == nil
	})
}

// wantKey fails if the node's first answer is that the key is absent.
func (n *node) wantKey(key string) {
	n.t.Helper()
	agenttest.Eventually(n.t, "a read through "+n.name, func() bool {
		pair, _, err := n.client.KV().Get(key, nil)
		if err == nil && pair == nil {
			n.t.Fatalf("%s has lost %q", n.name, key)
		}
		return err == nil
	})
}
