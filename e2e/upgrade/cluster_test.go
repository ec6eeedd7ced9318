//go:build release

// Package upgrade_test runs the last release and this build together, as real processes on loopback.
// It needs a git clone that has agenttest.ReleaseCommit.
package upgrade_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/store"
)

func TestMain(m *testing.M) { agenttest.Main(m) }

const (
	root = agenttest.Root
	// thisBuild is a Process.Binary.
	thisBuild = ""
	// releaseLevel is the highest feature level that the last release knows.
	releaseLevel = store.Level1
)

// Raft keeps so few entries that a server which misses some hundred needs a snapshot.
const (
	keptEntries = 100
	shortLog    = `raft_snapshot_threshold = 100, raft_trailing_logs = 100, raft_snapshot_interval = "250ms"`
)

// A cluster is the datacenter dc1: servers, and a client agent that runs tasks.
type cluster struct {
	t       *testing.T
	servers []*exercise.Agent
	client  *exercise.Agent
}

// startCluster starts n servers as one binary, and the client as another.
func startCluster(t *testing.T, n int, servers, client string) *cluster {
	c := &cluster{t: t}
	for i := range n {
		c.servers = append(c.servers, exercise.NewAgent(t, exercise.Config{Datacenter: "dc1", Node: fmt.Sprint("server-", i), Servers: n}))
	}
	for _, s := range c.servers {
		s.Config.Consul = c.serverSettings(s)
		s.Run(servers)
	}
	c.client = exercise.NewAgent(t, exercise.Config{Datacenter: "dc1", Node: "client", RunsTasks: true, Consul: c.joinSettings()})
	c.client.Run(client)
	t.Cleanup(c.stopTasks)
	c.client.AwaitAPIs()
	for _, s := range c.servers {
		c.round("setup", s).AwaitVoter(s)
	}
	return c
}

func (c *cluster) joinSettings() string {
	var addresses []string
	for _, s := range c.servers {
		addresses = append(addresses, fmt.Sprintf("%q", agenttest.Loopback(s.Ports.Gossip)))
	}
	return fmt.Sprintf(`retry_join = [%s], retry_interval = "200ms"`, strings.Join(addresses, ", "))
}

func (c *cluster) serverSettings(s *exercise.Agent) string {
	const autopilot = `autopilot { cleanup_dead_servers = false, last_contact_threshold = "5s", server_stabilization_time = "100ms" }`
	return strings.Join([]string{exercise.Primary, s.Ports.WAN("dc1"), c.joinSettings(), shortLog, autopilot}, "\n")
}

// stopTasks ends the client's tasks, which would outlive it.
func (c *cluster) stopTasks() {
	for _, a := range append([]*exercise.Agent{c.client}, c.servers...) {
		if !a.Running() {
			a.Run(thisBuild)
		}
	}
	c.client.Scheduler.StopJobs(root)
}

func (c *cluster) round(name string, leader *exercise.Agent) *exercise.Round {
	return exercise.NewRound(c.t, name, uuid.NewString(), leader, c.client)
}

// restart starts a server again as binary, and returns once it has its vote.
func (c *cluster) restart(s *exercise.Agent, binary string) {
	s.Run(binary)
	c.round("restart", s).AwaitVoter(s)
}

// exercise writes in every way under leader, and compares the servers' states before rows are removed and around each restore.
// follower, unless nil, is taken out of Raft for a moment.
func (c *cluster) exercise(name string, leader, follower *exercise.Agent) *exercise.Round {
	began := time.Now()
	r := c.round(name, leader)
	if len(c.servers) > 1 {
		r.Lead()
		r.BeforeRemoval = c.wantSameStates
	}
	r.All()
	r.BeforeRemoval = nil
	c.wantLeader(leader)
	c.wantSameStates()
	r.Restore()
	c.wantSameStates()
	r.Expire()
	c.wantSameStates()
	if follower != nil {
		r.Peers(follower)
		c.wantSameStates()
	}
	c.t.Logf("the round %q took %s", name, time.Since(began).Round(time.Second))
	return r
}

func (c *cluster) wantLeader(s *exercise.Agent) {
	c.t.Helper()
	s.Do(root, "GET", "/v1/status/leader", nil).Want(http.StatusOK, agenttest.Loopback(s.Ports.Cluster))
}

// wantLevel checks the level of each server's own state.
func (c *cluster) wantLevel(want store.Level) {
	c.t.Helper()
	for _, s := range c.servers {
		if level := levelOf(s); level != want {
			c.t.Fatalf("%s is at feature level %d, want %d", s.Config.Node, level, want)
		}
	}
}

func levelOf(s *exercise.Agent) store.Level {
	return store.Level(exercise.StateOf(s.API).Header.Format)
}

// installSnapshot stops follower for so long that only a snapshot from leader, who leads, can bring it back.
func (c *cluster) installSnapshot(leader, follower *exercise.Agent) {
	const compacted, installed = "compacting logs", "Installed remote snapshot"
	write := func(i int) {
		leader.Do(root, "PUT", fmt.Sprint("/v1/kv/missed/", i%10), fmt.Sprint(i)).Want(http.StatusOK)
	}
	follower.Stop()
	for i := range 2 * keptEntries {
		write(i)
	}
	compactions, installs := strings.Count(leader.Log.String(), compacted), strings.Count(follower.Log.String(), installed)
	agenttest.Eventually(c.t, "the leader to shorten its log", func() bool {
		write(0)
		return strings.Count(leader.Log.String(), compacted) > compactions
	})
	c.restart(follower, follower.Binary)
	agenttest.Eventually(c.t, "the follower to install a snapshot", func() bool {
		return strings.Count(follower.Log.String(), installed) > installs
	})
	c.wantLeader(leader)
	c.wantSameStates()
}

func awaitLog(t *testing.T, a *exercise.Agent, fragment string) {
	t.Helper()
	agenttest.Eventually(t, fmt.Sprintf("%q in the log of %s", fragment, a.Config.Node), func() bool {
		return strings.Contains(a.Log.String(), fragment)
	})
}
