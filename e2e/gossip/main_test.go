// Package gossip_test runs several whole agents in one pool.
package gossip_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/serf/serf"

	"muster/internal/agent"
	"muster/internal/agent/agenttest"
	"muster/internal/config"
)

// brisk finds a failure in about two seconds, and leaves a starved agent as long to refute one.
const brisk = `gossip_lan { gossip_interval = "50ms", probe_interval = "250ms", probe_timeout = "150ms", suspicion_mult = 6 }`

const leader = `server = true, bootstrap = true`

// A node is an agent that can be stopped and started again.
type node struct {
	agenttest.API
	name, dir string
	running   *agent.Agent
	log       *agenttest.Log
}

func newNode(t *testing.T, name string) *node {
	n := &node{API: agenttest.API{T: t, Ports: agenttest.ReservePorts(t)}, name: name, dir: t.TempDir()}
	t.Cleanup(n.stop)
	return n
}

func (n *node) try(hcl ...string) (err error) {
	args := []string{"-node", n.name, "-data-dir", n.dir, "-hcl", n.Ports.HCL(), "-hcl", brisk}
	for _, fragment := range hcl {
		args = append(args, "-hcl", fragment)
	}
	n.log = agenttest.NewLog(n.T)
	n.running, err = agent.Start(config.Consul, args, n.log)
	return err
}

func (n *node) start(hcl ...string) *node {
	n.T.Helper()
	if err := n.try(hcl...); err != nil {
		n.T.Fatal(err)
	}
	return n
}

// stop ends the agent without a leave.
func (n *node) stop() {
	if n.running == nil {
		return
	}
	if err := n.running.Close(); err != nil {
		n.T.Error(err)
	}
	n.running = nil
}

func (n *node) address() string { return agenttest.Loopback(n.Ports.Gossip) }

func joining(nodes ...*node) string {
	var list strings.Builder
	for _, n := range nodes {
		fmt.Fprintf(&list, "%q, ", n.address())
	}
	return "retry_join = [" + list.String() + "]"
}

// view returns the members that n knows, by name.
func (n *node) view() map[string]api.AgentMember {
	n.T.Helper()
	var members []api.AgentMember
	n.Do("", "GET", "/v1/agent/members", nil).Into(&members)
	byName := map[string]api.AgentMember{}
	for _, m := range members {
		byName[m.Name] = m
	}
	return byName
}

func (n *node) awaitStatus(name string, status serf.MemberStatus) {
	n.T.Helper()
	agenttest.Eventually(n.T, fmt.Sprint(n.name, " to see ", name, " as ", status), func() bool { return n.view()[name].Status == int(status) })
}

func (n *node) awaitLog(text string) {
	n.T.Helper()
	agenttest.Eventually(n.T, fmt.Sprintf("%s to log %q", n.name, text), func() bool { return strings.Contains(n.log.String(), text) })
}

// awaitPool returns once each node sees each as alive, with the address and tags of its present run.
func awaitPool(nodes ...*node) {
	for _, seen := range nodes {
		want := seen.view()[seen.name]
		for _, n := range nodes {
			n.T.Helper()
			agenttest.Eventually(n.T, n.name+" to know "+seen.name, func() bool {
				got := n.view()[seen.name]
				return got.Status == int(serf.StatusAlive) && got.Port == want.Port && got.Tags["auth"] == want.Tags["auth"]
			})
		}
	}
}

// trio starts a server and two clients, each with hcl.
func trio(t *testing.T, hcl string) (alpha, bravo, charlie *node) {
	alpha = newNode(t, "alpha").start(leader, hcl)
	bravo, charlie = newNode(t, "bravo").start(joining(alpha), hcl), newNode(t, "charlie").start(joining(alpha), hcl)
	awaitPool(alpha, bravo, charlie)
	return alpha, bravo, charlie
}
