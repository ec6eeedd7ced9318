package server_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server"
	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
)

func drain(c *servertest.Cluster, name string, spec api.DrainSpec) {
	_, err := c.API.Nodes().UpdateDrain(c.Nodes[name].ID, &spec, false, nil)
	c.Must(err)
}

func row(c *servertest.Cluster, name string) *state.Node {
	return state.Nodes.Get(c.State(), c.Nodes[name].ID)
}

func TestAFailureIsRescheduledAfterItsDelayAndElsewhere(t *testing.T) {
	c := start(t, "a", "b")
	c.Run("report", batch, block("reschedule", "attempts = 1", `interval = "1h"`, `delay = "5s"`)+one)
	first := c.Active("report")[0]
	c.Report("failed", first)
	first = c.Allocs("report")[0]
	followup := state.Evals.Get(c.State(), first.FollowupEvalID)
	want(t, "delay", followup.WaitUntil.Sub(time.Unix(0, first.EndTime)), 5*time.Second)
	want(t, "status", *info(c, "report").Status, "pending")

	c.Await("the second try", func() bool { return len(c.Active("report")) == 1 })
	second := c.Active("report")[0]
	want(t, "on the same node", second.NodeID == first.NodeID, false)
	want(t, "link", c.Allocs("report")[0].Next, second.ID)
	c.Report("failed", second)
	want(t, "with no attempt left", *info(c, "report").Status, "dead")

	_, _, err := c.API.Jobs().EvaluateWithOpts("report", api.EvalOptions{ForceReschedule: true}, nil)
	c.Must(err)
	c.Settle()
	want(t, "forced", len(c.Active("report")), 1)
}

func TestFinishedBatchWorkIsNotRunAgain(t *testing.T) {
	c := start(t, "a")
	for _, kind := range []string{"sysbatch", "batch"} {
		settings := `type = "` + kind + `"`
		c.Run(kind, settings, one)
		c.Report("complete", c.Active(kind)...)
		c.Run(kind, settings, one)
		c.Do(root, "PUT", "/v1/allocation/"+c.Allocs(kind)[0].ID+"/stop?reschedule=true", nil).Want(200)
		c.AddNode("after-" + kind)
		want(t, kind+" allocations", len(c.Allocs(kind)), 1)
		want(t, kind+" status", *info(c, kind).Status, "dead")
		c.Run(kind, settings, two)
		want(t, kind+" in a new version", last(c.Active(kind)).JobVersion, 1)
	}
}

func TestASilentNodeLosesItsAllocationsAndMayComeBack(t *testing.T) {
	t.Parallel()
	c := servertest.New(t, func(s *server.Settings) {
		s.MinTTL = 100 * time.Millisecond
		s.Grace = 2 * time.Second
	})
	beat := func(name string) (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		session := nodeapi.NewSession(c.Nodes[name].Link, new(nodeapi.Servers), c.Logger)
		session.Describe(c.Nodes[name].Node)
		var running sync.WaitGroup
		running.Go(func() { session.Run(ctx) })
		return func() { cancel(); running.Wait() }
	}
	c.AddNode("a")
	silence := beat("a")
	c.Run("shop", "", one)
	c.Run("agent", system, one)
	lost := c.Active("shop")[0]
	c.AddNode("b")
	defer beat("b")()
	silence()
	c.Await("the replacement", func() bool { return nodesOf(c.Active("shop")) == "b" })
	want(t, "link", c.Active("shop")[0].Previous, lost.ID)

	defer beat("a")()
	c.Await("the system job", func() bool { return nodesOf(c.Active("agent")) == "a b" })
	c.Report("running", lost)
	want(t, "a lost allocation stays lost", c.Allocs("shop")[0].Status, "lost")
	assigned, err := nodeapi.WatchAssignments(t.Context(), c.Nodes["a"].Link, nodeapi.Assignments{})
	c.Must(err)
	for _, a := range assigned.Changed {
		want(t, "the node is told to stop "+a.Name, a.DesiredStatus == "stop", a.ID != last(c.Active("agent")).ID)
	}
}

func TestADrainMovesServicesAtTheirPaceAndSystemJobsLast(t *testing.T) {
	c := start(t, "a")
	c.Run("shop", "", "count = 2"+one)
	c.Run("report", batch, one)
	c.Run("agent", system, one)
	c.Report(healthy, c.Active("shop")...)
	c.AddNode("b")
	drain(c, "a", api.DrainSpec{Deadline: time.Hour})
	c.Await("the first move", func() bool { return nodesOf(c.Active("shop")) == "a b" })
	c.Report("running", last(c.Active("shop")))
	want(t, "nodes before the first is healthy", nodesOf(c.Active("shop")), "a b")
	c.Report(healthy, last(c.Active("shop")))
	c.Await("the second move", func() bool { return nodesOf(c.Active("shop")) == "b b" })
	c.Report("complete", c.Allocs("shop")[:2]...)
	want(t, "the batch job is left to finish", nodesOf(c.Active("report")), "a")
	want(t, "and the system job serves it", nodesOf(c.Active("agent")), "a b")

	c.Report("complete", c.Active("report")...)
	c.Await("the system job", func() bool { return nodesOf(c.Active("agent")) == "b" })
	c.Report("complete", c.Allocs("agent")[0])
	c.Await("the end", func() bool { return !row(c, "a").Drain })
	want(t, "eligibility", row(c, "a").SchedulingEligibility, "ineligible")
	want(t, "record", row(c, "a").LastDrain.Status, api.DrainStatusComplete)
}

func TestADrainsDeadlineMovesEverything(t *testing.T) {
	c := start(t, "a")
	c.Run("shop", "", "count = 2"+one)
	c.Run("report", batch, one)
	c.Run("agent", system, one)
	c.Report(healthy, c.Active("shop")...)
	c.AddNode("b")
	drain(c, "a", api.DrainSpec{Deadline: 100 * time.Millisecond, IgnoreSystemJobs: true})
	c.Await("the end", func() bool { return !row(c, "a").Drain })
	c.Settle()
	want(t, "nodes", nodesOf(c.Active("shop")), "b b")
	c.Report("complete", c.Allocs("report")...)
	c.Run("report", batch, one)
	want(t, "batch work is not run again", len(c.Allocs("report")), 1)
	want(t, "the system job", nodesOf(c.Active("agent")), "a b")
}

func TestCollectionLeavesOnlyWhatIsStillNeeded(t *testing.T) {
	c := start(t, "a")
	for _, id := range []string{"stopped", "purged", "live"} {
		c.Run(id, "", one)
		c.Report(healthy, c.Active(id)...)
	}
	c.Run("half-done", batch, "count = 2"+one)
	c.Report("complete", c.Active("half-done")[0])
	stopJob(c, "stopped", false)
	stopJob(c, "purged", true)
	c.Must(c.API.System().GarbageCollect())
	stopping, _, err := c.API.Allocations().Info(c.Allocs("purged")[0].ID, nil)
	c.Must(err)
	want(t, "a stopping allocation keeps its job", *stopping.Job.ID, "purged")

	c.Report("complete", c.Allocs("stopped")[0], c.Allocs("purged")[0])
	c.Must(c.API.System().GarbageCollect())
	s := c.State()
	want(t, "jobs, versions, allocations, evaluations, deployments",
		[5]int{state.Jobs.Len(s), state.JobVersions.Len(s), state.Allocs.Len(s), state.Evals.Len(s), state.Deployments.Len(s)}, [5]int{2, 2, 3, 2, 1})
	c.Run("half-done", batch, "count = 2"+one)
	want(t, "finished work is still known", len(c.Active("half-done")), 1)
}

func TestCollectionKeepsWhatAHeldJobMustReplace(t *testing.T) {
	group := "count = 2" + update("canary = 1")
	c := deployed(t, group)
	c.Run("agent", system, one)
	c.Run("shop", "", group+two)
	_, _, err := c.API.Deployments().Fail(deployment(c, "shop").ID, nil)
	c.Must(err)
	setEligible(c, false, "a", "b")
	c.Settle()
	for _, n := range c.Nodes {
		c.Do(root, "PUT", "/v1/node/"+n.ID+"/purge", nil).Want(200)
	}
	c.Settle()
	c.Must(c.API.System().GarbageCollect())
	want(t, "system allocations of nodes that are gone", len(c.Allocs("agent")), 0)
	c.AddNode("c")
	c.Await("the old version", func() bool { return versionsOf(c.Active("shop")) == "0:v0 1:v0" })
}

func TestCanariesDoNotStandInForWhatADrainMoves(t *testing.T) {
	group := "count = 3" + update("canary = 3")
	c := start(t, "a")
	c.Run("shop", "", group+one)
	c.Report(healthy, c.Active("shop")...)
	c.AddNode("b")
	setEligible(c, false, "a")
	c.Run("shop", "", group+two)
	c.Report(unhealthy, c.Active("shop")[3:]...)
	drain(c, "a", api.DrainSpec{Deadline: time.Hour})
	c.Await("the first move", func() bool { return len(c.Allocs("shop")) > 6 })
	want(t, "nodes", nodesOf(c.Active("shop")), "a a b b b b")
}
