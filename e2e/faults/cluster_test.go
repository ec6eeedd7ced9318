//go:build faults && linux

// Package faults_test breaks a cluster of real processes while clients use it.
// It needs root, unshare, ip, nft, strace, taskset and /dev/net/tun, and runs in
// network and mount namespaces of its own.
package faults_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

const (
	root       = agenttest.Root
	firstGroup = 60000 // each process runs in a group of its own, by which the firewall knows its packets
)

func TestMain(m *testing.M) { agenttest.MainIsolated(m, "") }

// A node is an agent process with a small disk of its own.
type node struct {
	*agenttest.Process
	name, disk string
	group      uint32
}

type cluster struct {
	t       testing.TB
	servers []*node
	client  *node
}

func (c *cluster) all() []*node { return append(slices.Clone(c.servers), c.client) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs that many servers and one client agent from program, with Raft's shortest timeouts and further configuration.
func start(t testing.TB, program string, servers int, hcl string) *cluster {
	return startAt(t, "127.0.0.1", program, servers, "performance { raft_multiplier = 1 }\n"+hcl)
}

// startAt is start with Raft's default timeouts, for agents that reach each other at host.
func startAt(t testing.TB, host, program string, servers int, hcl string) *cluster {
	var nodes []*node
	for i := range servers + 1 {
		n := &node{name: fmt.Sprint("server-", i), disk: t.TempDir(), group: uint32(firstGroup + i)}
		role := []string{"-server", "-bootstrap-expect", fmt.Sprint(servers)}
		if i == servers {
			n.name, role = "client", nil
		}
		check(t, syscall.Mount("tmpfs", n.disk, "tmpfs", 0, "size=128m"))
		t.Cleanup(func() { _ = syscall.Unmount(n.disk, syscall.MNT_DETACH) })
		n.Process = agenttest.NewProcess(t, append(role, "-node", n.name, "-data-dir", filepath.Join(n.disk, "data"), "-hcl", agenttest.Deny,
			"-hcl", `autopilot { server_stabilization_time = "1s" }, retry_interval = "1s"`, "-hcl", hcl)...)
		n.Adjust = func(cmd *exec.Cmd) {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Gid: n.group}, Pdeathsig: syscall.SIGKILL}
			if program != "" {
				cmd.Path, cmd.Args = program, append([]string{program, "agent"}, cmd.Args[1:]...)
			}
		}
		nodes = append(nodes, n)
	}
	for _, n := range nodes {
		for _, server := range nodes[:servers] {
			n.Args = append(n.Args, "-retry-join", fmt.Sprint(host, ":", server.Ports.Gossip))
		}
		n.Start()
	}
	c := &cluster{t, nodes[:servers], nodes[servers]}
	c.whole()
	return c
}

// whole waits until every server votes, and every agent can write. It returns the leader.
func (c *cluster) whole() (leader *node) {
	c.t.Helper()
	agenttest.Eventually(c.t, "a whole cluster", func() bool {
		for _, n := range c.all() {
			if log := n.Log.String(); !n.Running() {
				c.t.Fatalf("%s has exited. Its log ends:\n%s", n.name, log[max(len(log)-3000, 0):])
			}
			if _, err := n.Client(root).KV().Put(&api.KVPair{Key: "probe"}, nil); err != nil {
				return false
			}
		}
		raft, err := c.client.Client(root).Operator().RaftGetConfiguration(nil)
		if err != nil || len(raft.Servers) != len(c.servers) {
			return false
		}
		leader = nil
		for _, n := range c.servers {
			id, _ := os.ReadFile(filepath.Join(n.disk, "data", "node-id"))
			at := slices.IndexFunc(raft.Servers, func(s *api.RaftServer) bool { return s.ID == string(id) && s.Voter })
			if at < 0 {
				return false
			} else if raft.Servers[at].Leader {
				leader = n
			}
		}
		return leader != nil && c.allAliveTo(leader)
	})
	return leader
}

// allAliveTo reports whether the leader's gossip has every server as alive. Autopilot may yet remove one that it has as failed.
func (c *cluster) allAliveTo(leader *node) bool {
	members, _ := leader.Client(root).Agent().Members(false) // none if it fails
	const alive = 1
	for _, n := range c.servers {
		if !slices.ContainsFunc(members, func(m *api.AgentMember) bool { return m.Name == n.name && m.Status == alive }) {
			return false
		}
	}
	return true
}

// term returns the Raft term of a server.
func (n *node) term() string {
	n.T.Helper()
	var self struct {
		Stats struct{ Raft struct{ Term string } }
	}
	n.Do(root, "GET", "/v1/agent/self", nil).Into(&self)
	if self.Stats.Raft.Term == "" {
		n.T.Fatalf("%s reports no term", n.name)
	}
	return self.Stats.Raft.Term
}

func (c *cluster) firewall(rules string) {
	c.t.Helper()
	cmd := exec.Command("nft", "-f", "-")
	cmd.Stdin = strings.NewReader("flush ruleset\ntable ip faults { chain out { type filter hook output priority 0;\n" + rules + "\n}\n}\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		c.t.Fatalf("nft: %v: %s", err, out)
	}
}

// isolate drops all traffic between n and the other agents. Clients still reach it.
func (c *cluster) isolate(n *node) { c.isolateBy(n, "drop") }

// isolateBy is isolate with another verdict of the firewall.
func (c *cluster) isolateBy(n *node, verdict string) {
	var rules string
	for _, other := range c.all() {
		if other != n {
			const rule = "meta skgid %d meta l4proto { tcp, udp } th dport { %d, %d } %s\n"
			rules += fmt.Sprintf(rule, n.group, other.Ports.Gossip, other.Ports.Cluster, verdict)
			rules += fmt.Sprintf(rule, other.group, n.Ports.Gossip, n.Ports.Cluster, verdict)
		}
	}
	c.firewall(rules)
}

// fill uses up n's disk, and returns what frees it.
func (c *cluster) fill(n *node) (free func()) {
	path := filepath.Join(n.disk, "filler")
	if err := os.WriteFile(path, make([]byte, 129<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		c.t.Fatalf("filling the disk: %v", err)
	}
	return func() { check(c.t, os.Remove(path)) }
}
