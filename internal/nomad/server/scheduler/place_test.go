package scheduler

import (
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
)

func TestFeasibility(t *testing.T) {
	volume := block(`volume "data"`, `type = "host"`, `source = "data"`)
	hasVolume := func(readOnly bool) func(*api.Node) {
		return func(n *api.Node) { n.HostVolumes = map[string]*api.HostVolumeInfo{"data": {ReadOnly: readOnly}} }
	}
	checkPlans(t, []planCase{{
		name:  "only ready and eligible nodes",
		nodes: nodes(node("a", ineligible), node("b", func(n *api.Node) { n.Status = api.NodeStatusDown }), node("c")),
		group: count(2) + small, want: summary{placed: "c,c"},
	}, {
		name:   "only the job's datacenters",
		nodes:  nodes(node("a"), node("b", func(n *api.Node) { n.Datacenter = "eu-1" })),
		header: `datacenters = ["eu-*"]`, group: count(2) + small, want: summary{placed: "b,b"},
	}, {
		name:  "only the job's pool",
		nodes: nodes(node("a"), node("b", func(n *api.Node) { n.NodePool = "gpu" })),
		group: count(2) + small, want: summary{placed: "a,a"},
	}, {
		name:  "an unhealthy driver",
		nodes: nodes(node("a", func(n *api.Node) { n.Drivers["raw_exec"].Healthy = false })),
		group: small, want: summary{queued: 1, causes: "missing drivers"},
	}, {
		name:  "a node with a fault",
		nodes: nodes(node("a", func(n *api.Node) { n.Attributes[nodeapi.FaultAttribute] = "the disk is full" })),
		group: small, want: summary{queued: 1, causes: "missing drivers, since the disk is full"},
	}, {
		name:  "no node has the host volume for writing",
		nodes: nodes(node("a"), node("b", hasVolume(true))),
		group: volume + small, want: summary{queued: 1, causes: list(`missing host volume "data"`, `host volume "data" is read-only`)},
	}, {
		name:  "one node has the host volume",
		nodes: nodes(node("a"), node("b", hasVolume(false))),
		group: volume + small, want: summary{placed: "b"},
	}})
}

func TestResources(t *testing.T) {
	checkPlans(t, []planCase{
		{name: "an exact fit", group: count(2) + task("one", 500, 500), want: summary{placed: "a,a"}},
		{name: "cpu", group: count(3) + task("one", 400, 100), want: summary{placed: "a,a", queued: 1, causes: "cpu"}},
		{name: "memory", group: count(3) + task("one", 100, 600), want: summary{placed: "a", queued: 2, causes: "memory"}},
		{name: "disk", group: block("ephemeral_disk", "size = 10001") + small, want: summary{queued: 1, causes: "disk"}},
		{
			name:  "reserved resources",
			nodes: nodes(node("a", func(n *api.Node) { n.ReservedResources.Cpu.CpuShares = 950 })),
			group: small, want: summary{queued: 1, causes: "cpu"},
		},
		{
			name:  "the node's limit on allocations",
			nodes: nodes(node("a", func(n *api.Node) { n.NodeMaxAllocs = 1 })),
			group: count(2) + small, want: summary{placed: "a", queued: 1, causes: "max allocation exceeded"},
		},
		{
			name: "an ended allocation holds nothing",
			before: func(f *fixture) {
				f.report(api.AllocClientStatusComplete, f.run("done", `type = "batch"`, task("one", 1000, 100))...)
			},
			group: small, want: summary{placed: "a"},
		},
	})
}

func TestConstraints(t *testing.T) {
	var cases []planCase
	for _, c := range []struct {
		has, operator, value string
		holds                bool
	}{
		{"x", "=", "x", true},
		{"x", "=", "y", false},
		{"x", "!=", "y", true},
		{"", "!=", "y", true},
		{"", "=", "y", false},
		{"10", ">", "9", true},
		{"10a", ">", "9a", false},
		{"2", "<=", "2.0", true},
		{"linux", "regexp", "^lin", true},
		{"darwin", "regexp", "^lin", false},
		{"1.10.0", "version", ">= 1.9, < 2", true},
		{"1.10.0-beta", "version", ">= 1.9", false},
		{"1.10.0-beta", "semver", ">= 1.9.0", true},
		{"a, b,c", "set_contains", "c,a", true},
		{"a,b", "set_contains", "a,c", false},
		{"a,b", "set_contains_any", "a,c", true},
		{"a,b", "set_contains_any", "c,d", false},
	} {
		n := node("a")
		if c.has != "" {
			n.Meta["key"] = c.has
		}
		want := summary{placed: "a"}
		if !c.holds {
			want = summary{queued: 1, causes: "${meta.key} " + c.operator + " " + c.value}
		}
		name := c.has + " " + c.operator + " " + c.value
		cases = append(cases, planCase{name: name, nodes: nodes(n), group: constraint("${meta.key}", c.operator, c.value) + small, want: want})
	}
	checkPlans(t, cases)
}

func TestScores(t *testing.T) {
	two := nodes(node("a"), node("b"))
	loadB := func(f *fixture) { f.run("other", "", on("b")+task("one", 300, 300)) }
	racks := nodes(node("a", meta("rack", "1")), node("b", meta("rack", "2")))
	affinity := func(weight string) string {
		return block("affinity", `attribute = "${meta.rack}"`, `value = "1"`, "weight = "+weight)
	}
	checkPlans(t, []planCase{
		{name: "binpack takes the fuller node", nodes: two, before: loadB, group: small, want: summary{placed: "b"}},
		{
			name: "the spread algorithm takes the emptier node", nodes: two,
			before: func(f *fixture) {
				loadB(f)
				f.configure(func(c *api.SchedulerConfiguration) { c.SchedulerAlgorithm = api.SchedulerAlgorithmSpread })
			},
			group: small, want: summary{placed: "a"},
		},
		{name: "a group avoids sharing a node", nodes: two, before: loadB, group: count(2) + small, want: summary{placed: "a,b"}},
		{name: "an affinity outweighs binpack", nodes: racks, before: loadB, group: affinity("50") + small, want: summary{placed: "a"}},
		{name: "a negative affinity", nodes: racks, group: affinity("-50") + small, want: summary{placed: "b"}},
		{
			name: "an even spread", nodes: racks, before: loadB,
			group: count(4) + block("spread", `attribute = "${meta.rack}"`) + small, want: summary{placed: "a,a,b,b"},
		},
		{
			name: "a spread with targets", nodes: racks,
			group: count(4) + block("spread", `attribute = "${meta.rack}"`, block(`target "1"`, "percent = 75"), block(`target "2"`, "percent = 25")) + small,
			want:  summary{placed: "a,a,a,b"},
		},
	})
}

func TestDistinctHostsAndProperties(t *testing.T) {
	hosts := block("constraint", `operator = "distinct_hosts"`, `value = "true"`)
	checkPlans(t, []planCase{{
		name: "distinct_hosts", nodes: nodes(node("a"), node("b")),
		group: count(3) + hosts + small, want: summary{placed: "a,b", queued: 1, causes: "distinct_hosts"},
	}, {
		name: "distinct_hosts counts the allocations that run", nodes: nodes(node("a")),
		before: func(f *fixture) { f.run("shop", "", hosts+small) },
		group:  count(2) + hosts + small, want: summary{inPlace: 1, queued: 1, causes: "distinct_hosts"},
	}, {
		name: "distinct_property with a limit, and a node that lacks it", nodes: nodes(node("a", meta("rack", "1")), node("b")),
		group: count(3) + constraint("${meta.rack}", "distinct_property", "2") + small,
		want:  summary{placed: "a,a", queued: 1, causes: "distinct_property: ${meta.rack} allows 2"},
	}})
}

func TestPreemption(t *testing.T) {
	allow := func(f *fixture) {
		f.configure(func(c *api.SchedulerConfiguration) { c.PreemptionConfig.ServiceSchedulerEnabled = true })
	}
	half := task("one", 500, 100)
	fill := func(f *fixture) {
		f.run("low", "priority = 10", half)
		f.run("middle", "priority = 30", half)
	}
	allowAndFill := func(f *fixture) {
		allow(f)
		fill(f)
	}
	checkPlans(t, []planCase{
		{name: "off for services by default", before: fill, group: half, want: summary{queued: 1, causes: "cpu"}},
		{name: "on for system jobs by default", before: fill, header: `type = "system"`, group: half, want: summary{placed: "a", stopped: "evict low"}},
		{name: "the lowest priority goes first", before: allowAndFill, group: half, want: summary{placed: "a", stopped: "evict low"}},
		{name: "as many as it takes", before: allowAndFill, group: task("one", 900, 100), want: summary{placed: "a", stopped: "evict low,evict middle"}},
		{name: "a priority gap of ten", before: allowAndFill, header: "priority = 20", group: half, want: summary{placed: "a", stopped: "evict low"}},
		{name: "a priority gap of nine", before: allowAndFill, header: "priority = 19", group: half, want: summary{queued: 1, causes: "cpu"}},
		{name: "nothing is evicted in vain", before: allowAndFill, header: "priority = 20", group: task("one", 900, 100), want: summary{queued: 1, causes: "cpu"}},
		{
			name: "a node with room comes first", nodes: nodes(node("a"), node("b")),
			before: func(f *fixture) {
				allow(f)
				f.run("low", "priority = 10", on("a")+task("one", 1000, 100))
			},
			group: half, want: summary{placed: "b"},
		},
		{
			name: "for a port",
			before: func(f *fixture) {
				allow(f)
				f.run("low", "priority = 10", small)
				f.run("middle", "priority = 30", staticPort+small)
			},
			group: staticPort + small, want: summary{placed: "a", stopped: "evict middle"},
		},
	})
}
