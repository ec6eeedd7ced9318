package server_test

import (
	"fmt"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
)

func configure(c *servertest.Cluster, settings api.SchedulerConfiguration) {
	_, _, err := c.API.Operator().SchedulerSetConfiguration(&settings, nil)
	c.Must(err)
}

func TestJobsPackTogetherUnlessTheAlgorithmIsSpread(t *testing.T) {
	c := start(t, "a", "b")
	c.Run("first", "", one)
	c.Run("second", "", one)
	want(t, "second's node", nodesOf(c.Active("second")), nodesOf(c.Active("first")))
	configure(c, api.SchedulerConfiguration{SchedulerAlgorithm: api.SchedulerAlgorithmSpread})
	c.Run("third", "", one)
	want(t, "third is beside the others", nodesOf(c.Active("third")) == nodesOf(c.Active("first")), false)
}

func TestAGroupAvoidsSharingANode(t *testing.T) {
	c := start(t, "a", "b", "c")
	c.Run("shop", "", "count = 3"+one)
	want(t, "nodes", nodesOf(c.Active("shop")), "a b c")
}

func TestConstraints(t *testing.T) {
	c := start(t)
	c.AddNode("a", meta("v", "1.9.0"), meta("n", "9"), meta("set", "x, y"))
	c.AddNode("b", meta("v", "1.10.0-beta"), meta("n", "10"), meta("set", "y,z"))
	c.AddNode("c", func(n *api.Node) { n.NodeClass = "big" })
	for i, tc := range [][4]string{
		{"${meta.n}", "=", "9", "a"}, {"${meta.n}", "!=", "9", "b c"}, {"${meta.n}", ">", "9", "b"}, {"${meta.set}", "<", "y", "a"},
		{"${meta.n}", "is_set", "", "a b"}, {"${meta.n}", "is_not_set", "", "c"}, {"${node.class}", "=", "big", "c"},
		{"${node.unique.name}", "regexp", "^[bc]$", "b c"}, {"${attr.kernel.name}", "=", "linux", "a b c"},
		{"${meta.v}", "version", ">= 1.2", "a"}, {"${meta.v}", "semver", "> 1.9.0, < 1.10.0", "b"},
		{"${meta.set}", "set_contains", "y,x", "a"}, {"${meta.set}", "set_contains_any", "q,z", "b"},
	} {
		id := fmt.Sprint("job-", i)
		c.Run(id, system+constraint(tc[0], tc[1], tc[2]), task(1, 10, ""))
		want(t, fmt.Sprint(tc[:3]), nodesOf(c.Active(id)), tc[3])
	}
}

func TestDatacentersAndPools(t *testing.T) {
	c := start(t, "a")
	c.AddNode("b", func(n *api.Node) { n.Datacenter = "eu-1" })
	c.AddNode("c", func(n *api.Node) { n.NodePool = "gpu" })
	for settings, nodes := range map[string]string{"": "a b", `datacenters = ["eu-*"]`: "b", `node_pool = "gpu"`: "c", `node_pool = "all"`: "a b c"} {
		c.Run("agent", system+"\n"+settings, one)
		want(t, settings, nodesOf(c.Active("agent")), nodes)
		stopJob(c, "agent", true)
	}
}

func TestDistinctHostsAndProperties(t *testing.T) {
	c := start(t)
	c.AddNode("a", meta("rack", "1"))
	c.AddNode("b", meta("rack", "1"))
	c.AddNode("c")
	e := c.Run("hosts", "", "count = 4"+block("constraint", "distinct_hosts = true")+one)
	want(t, "nodes", nodesOf(c.Active("hosts")), "a b c")
	want(t, "filtered", e.FailedTGAllocs["web"].ConstraintFiltered["distinct_hosts"], 3)
	c.Run("racks", "", "count = 4"+constraint("${meta.rack}", "distinct_property", "2")+one)
	want(t, "nodes", nodesOf(c.Active("racks")), "a b")
}

func TestAffinityAndSpread(t *testing.T) {
	c := start(t)
	for name, zone := range map[string]string{"a": "east", "b": "west", "c": "west", "d": "north"} {
		c.AddNode(name, meta("zone", zone))
	}
	zones := func(id string) string {
		counts := map[string]int{}
		for _, a := range c.Active(id) {
			counts[c.Nodes[a.NodeName].Meta["zone"]]++
		}
		return fmt.Sprint(counts)
	}
	c.Run("ballast", constraint("${node.unique.name}", "=", "b"), task(2000, 2000, ""))
	c.Run("fond", block("affinity", `attribute = "${meta.zone}"`, `value = "north"`), one)
	want(t, "affinity", nodesOf(c.Active("fond")), "d")
	c.Run("even", block("spread", `attribute = "${meta.zone}"`), "count = 9"+one)
	want(t, "even spread", zones("even"), "map[east:3 north:3 west:3]")
	c.Run("aimed", block("spread", `attribute = "${meta.zone}"`, `target "east" { percent = 70 }`, `target "west" { percent = 30 }`), "count = 10"+one)
	want(t, "spread with targets", zones("aimed"), "map[east:7 west:3]")
}

func TestPorts(t *testing.T) {
	c := start(t)
	c.AddNode("a", func(n *api.Node) {
		n.NodeResources.MinDynamicPort, n.NodeResources.MaxDynamicPort = 30000, 30002
		n.ReservedResources = &api.NodeReservedResources{Networks: api.NodeReservedNetworkResources{ReservedHostPorts: "22,30001"}}
	})
	static := func(port int) string { return block("network", fmt.Sprintf(`port "http" { static = %d }`, port)) }
	exhausted := func(e *api.Evaluation) string { return fmt.Sprint(e.FailedTGAllocs["web"].DimensionExhausted) }
	want(t, "second use of a static port", exhausted(c.Run("web", "", "count = 2"+static(80)+one)), "map[network: reserved port collision http=80:1]")
	want(t, "a reserved port", exhausted(c.Run("ssh", "", static(22)+one)), "map[network: reserved port collision http=22:1]")
	want(t, "too many dynamic ports", exhausted(c.Run("many", "", "count = 3"+block("network", `port "p" {}`)+one)), "map[network: dynamic port selection failed:1]")
	many := c.Active("many")
	want(t, "the two that are free", many[0].Ports[0].Value+many[1].Ports[0].Value, 30000+30002)

	c.Report(healthy, c.Active("web")...)
	c.Run("web", "", static(80)+two)
	want(t, "an update takes over its predecessor's port", versionsOf(c.Active("web")), "0:v1")
}

func TestABlockedJobSaysWhyAndIsPlacedWhenRoomAppears(t *testing.T) {
	c := start(t, "a")
	c.Run("hog", "", task(100, 4000, ""))
	e := c.Run("meek", "priority = 10", task(100, 3000, ""))
	c.Run("urgent", "priority = 90", task(100, 3000, ""))
	want(t, "exhausted", e.FailedTGAllocs["web"].DimensionExhausted["memory"], 1)
	want(t, "follow-up", state.Evals.Get(c.State(), e.BlockedEval).Status, "blocked")
	want(t, "status", *info(c, "meek").Status, "pending")
	want(t, "no deadline runs while it waits", deployment(c, "meek").TaskGroups["web"].RequireProgressBy.IsZero(), true)

	stopJob(c, "hog", false)
	c.Await("the higher priority", func() bool { return len(c.Active("urgent")) == 1 })
	c.AddNode("b")
	c.Await("the lower priority", func() bool { return nodesOf(c.Active("meek")) == "b" })
	want(t, "follow-up", state.Evals.Get(c.State(), e.BlockedEval).Status, "complete")
}

func TestAJobWaitsForItsDriver(t *testing.T) {
	c := start(t, "a")
	e := c.Run("boxed", "", block(`task "main"`, `driver = "docker"`, `config { image = "busybox" }`))
	want(t, "filtered", e.FailedTGAllocs["web"].ConstraintFiltered["missing drivers"], 1)
	c.Nodes["a"].Drivers["docker"] = &api.DriverInfo{Detected: true, Healthy: true}
	c.Must(c.Nodes["a"].Register(t))
	c.Await("placement", func() bool { return len(c.Active("boxed")) == 1 })
}

func TestPreemptionEvictsOnlyWhatItMust(t *testing.T) {
	c := start(t, "a")
	c.Run("low", "priority = 10", task(100, 1500, ""))
	c.Run("middle", "priority = 30", task(100, 1500, ""))
	c.Run("peer", "priority = 45", task(100, 1000, ""))
	c.Run("service", "", task(100, 1000, ""))
	want(t, "service jobs do not preempt by default", len(c.Active("service")), 0)
	stopJob(c, "service", true)

	c.Run("agent", system, task(100, 1000, ""))
	want(t, "evicted", c.Allocs("low")[0].PreemptedBy, c.Active("agent")[0].ID)
	want(t, "spared", len(c.Active("middle"))+len(c.Active("peer")), 2)
	c.AddNode("b")
	c.Await("the evicted job", func() bool { return nodesOf(c.Active("low")) == "b" })
}

func TestAPausedSchedulerCatchesUp(t *testing.T) {
	c := start(t, "a")
	configure(c, api.SchedulerConfiguration{PauseEvalBroker: true})
	reply, _, err := c.API.Jobs().Register(servertest.Job(t, "shop", "", one), nil)
	c.Must(err)
	_, _, err = c.API.Jobs().Register(servertest.Job(t, "shop", "", two), nil)
	c.Must(err)
	configure(c, api.SchedulerConfiguration{})
	c.Settle()
	want(t, "allocations", versionsOf(c.Allocs("shop")), "0:v1")
	want(t, "the older evaluation", state.Evals.Get(c.State(), reply.EvalID).Status, "canceled")
}
