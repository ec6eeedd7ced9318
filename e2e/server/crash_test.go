package server_test

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

func TestAcknowledgedWritesSurviveSIGKILL(t *testing.T) {
	// Frequent snapshots and a short log make the kill land in those too.
	p := agenttest.Spawn(t, "-server", "-bootstrap", "-data-dir", t.TempDir(), "-hcl", agenttest.Deny,
		"-hcl", `raft_snapshot_threshold = 10, raft_snapshot_interval = "50ms", raft_trailing_logs = 10`)
	var acknowledged sync.Map
	var count atomic.Int64
	for round := range 3 {
		p.AwaitLeader()
		p.Do(root, "PUT", "/v1/agent/service/register", fmt.Sprintf(`{"Name": "round-%d"}`, round)).Want(200)
		var writers sync.WaitGroup
		for range 8 {
			writers.Go(func() {
				for kv := p.Client(root).KV(); ; {
					key := fmt.Sprint("k/", count.Add(1))
					if _, err := kv.Put(&api.KVPair{Key: key, Value: []byte(key)}, nil); err != nil {
						return
					}
					acknowledged.Store(key, true)
				}
			})
		}
		agenttest.Eventually(t, "writes", func() bool { return count.Load() > int64(400*(round+1)) })
		p.Kill()
		writers.Wait()
		p.Start()

		// The very first answer must be whole, even to a stale read.
		stored := map[string]string{}
		agenttest.Eventually(t, "an answer", func() bool {
			pairs, _, err := p.Client(root).KV().List("k/", &api.QueryOptions{AllowStale: true})
			for _, pair := range pairs {
				stored[pair.Key] = string(pair.Value)
			}
			return err == nil
		})
		for key := range acknowledged.Range {
			if stored[key.(string)] != key {
				t.Fatalf("round %d lost %s", round, key)
			}
		}
	}
	p.Do(root, "GET", "/v1/agent/services", nil).Want(200, "round-0", "round-1", "round-2")
}

func TestSignalsAndLeaveEndTheProcessCleanly(t *testing.T) {
	p := agenttest.Spawn(t, "-server", "-bootstrap", "-data-dir", t.TempDir())
	for name, stop := range map[string]func(){
		"SIGINT":  func() { p.Signal(os.Interrupt) },
		"SIGTERM": func() { p.Signal(syscall.SIGTERM) },
		"leave":   func() { p.Do("", "PUT", "/v1/agent/leave", nil).Want(200) },
	} {
		p.AwaitLeader()
		p.Do("", "PUT", "/v1/kv/"+name, nil).Want(200, "true")
		stop()
		if code := p.Wait(); code != 0 {
			t.Errorf("%s: exit code %d", name, code)
		}
		p.Start()
	}
	p.AwaitLeader()
	p.Do("", "GET", "/v1/kv/?keys", nil).Want(200, `["SIGINT","SIGTERM","leave"]`)
}

func TestLeaveOnTerminateTakesAClientOutOfTheCatalog(t *testing.T) {
	server := agenttest.Start(t)
	client := agenttest.Spawn(t, "-node", "beta", "-data-dir", t.TempDir(), "-retry-join", agenttest.Loopback(server.Ports.Gossip),
		"-hcl", "leave_on_terminate = true")
	listed := func() bool { return server.Do("", "GET", "/v1/catalog/node/beta", nil).Body != "null" }
	agenttest.Eventually(t, "beta in the catalog", listed)
	client.Signal(syscall.SIGTERM)
	if code := client.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	// One that had only stopped would stay, as critical.
	agenttest.Eventually(t, "beta to be gone", func() bool { return !listed() })
}
