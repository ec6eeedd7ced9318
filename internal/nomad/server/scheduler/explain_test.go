package scheduler

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
	"muster/internal/store"
)

// explain returns the report on the job "shop" for a caller that lacks the needs for which hidden is true.
func (f *fixture) explain(hidden func(acl.Need) bool) *why.Report {
	s := f.store.Snapshot()
	report := why.NewReport("job", "shop")
	Explain(s, state.GetJob(s, shop), report, func(part string, needs ...acl.Need) bool {
		for _, need := range needs {
			if !slices.Contains(ExplainPermissions, need.Permission) {
				f.t.Errorf("%s is not declared", need)
			}
			if hidden != nil && hidden(need) {
				report.Skip(why.Gap{Part: part, Permission: string(need.Permission)})
				return false
			}
		}
		return true
	})
	return report
}

func causesOf(report *why.Report) string {
	var causes []string
	for _, finding := range report.Findings {
		causes = append(causes, string(finding.Cause))
	}
	return list(causes...)
}

func lacksNodeRead(need acl.Need) bool { return need.Permission == acl.NomadNodeRead }

func onPort(port int) string {
	return block("network", block(`port "http"`, fmt.Sprint("static = ", port)))
}

func attribute(key, value string) func(*api.Node) {
	return func(n *api.Node) { n.Attributes[key] = value }
}

func unhealthyDriver(n *api.Node) {
	n.Drivers["raw_exec"] = &api.DriverInfo{Detected: true, HealthDescription: "its supervisor is away"}
}

func down(n *api.Node) { n.Status = api.NodeStatusDown }

const systemJob = `type = "system"`

func TestExplain(t *testing.T) {
	const name = "node-a" // which a caller without node read must not see
	one := func(edits ...func(*api.Node)) []state.Node { return nodes(node(name, edits...)) }
	other := func(group string) func(*fixture) { return func(f *fixture) { f.run("other", "", group) } }
	inTask := func(text string) string { return strings.Replace(small, "config {", text+"config {", 1) }
	for _, c := range []struct {
		name          string
		nodes         []state.Node
		before        func(*fixture)
		header, group string
		causes, says  string
		blind         string // the causes without node read, if they differ; "-" for none
	}{
		{name: "all is placed", nodes: one(), group: small},
		{name: "no nodes", group: small, causes: "no-nodes", blind: "node-pool"},
		{name: "down", nodes: one(down), group: small, causes: "nodes-down", says: name, blind: "node-pool"},
		{name: "ineligible", nodes: one(ineligible), group: small, causes: "nodes-ineligible", says: "eligibility -enable node-a", blind: "node-pool"},
		{
			name: "draining", nodes: one(ineligible, func(n *api.Node) { n.DrainStrategy = new(api.DrainStrategy) }), group: small,
			causes: "nodes-draining", says: "drain -disable node-a", blind: "node-pool",
		},
		{name: "a closed node that would not do", nodes: append(one(), node("b", down)), group: task("one", 100, 2000), causes: "memory"},
		{
			name: "a closed node that would do", nodes: append(one(unhealthyDriver), node("b", down)), group: small,
			causes: "driver,nodes-down", says: "unhealthy: its supervisor is away", blind: "driver",
		},
		{name: "datacenter", nodes: one(), header: `datacenters = ["dc2"]`, group: small, causes: "datacenter", says: `"dc1" (1 node)`},
		{name: "pool", nodes: one(func(n *api.Node) { n.NodePool = "gpu" }), group: small, causes: "node-pool", says: `"gpu" (1 node)`},
		{
			name: "constraint", nodes: append(one(meta("rack", "r1")), node("b")), group: constraint("${meta.rack}", "=", "r2") + small,
			causes: "constraint", says: `"r1" (1 node), not set (1 node)`,
		},
		{
			name: "constraints that no one node meets", nodes: append(one(meta("rack", "r1")), node("b")), group: constraint("${meta.rack}", "=", "r1") + on("b") + small,
			causes: "constraint", says: "Of 2 nodes, the constraint ${meta.rack} = r1 leaves 1",
		},
		{name: "a constraint that is met", nodes: append(one(), node("b", meta("rack", "r1"))), group: constraint("${meta.rack}", "=", "r1") + task("one", 100, 2000), causes: "memory"},
		{
			name: "all at once", nodes: one(unhealthyDriver), header: `datacenters = ["dc2"]`, group: on("b") + task("one", 2000, 2000),
			causes: "constraint,cpu,datacenter,driver,memory", blind: "datacenter",
		},
		{name: "missing driver", nodes: one(func(n *api.Node) { n.Drivers = nil }), group: small, causes: "driver", says: "not detected"},
		{name: "memory, never", nodes: one(), group: task("one", 100, 2048), causes: "memory", says: "needs 2048 MB of memory, and can never fit"},
		{name: "memory, not now", nodes: one(), before: other(task("one", 100, 700)), group: task("one", 100, 500), causes: "memory", says: "free is 300 MB of memory"},
		{name: "cpu", nodes: one(), group: count(3) + task("one", 400, 100), causes: "cpu", says: "free is 200 MHz of cpu"},
		{name: "cores", nodes: one(func(n *api.Node) { n.NodeResources.Cpu.TotalCpuCores = 4 }), group: pinned("main", 2), causes: "cores", says: "needs 2 cores"},
		{name: "disk", nodes: one(), group: block("ephemeral_disk", "size = 20000") + small, causes: "disk", says: "in all is 10000 MB of disk"},
		{name: "max allocations", nodes: one(func(n *api.Node) { n.NodeMaxAllocs = 1 }), group: count(2) + small, causes: "max-allocations", says: "node_max_allocs"},
		{name: "port held", nodes: append(one(), node("b", down, unhealthyDriver)), before: other(onPort(80) + small), group: onPort(80) + small, causes: "static-port", says: `job "other"`},
		{
			name: "port reserved", nodes: one(func(n *api.Node) { n.ReservedResources.Networks.ReservedHostPorts = "22-90" }), group: onPort(80) + small,
			causes: "static-port", says: "reserved_ports",
		},
		{
			name: "dynamic ports", nodes: one(func(n *api.Node) { n.NodeResources.MaxDynamicPort = 20000 }), group: block("network", `port "a" {}`, `port "b" {}`) + small,
			causes: "dynamic-ports", says: "20000-20000",
		},
		{name: "host network", nodes: one(), group: block("network", `port "a" { host_network = "wan" }`) + small, causes: "host-network", says: `"wan"`},
		{
			name: "network mode", nodes: one(attribute(nodeapi.NetworkFaultPrefix+"bridge", "no CNI plugins")), group: block("network", `mode = "bridge"`) + small,
			causes: "network-mode", says: "no CNI plugins",
		},
		{name: "host volume", nodes: one(), group: block(`volume "v"`, `type = "host"`, `source = "data"`) + small, causes: "host-volume", says: `missing host volume "data"`},
		{name: "CSI volume", nodes: one(), group: csiVolume("db", api.CSIVolumeAccessModeSingleNodeWriter, false) + small, causes: "csi-volume", says: "missing CSI Volume db"},
		{name: "no device", nodes: one(), group: using("main", device("gpu")), causes: "device", says: "it has no devices"},
		{name: "unhealthy device", nodes: one(withGPUs("T4", 1, "t1!")), group: using("main", device("gpu")), causes: "device", says: "1 of nvidia/gpu/T4 (0 healthy)"},
		{name: "Vault", nodes: one(), group: inTask(block("vault")), causes: "no-vault"},
		{name: "distinct_hosts", nodes: one(), group: count(2) + block("constraint", "distinct_hosts = true") + small, causes: "distinct", says: "1 allocation of the job"},
		{
			name: "distinct_property", nodes: one(meta("rack", "r1")), group: count(2) + block("constraint", `distinct_property = "${meta.rack}"`) + small,
			causes: "distinct", says: `"r1" has 1 allocation`,
		},
		{
			name: "old agent", nodes: one(attribute(nodeapi.LevelAttribute, "1"), withGPUs("T4", 1, "t1")), group: using("main", device("gpu")),
			causes: "old-agent", says: "feature level 2",
		},
		{name: "full disk", nodes: one(attribute(nodeapi.FaultAttribute, "no space is left")), group: small, causes: "full-disk", says: "no space is left"},
		{name: "system job, no node", nodes: one(), header: systemJob, group: on("b") + small, causes: "constraint"},
		{name: "system job, one node full", nodes: append(one(), node("b")), before: other(on("b") + task("one", 100, 950)), header: systemJob, group: small, causes: "memory", says: "on b"},
		{name: "system job, one driver away", nodes: append(one(unhealthyDriver), node("b")), header: systemJob, group: small, causes: "driver", blind: "-"},
		{name: "system job, a node not meant", nodes: append(one(func(n *api.Node) { n.Drivers = nil }), node("b")), header: systemJob, group: small},
		{
			name: "system job, its own port", nodes: one(), before: func(f *fixture) { f.run("shop", systemJob, onPort(80)+small) },
			header: systemJob, group: onPort(80) + task("two", 100, 2000), causes: "memory",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t)
			for _, n := range c.nodes {
				apply(f, putNode, n)
			}
			if c.before != nil {
				c.before(f)
			}
			f.run("shop", c.header, c.group)
			report := f.explain(nil)
			if text := fmt.Sprint(report.Findings); causesOf(report) != c.causes || !strings.Contains(text, c.says) || len(report.NotChecked)+len(report.Notes) > 0 {
				t.Errorf("want %s with %q, got %+v", c.causes, c.says, report)
			}
			if slices.ContainsFunc(report.Findings, func(f why.Finding) bool { return f.Fix == "" || len(f.Evidence) == 0 }) {
				t.Errorf("a finding lacks its evidence or fix: %+v", report)
			}
			want := c.causes
			if c.blind != "" {
				want = strings.TrimPrefix(c.blind, "-")
			}
			blind := f.explain(lacksNodeRead)
			namesNode := strings.Contains(fmt.Sprint(blind.Findings), name) && c.name != "port held" // a readable allocation names its node
			if causesOf(blind) != want || namesNode || (len(blind.NotChecked) > 0) != (c.causes != "") {
				t.Errorf("without node read, want %s, got %+v", want, blind)
			}
		})
	}
}

func TestExplainHidesAPortsHolderInAnotherNamespace(t *testing.T) {
	f := newFixture(t)
	apply(f, putNode, node("a"))
	holder := f.run("payroll", "", onPort(80)+small)[0]
	f.run("shop", "", onPort(80)+small)
	report := f.explain(func(need acl.Need) bool { return need.Permission == acl.ReadJob && need.Stored })
	text := fmt.Sprint(report)
	if causesOf(report) != "static-port" || len(report.NotChecked) != 1 || strings.Contains(text, "payroll") || strings.Contains(text, holder.ID[:8]) {
		t.Error(text)
	}
}

func TestExplainAPausedScheduler(t *testing.T) {
	f := newFixture(t)
	apply(f, putNode, node("a"))
	f.submit("shop", "", small)
	if report := f.explain(nil); causesOf(report) != "" || len(report.Notes) != 1 {
		t.Errorf("before the pause: %+v", report)
	}
	f.configure(func(c *api.SchedulerConfiguration) { c.PauseEvalBroker = true })
	if report := f.explain(nil); causesOf(report) != "scheduler-paused" {
		t.Errorf("%+v", report)
	}
	if report := f.explain(func(need acl.Need) bool { return need.Permission == acl.NomadOperatorRead }); causesOf(report) != "" || len(report.NotChecked) != 1 {
		t.Errorf("without operator read: %+v", report)
	}
}

// A fullNode is a node with 20 allocations of one job, which take all its memory.
type fullNode struct {
	Number int
	Job    state.JobRef
}

var putFullNode = store.NewCommand("test-put-full-node", func(tx *store.Tx, c fullNode) (struct{}, error) {
	n := node(fmt.Sprint("node-", c.Number))
	state.SaveNode(tx, n, "", "")
	j := state.GetJob(tx.Snapshot, c.Job)
	for i := range 20 {
		index := c.Number*20 + i
		state.SaveAlloc(tx, state.Alloc{
			ID: fmt.Sprint("alloc-", index), Job: c.Job, JobType: j.Type, Group: "web", Index: index, JobCreateIndex: j.CreateIndex, SpecIndex: j.SpecIndex,
			NodeID: n.ID, Load: nodeapi.Load{CPU: 10, MemoryMB: 50, Allocs: 1}, Status: api.AllocClientStatusRunning,
		})
	}
	return struct{}{}, nil
})

// BenchmarkExplain explains a job that finds no room among 100,000 allocations on 5,000 nodes.
func BenchmarkExplain(b *testing.B) {
	for name, jobs := range map[string]int{"many small jobs": 5000, "one huge job": 1} {
		b.Run(name, func(b *testing.B) {
			f := newFixture(b)
			var eval api.Evaluation
			for i := range 5000 {
				if jobs > 1 {
					eval = f.submit(fmt.Sprint("job-", i), "", count(20)+task("one", 10, 50))
				} else if i == 0 {
					eval = f.submit("shop", "", count(100_001)+task("one", 10, 50))
				}
				apply(f, putFullNode, fullNode{i, state.JobRefOfEval(&eval)})
			}
			if jobs > 1 {
				f.submit("shop", "", onPort(80)+small)
			}
			for b.Loop() {
				if report := f.explain(nil); causesOf(report) != "memory" {
					b.Fatalf("%+v", report)
				}
			}
		})
	}
}
