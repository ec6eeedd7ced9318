package server_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// checkAccounting works out from the allocations alone what the other tables claim, and what must never happen.
func checkAccounting(t *testing.T, s *store.Snapshot) {
	t.Helper()
	loads, held, active, healthy := map[string]nodeapi.Load{}, map[string]bool{}, map[state.JobRef]int{}, map[string]int{}
	hold := func(what ...any) {
		if key := fmt.Sprintln(what...); held[key] {
			t.Fatalf("two allocations hold %s", key)
		} else {
			held[key] = true
		}
	}
	for a := range state.Allocs.Scan(s, "") {
		group := a.Spec(s).LookupTaskGroup(a.Group)
		if !a.Active() {
			continue
		}
		resources := group.Tasks[0].Resources
		loads[a.NodeID] = loads[a.NodeID].Plus(nodeapi.Load{CPU: int64(*resources.CPU), MemoryMB: int64(*resources.MemoryMB), DiskMB: 300, Allocs: 1})
		for _, port := range a.Ports {
			hold("port", a.NodeID, port.Value)
		}
		if jobspec.IsSystem(a.JobType) {
			hold("node", a.NodeID, a.Job, a.JobCreateIndex)
		} else {
			hold("place", a.Name(), a.SpecIndex, a.Canary)
		}
		if j := state.GetJob(s, a.Job); j != nil && j.CreateIndex == a.JobCreateIndex {
			active[a.Job]++
		}
		if a.Healthy() {
			healthy[a.DeploymentID]++
		}
		want(t, "an active allocation's node is up", state.Nodes.Get(s, a.NodeID).Up(), true)
	}
	for n := range state.Nodes.Scan(s, "") {
		load, has := loads[n.ID], n.NodeResources
		if load.CPU > has.Cpu.CpuShares || load.MemoryMB > has.Memory.MemoryMB {
			t.Fatalf("node %s is over-committed: %+v", n.Name, load)
		}
		want(t, "usage", state.UsageOf(s, n.ID).Load, load)
	}
	for j := range state.Jobs.Scan(s, "") {
		want(t, "active allocations of "+j.ID, j.Active, active[j.JobRef])
	}
	for d := range state.Deployments.Scan(s, "") {
		if d.Active() {
			want(t, "healthy allocations of "+d.JobID, d.TaskGroups["web"].HealthyAllocs, healthy[d.ID])
		}
	}
}

// A churn does random things to a cluster, without waiting for the scheduler in between.
type churn struct {
	*servertest.Cluster
	*rand.Rand
	t *testing.T
}

func pick[T any](c churn, from ...T) T { return from[c.IntN(len(from))] }

func (c churn) addNode(memory int64) {
	n := servertest.NewNode(fmt.Sprint("node-", len(c.Nodes)), c.Link)
	n.NodeResources.Cpu.CpuShares, n.NodeResources.Memory.MemoryMB = memory, memory
	n.NodeResources.MinDynamicPort, n.NodeResources.MaxDynamicPort = 30000, 30000+int(memory/500)
	c.Must(n.Register(c.t))
	c.Nodes[n.Name] = n
}

func (c churn) step() {
	kind := pick(c, "service", "service", "batch", "system")
	id := fmt.Sprint(kind, c.IntN(2))
	n := c.Nodes[pick(c, slices.Sorted(maps.Keys(c.Nodes))...)]
	// Many of these are refused, such as a promotion with no canaries. That is part of the test.
	switch c.IntN(14) {
	case 0, 1, 2, 3:
		group := task(pick(c, 100, 700), pick(c, 100, 900), pick(c, "one", "two")) + pick(c, "", "", block("network", `port "p" {}`), block("network", `port "p" { static = 30001 }`))
		if kind != "system" {
			group += fmt.Sprintln("count =", c.IntN(6))
		}
		if kind == "service" {
			group += update(fmt.Sprint("canary = ", c.IntN(3)), fmt.Sprint("max_parallel = ", 1+c.IntN(2)), fmt.Sprint("auto_revert = ", c.IntN(2) == 0))
		}
		_, _, err := c.API.Jobs().Register(servertest.Job(c.t, id, fmt.Sprintf("type = %q\npriority = %d", kind, pick(c, 10, 50, 90)), group), nil)
		c.Must(err)
	case 4:
		_, _, _ = c.API.Jobs().Deregister(id, c.IntN(2) == 0, nil)
	case 5:
		c.addNode(pick[int64](c, 1000, 2500))
	case 6:
		_, _, _ = c.API.Nodes().Purge(n.ID, nil)
	case 7:
		_, _ = c.API.Nodes().UpdateDrain(n.ID, pick(c, nil, &api.DrainSpec{Deadline: -1}, &api.DrainSpec{Deadline: time.Hour}), true, nil)
	case 8:
		if d := deployment(c.Cluster, id); d != nil && c.IntN(3) == 0 {
			_, _, _ = c.API.Deployments().Fail(d.ID, nil)
		} else if d != nil {
			_, _, _ = c.API.Deployments().PromoteAll(d.ID, nil)
		}
	case 9:
		c.Must(c.API.System().GarbageCollect())
	default:
		for _, a := range c.Allocs(id) {
			report := nodeapi.AllocReport{ID: a.ID, DeploymentID: a.DeploymentID, Status: pick(c, "running", "running", "running", "failed"), Healthy: new(c.IntN(6) > 0)}
			if a.Stopped || kind == "batch" && c.IntN(3) == 0 {
				report.Status = "complete"
			}
			_ = nodeapi.SendReports(c.t.Context(), c.Nodes[a.NodeName].Link, []nodeapi.AllocReport{report}) // its node may have been purged
		}
	}
}

func TestNoNodeIsEverOverCommittedAndServicesConverge(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := churn{start(t), rand.New(rand.NewPCG(seed, 0)), t}
			configure(c.Cluster, api.SchedulerConfiguration{PreemptionConfig: api.PreemptionConfig{SystemSchedulerEnabled: true, ServiceSchedulerEnabled: seed%2 == 0}})
			c.addNode(2500)
			for range 150 {
				c.step()
				checkAccounting(t, c.State())
			}
			// With room, health and a last version, each service ends with its count and nothing else.
			c.addNode(100_000)
			for _, id := range []string{"service0", "service1"} {
				c.Run(id, "priority = 100", "count = 3"+update("canary = 1", "auto_promote = true")+task(100, 100, "last"))
				c.Await("the deployment of "+id, func() bool {
					c.Report(healthy, c.Active(id)...)
					return deployment(c.Cluster, id).Status == "successful"
				})
				c.Settle()
				want(t, "releases", listed(c.Active(id), func(a *state.Alloc) string {
					return a.Spec(c.State()).TaskGroups[0].Tasks[0].Env["RELEASE"]
				}), "last last last")
			}
			for e := range state.Evals.Scan(c.State(), "") {
				want(t, "an evaluation failed", e.Status == api.EvalStatusFailed, false)
			}
			var saved bytes.Buffer
			c.Must(c.State().Encode(&saved))
			restored, err := store.Decode(&saved)
			c.Must(err)
			checkAccounting(t, restored)
		})
	}
}

func TestACanaryIsPlacedThoughTheOldVersionFitsNowhere(t *testing.T) {
	c := churn{start(t), nil, t}
	c.addNode(2500)
	c.addNode(2500)
	c.Run("web", "", fmt.Sprintln("count =", len(c.Nodes))+task(100, 100, "one")+block("network", `port "p" { static = 30001 }`)+update("canary = 1"))
	c.Settle()
	_, err := c.API.Nodes().UpdateDrain(c.Active("web")[0].NodeID, &api.DrainSpec{Deadline: -1}, false, nil)
	c.Must(err)
	c.Await("the drain", func() bool { return len(c.Active("web")) == len(c.Nodes)-1 })
	c.Run("web", "", "count = 2\n"+task(100, 100, "two")+update("canary = 1"))
	c.Settle()
	want(t, "canaries", len(deployment(c.Cluster, "web").TaskGroups["web"].PlacedCanaries), 1)
}
