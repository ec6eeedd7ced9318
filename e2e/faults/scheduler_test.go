//go:build faults && linux

package faults_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/server/servertest"
)

const replicas = 12

// shop is a job whose tasks each note their start in ledger: allocation, index, release and process.
func shop(t *testing.T, ledger, release string) *api.Job {
	return servertest.Job(t, "shop", "", fmt.Sprintf(`
		count = %d
		update {
			max_parallel     = 2
			min_healthy_time = "700ms"
		}
		task "main" {
			driver = "raw_exec"
			config {
				command = "/bin/sh"
				args    = ["-c", "echo $NOMAD_ALLOC_ID $NOMAD_ALLOC_INDEX %s $$ >>%s; exec sleep 300"]
			}
			resources {
				cpu    = 10
				memory = 10
			}
		}`, replicas, release, ledger))
}

type taskStart struct {
	alloc, index, release string
	pid                   int
}

func (s taskStart) alive() bool { return syscall.Kill(s.pid, 0) == nil }

func taskStarts(ledger string) (starts []taskStart) {
	text, _ := os.ReadFile(ledger)
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		pid, _ := strconv.Atoi(words[3])
		starts = append(starts, taskStart{words[0], words[1], words[2], pid})
	}
	return starts
}

func TestADeploymentOutlivesItsLeaders(t *testing.T) {
	const settings = `server { enabled = true, bootstrap_expect = 3, raft_multiplier = 1 }`
	servers := map[string]*agenttest.Process{} // by cluster address
	var join, served string
	for range 3 {
		p := agenttest.NewNomadProcess(t, settings)
		servers[agenttest.Loopback(p.Ports.Cluster)] = p
		join += fmt.Sprintf("server { server_join { retry_join = [%q], retry_interval = \"1s\" } }\n", agenttest.Loopback(p.Ports.Gossip))
		served += agenttest.ServedBy(p.API) + "\n"
	}
	for _, p := range servers {
		p.Args = append(p.Args, "-config", agenttest.File(t, join))
		p.Start()
	}
	var client *api.Client
	for range 2 {
		p := agenttest.NewNomadProcess(t, agenttest.NomadClient, served)
		p.Start()
		client = p.Nomad("")
	}
	agenttest.Eventually(t, "three voters and two nodes", func() bool {
		raft, err := client.Operator().RaftGetConfiguration(nil)
		nodes, _, _ := client.Nodes().List(nil)
		return err == nil && len(nodes) == 2 && len(slices.DeleteFunc(raft.Servers, func(s *api.RaftServer) bool { return !s.Voter })) == 3
	})

	ledger := filepath.Join(t.TempDir(), "ledger")
	t.Cleanup(func() { // tasks outlive their agents
		_, _, _ = client.Jobs().Deregister("shop", true, nil)
		agenttest.Eventually(t, "the tasks' end", func() bool { return !slices.ContainsFunc(taskStarts(ledger), taskStart.alive) })
	})
	await := func(version uint64, reached func(*api.Deployment) bool) {
		t.Helper()
		agenttest.Eventually(t, "the deployment", func() bool {
			d, _, _ := client.Jobs().LatestDeployment("shop", nil)
			return d != nil && d.JobVersion == version && reached(d)
		})
	}
	successful := func(d *api.Deployment) bool { return d.Status == api.DeploymentStatusSuccessful }
	_, _, err := client.Jobs().Register(shop(t, ledger, "one"), nil)
	check(t, err)
	await(0, successful)

	_, _, err = client.Jobs().Register(shop(t, ledger, "two"), nil)
	check(t, err)
	for _, placed := range []int{2, 6} {
		await(1, func(d *api.Deployment) bool { return d.TaskGroups["web"].PlacedAllocs >= placed })
		var leader string
		agenttest.Eventually(t, "a leader", func() bool {
			leader, _ = client.Status().Leader()
			return servers[leader] != nil
		})
		servers[leader].Kill()
		agenttest.Eventually(t, "another leader", func() bool {
			next, _ := client.Status().Leader()
			return next != "" && next != leader
		})
		servers[leader].Start()
	}
	await(1, successful)

	// By the tasks' own record, each index ran once in each release, and only the new ones still run.
	starts, seen := taskStarts(ledger), map[string]bool{}
	allocs, _, err := client.Jobs().Allocations("shop", true, nil)
	check(t, err)
	for _, s := range starts {
		seen[s.index+" "+s.release] = true
		i := slices.IndexFunc(allocs, func(a *api.AllocationListStub) bool { return a.ID == s.alloc })
		if wanted := s.release == "two"; i < 0 || s.alive() != wanted || (allocs[i].DesiredStatus == "run") != wanted || allocs[i].ClientStatus == "lost" {
			t.Errorf("%+v: alive %t, known %t", s, s.alive(), i >= 0)
		}
	}
	if len(starts) != 2*replicas || len(seen) != 2*replicas || len(allocs) != 2*replicas {
		t.Errorf("%d starts, in %d places, for %d allocations; want %d of each", len(starts), len(seen), len(allocs), 2*replicas)
	}
	// The nodes have found the new leader for relayed requests too.
	for _, p := range servers {
		p.Do("", "GET", "/v1/client/fs/ls/"+starts[len(starts)-1].alloc+"?path=alloc", nil).Want(200, "logs")
	}
}
