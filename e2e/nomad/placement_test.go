package nomad_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"muster/internal/agent/agenttest"
	"muster/internal/api/link"
	"muster/internal/cluster"
	"muster/internal/nomad/server/servertest"
)

const (
	simulatedNodes = 5000
	allocations    = 100_000
	submitters     = 16
)

// BenchmarkPlacement times from the first submission until every allocation is
// committed, on servers with Raft logs on disk. The nodes only register.
func BenchmarkPlacement(b *testing.B) {
	const spread = `spread { attribute = "${meta.rack}" }`
	for _, shape := range []struct {
		servers, jobs int
		settings      string
	}{{1, 10, ""}, {1, 1000, ""}, {1, 10_000, ""}, {1, 1000, spread}, {3, 1000, ""}} {
		b.Run(fmt.Sprintf("servers=%d/jobs=%d/spread=%t", shape.servers, shape.jobs, shape.settings != ""), func(b *testing.B) {
			var spent time.Duration
			for range b.N {
				spent += placeAll(b, simulate(b, shape.servers), shape.jobs, shape.settings)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*allocations)/spent.Seconds(), "allocations/s")
		})
	}
}

func inParallel(b testing.TB, n int, do func(i int) error) {
	var group errgroup.Group
	group.SetLimit(submitters)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
}

func simulate(b *testing.B, servers int) *api.Client {
	settings := fmt.Sprintf(`log_level = "warn", server { enabled = true, bootstrap_expect = %d, heartbeat_grace = "1h" }`, servers)
	first := agenttest.RunNomad(b, settings)
	for range servers - 1 {
		agenttest.RunNomad(b, settings, fmt.Sprintf(`server { server_join { retry_join = [%q] } }`, agenttest.Loopback(first.Ports.Gossip)))
	}
	first.AwaitLeader()
	upstream := cluster.NewUpstream(cluster.UpstreamConfig{Servers: func() []string { return []string{agenttest.Loopback(first.Ports.Cluster)} }})
	defer upstream.Close()
	inParallel(b, simulatedNodes, func(i int) error {
		n := servertest.NewNode(fmt.Sprint("node-", i), &link.Link{Upstream: upstream})
		n.Meta["rack"] = fmt.Sprint(i % 50)
		return n.Register(b)
	})
	return first.Nomad("")
}

func placeAll(b *testing.B, client *api.Client, jobs int, settings string) time.Duration {
	// Each node has room for 26, so the cluster ends up three quarters full.
	group := fmt.Sprintf("count = %d\nnetwork {\nport \"http\" {}\n}", allocations/jobs) + servertest.Task(150, 150, "")
	template := servertest.Job(b, "job", settings+"\nconstraint {\nattribute = \"${attr.kernel.name}\"\nvalue = \"linux\"\n}", group)
	began := time.Now()
	inParallel(b, jobs, func(i int) error {
		spec := *template
		spec.ID = new(fmt.Sprint("job-", i))
		_, _, err := client.Jobs().Register(&spec, nil)
		return err
	})
	for {
		pending, _, err := client.Evaluations().Count(&api.QueryOptions{Params: map[string]string{"status": "pending"}})
		if err != nil {
			b.Fatal(err)
		} else if pending.Count == 0 {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	spent := time.Since(began)
	stubs, _, err := client.Jobs().List(nil)
	placed := 0
	for _, stub := range stubs {
		placed += stub.JobSummary.Summary["web"].Starting
	}
	if err != nil || placed != allocations {
		b.Fatalf("%d allocations were placed: %v", placed, err)
	}
	return spent
}
