package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

func promote(c *servertest.Cluster, id string) {
	_, _, err := c.API.Deployments().PromoteAll(deployment(c, id).ID, nil)
	c.Must(err)
	c.Settle()
}

func stopAlloc(c *servertest.Cluster, a *state.Alloc) {
	_, err := c.API.Allocations().Stop(a.View(c.State()), nil)
	c.Must(err)
	c.Settle()
}

func TestALowerCountWaitsForThePromotion(t *testing.T) {
	c := deployed(t, "count = 3"+update("canary = 1"))
	c.Run("shop", "", "count = 1"+update("canary = 1")+two)
	want(t, "with the canary", versionsOf(c.Active("shop")), "0:v0 0:v1* 1:v0 2:v0")
	stopAlloc(c, c.Active("shop")[2])
	want(t, "after one has moved", versionsOf(c.Active("shop")), "0:v0 0:v1* 1:v0 2:v0")
	_, _, err := c.API.Deployments().Fail(deployment(c, "shop").ID, nil)
	c.Must(err)
	c.Settle()
	want(t, "after the deployment has failed", versionsOf(c.Active("shop")), "0:v0 1:v0 2:v0")

	c.Run("shop", "", "count = 1"+update("canary = 1")+task(100, 100, "three"))
	c.Report(healthy, last(c.Active("shop")))
	promote(c, "shop")
	want(t, "after a promotion", versionsOf(c.Active("shop")), "0:v2")
}

func TestTheOldVersionStaysUntilAPromotedCanaryHasItsMainTags(t *testing.T) {
	c := start(t)
	n := c.AddNode("a", func(n *api.Node) { n.Attributes[nodeapi.LevelAttribute] = fmt.Sprint(int(store.Level2)) })
	group := "count = 2" + update("canary = 1") + block("service", `provider = "nomad"`, `tags = ["live"]`, `canary_tags = ["trial"]`)
	c.Run("shop", "", group+one)
	c.Report(healthy, c.Active("shop")...)
	c.Run("shop", "", group+two)
	canary := last(c.Active("shop"))
	c.Report(healthy, canary)
	promote(c, "shop")
	c.Report(healthy, canary)
	want(t, "before its node has retagged it", versionsOf(c.Active("shop")), "0:v0 0:v1 1:v0")
	c.Must(nodeapi.SendReports(t.Context(), n.Link, []nodeapi.AllocReport{{ID: canary.ID, Status: "running", MainTags: true}}))
	c.Settle()
	want(t, "afterwards", versionsOf(c.Active("shop")), "0:v1 1:v1")
}

func TestADrainAndAnUpdateShareOneMaxParallel(t *testing.T) {
	group := "count = 6" + update("max_parallel = 1") + block("migrate", "max_parallel = 3")
	c := start(t, "a")
	c.Run("shop", "", group+one)
	c.Report(healthy, c.Active("shop")...)
	c.AddNode("b")
	setEligible(c, false, "a")
	c.Run("shop", "", group+two)
	drain(c, "a", api.DrainSpec{Deadline: time.Hour})
	c.Report(unhealthy, last(c.Active("shop")))
	for step := 1; step <= 6; step++ {
		c.Await("the next replacement", func() bool { return len(c.Allocs("shop")) >= 6+step })
		time.Sleep(60 * time.Millisecond) // the drain's next look
		c.Settle()
		want(t, "allocations so far", len(c.Allocs("shop")), 6+step)
		_, _, err := c.API.Deployments().SetAllocHealth(deployment(c, "shop").ID, []string{last(c.Active("shop")).ID}, nil, nil)
		c.Must(err)
	}
	want(t, "nodes", nodesOf(c.Active("shop")), "b b b b b b")
}

func TestAnUpdateCountsWhatADrainCouldNotPlace(t *testing.T) {
	c := start(t, "a", "b")
	group := "count = 2" + constraint("", "distinct_hosts", "true")
	c.Run("shop", "", group+one)
	c.Report(healthy, c.Active("shop")...)
	drain(c, "a", api.DrainSpec{Deadline: time.Hour})
	c.Await("the move", func() bool { return nodesOf(c.Active("shop")) == "b" })
	c.Run("shop", "", group+two)
	want(t, "the version of the last one", c.Active("shop")[0].JobVersion, 0)
}

func TestOnlyOtherTasksStartWithACleanRecord(t *testing.T) {
	c := start(t, "a", "b", "c")
	policy := block("reschedule", "attempts = 1", "unlimited = false", `interval = "1h"`, `delay = "5s"`, `delay_function = "constant"`)
	c.Run("shop", "", policy+one)
	c.Report("failed", c.Active("shop")...)
	stopAlloc(c, c.Allocs("shop")[0])
	now := func() *state.Alloc { return c.Active("shop")[0] }
	for name, replace := range map[string]func(){
		"a stop":  func() { stopAlloc(c, now()) },
		"an exit": func() { c.Report("complete", now()) },
		"a drain": func() { drain(c, now().NodeName, api.DrainSpec{Deadline: -1}) },
		"a loss":  func() { c.Do(root, "PUT", "/v1/node/"+now().NodeID+"/purge", nil).Want(200) },
	} {
		before := len(c.Allocs("shop"))
		replace()
		c.Await("the replacement after "+name, func() bool { return len(c.Allocs("shop")) > before })
		want(t, "reschedules after "+name, len(now().Reschedules), 1)
	}
	c.Report("failed", now())
	want(t, "a further attempt is planned", last(c.Allocs("shop")).FollowupEvalID != "", false)
	c.Run("shop", "priority = 60", policy+one)
	want(t, "reschedules in a version with the same tasks", len(now().Reschedules), 2)
	c.Run("shop", "", policy+two)
	want(t, "reschedules with other tasks", len(now().Reschedules), 0)
}

func TestRoomGoesToTheMostUrgentJobWhateverTheBacklog(t *testing.T) {
	const urgent = 10
	c := start(t)
	whole := task(4000, 100, "one")
	configure(c, api.SchedulerConfiguration{PauseEvalBroker: true})
	submit := func(id, priority string) {
		_, _, err := c.API.Jobs().Register(servertest.Job(t, id, batch+"\npriority = "+priority, whole), nil)
		c.Must(err)
	}
	for i := range 300 {
		submit(fmt.Sprint("low", i), "10")
	}
	for i := range urgent {
		submit(fmt.Sprint("high", i), "90")
	}
	configure(c, api.SchedulerConfiguration{})
	n := c.AddNode("a")
	for i := range urgent {
		var placed []*state.Alloc
		c.Await("a placement", func() bool {
			placed = slices.DeleteFunc(slices.Collect(state.AllocsByNode.Find(c.State(), n.ID)), (*state.Alloc).Ended)
			return len(placed) > 0
		})
		// Jobs that were blocked in the same round have no order among them.
		want(t, "the kind of job that got the room", strings.TrimRight(placed[0].Job.ID, "0123456789"), "high")
		// A new evaluation is due at the very moment that the room comes free.
		configure(c, api.SchedulerConfiguration{PauseEvalBroker: true})
		submit(fmt.Sprint("late", i), "10")
		c.Must(nodeapi.SendReports(t.Context(), n.Link, []nodeapi.AllocReport{{ID: placed[0].ID, Status: "complete"}}))
		configure(c, api.SchedulerConfiguration{})
	}
}
