//go:build release

package upgrade_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/store"
)

func TestARollingUpgrade(t *testing.T) {
	t.Parallel()
	release := agenttest.Release(t)
	c := startCluster(t, 3, release, release)
	first, second, last := c.servers[0], c.servers[1], c.servers[2]
	task := c.startTask()

	t.Log("one new server, and an old leader")
	c.restart(first, thisBuild)
	wantEveryRouteCalled(t, c.exercise("old", second, first))
	c.installSnapshot(second, first)

	t.Log("two new servers, of which one leads")
	c.restart(second, thisBuild)
	wantEveryRouteCalled(t, c.exercise("new", first, second)) // not last: without it in Raft the level would rise
	c.installSnapshot(first, last)
	c.wantLevel(releaseLevel)

	t.Log("the new leader is downgraded, and leads again")
	c.restart(first, release)
	c.wantSameStates()
	r := c.round("downgraded", first)
	r.Lead()
	r.ACLs()
	r.Keys()
	c.wantSameStates()
	c.wantLevel(releaseLevel)

	t.Log("every server is upgraded")
	c.restart(first, thisBuild)
	c.restart(last, thisBuild)
	for _, s := range c.servers {
		agenttest.Eventually(t, "the level to rise on "+s.Config.Node, func() bool { return levelOf(s) == store.MaxLevel })
	}
	c.wantDataRefused(second, release)
	c.wantKeptOut(release)

	t.Log("the old client goes on")
	c.exercise("raised", last, nil)
	task.wantUndisturbed()

	t.Log("the client is upgraded")
	c.client.Run(thisBuild)
	c.client.AwaitAPIs()
	task.wantUndisturbed()
	c.wantSameStates()
}

func TestANewClientWorksWithOldServers(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, agenttest.Release(t), thisBuild)
	c.exercise("ahead", c.servers[0], nil)
}

// wantDataRefused tries to downgrade a server after the level has risen, and then starts it as it was.
func (c *cluster) wantDataRefused(s *exercise.Agent, release string) {
	s.Run(release)
	agenttest.Eventually(c.t, "the release to refuse the data directory", func() bool { return !s.Running() })
	if s.Wait() == 0 {
		c.t.Error("the release ended without an error")
	}
	awaitLog(c.t, s, fmt.Sprintf(`holds data of format version "%d"`, store.MaxLevel))
	c.restart(s, thisBuild)
}

// wantKeptOut has an empty server of the release try to join.
func (c *cluster) wantKeptOut(release string) {
	late := exercise.NewAgent(c.t, exercise.Config{Datacenter: "dc1", Node: "late", Servers: len(c.servers)})
	late.Config.Consul = c.serverSettings(late)
	late.Run(release)
	why := fmt.Sprintf("it knows feature level %d, and the cluster is at %d", releaseLevel, store.MaxLevel)
	awaitLog(c.t, late, why)
	if reply := late.Do(root, "PUT", "/v1/kv/late", "x"); reply.Status == http.StatusOK || !strings.Contains(reply.Body, why) {
		c.t.Errorf("a write through the old server got %d: %s", reply.Status, reply.Body)
	}
	agenttest.Eventually(c.t, "the leader to say why it does not add the old server", func() bool {
		for _, s := range c.servers {
			if strings.Contains(s.Log.String(), why) {
				return true
			}
		}
		return false
	})
	// The client is not asked, since it may pass the question to the late server, which has no peers.
	for _, s := range c.servers {
		var peers []string
		s.Do(root, "GET", "/v1/status/peers", nil).Into(&peers)
		if len(peers) != len(c.servers) {
			c.t.Errorf("the peers of %s are %q, want %d", s.Config.Node, peers, len(c.servers))
		}
	}

	late.Kill()
	c.forget("late")
}

// forget removes a dead server from both gossip pools, where it would fail every change of the keyring.
func (c *cluster) forget(name string) {
	agenttest.Eventually(c.t, name+" to be forgotten", func() bool {
		forgotten := true
		for _, s := range c.servers { // each answers 404 once it has no such member
			if s.Do(root, "PUT", "/v1/agent/force-leave/"+name+"?prune", nil).Status != http.StatusNotFound {
				forgotten = false
			}
		}
		return forgotten
	})
}

// A task prints its process ID when it starts, and again at each SIGUSR1.
type task struct {
	c       *cluster
	allocID string
	pid     int
}

const taskJob = `job "witness" {
  group "main" {
    task "main" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "trap 'echo $$' USR1; echo $$; for i in $(seq 600); do sleep 1 & wait; done"]
      }
    }
  }
}`

func (c *cluster) startTask() *task {
	t, jobs := c.t, c.client.Scheduler.Nomad(root).Jobs()
	job, err := jobs.ParseHCL(taskJob, false)
	if err == nil {
		_, _, err = jobs.Register(job, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	k := &task{c: c}
	agenttest.Eventually(t, "the task to start", func() bool {
		allocs, _, _ := jobs.Allocations("witness", false, nil)
		if len(allocs) == 0 {
			return false
		}
		k.allocID = allocs[0].ID
		return len(k.printed()) > 0
	})
	if k.pid, err = strconv.Atoi(k.printed()[0]); err != nil {
		t.Fatal(err)
	}
	return k
}

func (k *task) printed() []string {
	reply := k.c.client.Scheduler.Do(root, "GET", "/v1/client/fs/logs/"+k.allocID+"?task=main&type=stdout&plain=true", nil)
	if reply.Status != http.StatusOK {
		return nil
	}
	return strings.Fields(reply.Body)
}

// wantUndisturbed checks that the task is the process that it was, and that its agent can still signal it and read its output.
func (k *task) wantUndisturbed() {
	t, api := k.c.t, k.c.client.Scheduler
	t.Helper()
	var before int
	agenttest.Eventually(t, "the agent to reach the task", func() bool {
		before = len(k.printed())
		return before > 0 && api.Do(root, "PUT", "/v1/client/allocation/"+k.allocID+"/signal", `{"Signal": "SIGUSR1"}`).Status == http.StatusOK
	})
	agenttest.Eventually(t, "the task to answer a signal", func() bool { return len(k.printed()) > before })
	for _, pid := range k.printed() {
		if pid != strconv.Itoa(k.pid) {
			t.Fatalf("the task was process %d, and then %s", k.pid, pid)
		}
	}
	if err := syscall.Kill(k.pid, 0); err != nil {
		t.Fatalf("the task's process %d: %v", k.pid, err)
	}
	var allocs []nomad.AllocationListStub
	api.Do(root, "GET", "/v1/job/witness/allocations", nil).Into(&allocs)
	if len(allocs) != 1 || allocs[0].ClientStatus != nomad.AllocClientStatusRunning || allocs[0].TaskStates["main"].Restarts != 0 {
		t.Fatalf("the task's allocations are %+v, want one that runs and was never restarted", allocs)
	}
}
