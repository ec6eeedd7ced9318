package server_test

import (
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
)

func update(lines ...string) string { return block("update", lines...) }

// deployed returns a cluster on which version 0 of shop is healthy.
func deployed(t *testing.T, group string) *servertest.Cluster {
	c := start(t, "a", "b")
	c.Run("shop", "", group+one)
	c.Report(healthy, c.Active("shop")...)
	want(t, "first deployment", deployment(c, "shop").Status, "successful")
	want(t, "stable", *info(c, "shop").Stable, true)
	return c
}

func TestARollingUpdateWaitsForHealth(t *testing.T) {
	group := "count = 3" + update("max_parallel = 2")
	c := deployed(t, group)
	c.Run("shop", "", group+two)
	want(t, "first step", versionsOf(c.Active("shop")), "0:v1 1:v1 2:v0")
	c.Report("running", c.Active("shop")...)
	want(t, "running is not enough", versionsOf(c.Active("shop")), "0:v1 1:v1 2:v0")
	c.Report(healthy, last(c.Active("shop")))
	want(t, "second step", versionsOf(c.Active("shop")), "0:v1 1:v1 2:v1")
	want(t, "status", deployment(c, "shop").Status, "running")
	c.Report(healthy, c.Active("shop")...)
	want(t, "status", deployment(c, "shop").Status, "successful")
}

func TestAnUpdateThatDoesNotFitLeavesTheOldVersionRunning(t *testing.T) {
	c := deployed(t, "")
	e := c.Run("shop", "", task(100, 9000, "two"))
	want(t, "allocations", versionsOf(c.Active("shop")), "0:v0")
	want(t, "queued", e.QueuedAllocations["web"], 1)
}

func TestScalingUpdatesInPlace(t *testing.T) {
	c := deployed(t, "count = 2")
	first := c.Active("shop")[0]
	scale := func(n int) error {
		_, _, err := c.API.Jobs().Scale("shop", "web", &n, "", false, nil, nil)
		c.Settle()
		return err
	}
	c.Must(scale(3))
	want(t, "allocations", versionsOf(c.Allocs("shop")), "0:v1 1:v1 2:v1")
	want(t, "scaling in mid-deployment is refused", scale(1) != nil, true)
	c.Report(healthy, first)
	want(t, "a health result from the earlier deployment", deployment(c, "shop").TaskGroups["web"].HealthyAllocs, 0)
	c.Report(healthy, c.Active("shop")...)
	c.Must(scale(1))
	want(t, "survivor", c.Active("shop")[0].ID, first.ID)
	want(t, "allocations", versionsOf(c.Active("shop")), "0:v2")
}

func TestCanariesWaitForPromotion(t *testing.T) {
	group := "count = 2" + update("canary = 1")
	c := deployed(t, group)
	c.Run("shop", "", group+two)
	want(t, "allocations", versionsOf(c.Active("shop")), "0:v0 0:v1* 1:v0")
	id := deployment(c, "shop").ID
	_, _, err := c.API.Deployments().PromoteAll(id, nil)
	want(t, "promotion of an unproven canary", err != nil && strings.Contains(err.Error(), "0/1 healthy"), true)

	c.Report(healthy, last(c.Active("shop")))
	_, err = c.API.Allocations().Stop(c.Active("shop")[1].View(c.State()), nil)
	c.Must(err)
	c.Settle()
	want(t, "a replacement keeps the old version", versionsOf(c.Active("shop")), "0:v0 0:v1* 1:v0")

	_, _, err = c.API.Deployments().PromoteAll(id, nil)
	c.Must(err)
	c.Settle()
	want(t, "allocations", versionsOf(c.Active("shop")), "0:v1 1:v1")
	c.Report(healthy, c.Active("shop")...)
	want(t, "status", deployment(c, "shop").Status, "successful")
}

func TestBlueGreenPromotesItself(t *testing.T) {
	group := "count = 2" + update("canary = 2", "auto_promote = true")
	c := deployed(t, group)
	c.Run("shop", "", group+two)
	c.Report(healthy, last(c.Active("shop")))
	want(t, "with one healthy", versionsOf(c.Active("shop")), "0:v0 0:v1* 1:v0 1:v1*")
	c.Report(healthy, c.Active("shop")[2])
	want(t, "with both", versionsOf(c.Active("shop")), "0:v1 1:v1")
	want(t, "status", deployment(c, "shop").Status, "successful")
}

func TestAFailedOrOvertakenDeploymentLosesItsCanaries(t *testing.T) {
	group := update("canary = 1")
	c := deployed(t, group)
	c.Run("shop", "", group+two)
	overtaken := deployment(c, "shop").ID
	c.Run("shop", "", group+task(100, 100, "three"))
	want(t, "allocations", versionsOf(c.Active("shop")), "0:v0 0:v2*")
	d, _, err := c.API.Deployments().Info(overtaken, nil)
	c.Must(err)
	want(t, "status", d.Status, "cancelled")
	_, _, err = c.API.Deployments().Fail(deployment(c, "shop").ID, nil)
	c.Must(err)
	c.Settle()
	want(t, "allocations", versionsOf(c.Active("shop")), "0:v0")
}

func TestAutoRevertAtTheProgressDeadline(t *testing.T) {
	group := "count = 2" + update("auto_revert = true")
	c := deployed(t, group)
	c.Run("shop", "", "count = 2"+update("auto_revert = true", `min_healthy_time = "1ms"`, `healthy_deadline = "2ms"`, `progress_deadline = "50ms"`)+
		strings.Replace(two, "driver", "kill_timeout = \"1ms\"\ndriver", 1))
	c.Await("the revert", func() bool { return *info(c, "shop").Version == 2 })
	c.Settle()
	want(t, "release", info(c, "shop").TaskGroups[0].Tasks[0].Env["RELEASE"], "one")
	want(t, "allocations", versionsOf(c.Active("shop")), "0:v2 1:v2")

	reply, _, err := c.API.Deployments().Fail(deployment(c, "shop").ID, nil)
	c.Must(err)
	want(t, "a revert is not reverted", reply.RevertedJobVersion, nil)
}

func TestWithoutAProgressDeadlineTheFirstUnhealthyAllocationFails(t *testing.T) {
	group := "count = 2" + update(`progress_deadline = "0s"`)
	c := deployed(t, group)
	c.Run("shop", "", group+two)
	c.Report(unhealthy, last(c.Active("shop")))
	want(t, "status", deployment(c, "shop").Status, "failed")
	c.Run("shop", "", group+two)
	want(t, "it goes no further", versionsOf(c.Active("shop")), "0:v1 1:v0")
}

func TestPauseAndManualHealth(t *testing.T) {
	group := "count = 2" + update(`health_check = "manual"`)
	c := deployed(t, group)
	c.Run("shop", "", group+two)
	id := deployment(c, "shop").ID
	_, _, err := c.API.Deployments().Pause(id, true, nil)
	c.Must(err)
	_, _, err = c.API.Deployments().SetAllocHealth(id, []string{last(c.Active("shop")).ID}, nil, nil)
	c.Must(err)
	c.Settle()
	want(t, "paused", versionsOf(c.Active("shop")), "0:v1 1:v0")
	_, _, err = c.API.Deployments().Pause(id, false, nil)
	c.Must(err)
	c.Settle()
	want(t, "resumed", versionsOf(c.Active("shop")), "0:v1 1:v1")
}

func TestASystemJobRollsOverTheNodes(t *testing.T) {
	c := start(t, "a", "b")
	c.Run("agent", system, one)
	c.Report(healthy, c.Active("agent")...)
	want(t, "status", deployment(c, "agent").Status, "successful")
	c.Run("agent", system, two)
	want(t, "first step", versionsOf(c.Active("agent")), "0:v0 0:v1")
	c.AddNode("c")
	want(t, "nodes", nodesOf(c.Active("agent")), "a b c")
	c.Report(healthy, c.Active("agent")...)
	want(t, "second step", versionsOf(c.Active("agent")), "0:v1 0:v1 0:v1")
	c.Report(healthy, c.Active("agent")...)
	want(t, "status", deployment(c, "agent").Status, "successful")
}

func setEligible(c *servertest.Cluster, eligible bool, names ...string) {
	for _, name := range names {
		_, err := c.API.Nodes().ToggleEligibility(c.Nodes[name].ID, eligible, nil)
		c.Must(err)
	}
}

func TestNodesThatMissedASystemDeploymentGetTheirOwn(t *testing.T) {
	c := start(t, "a", "b")
	c.Run("agent", system, one)
	c.Report(healthy, c.Active("agent")...)
	setEligible(c, false, "a", "b")
	c.Run("agent", system, two)
	want(t, "stable without having run", *info(c, "agent").Stable, false)
	configure(c, api.SchedulerConfiguration{PauseEvalBroker: true})
	setEligible(c, true, "a", "b")
	configure(c, api.SchedulerConfiguration{})
	c.Settle()
	want(t, "first step", versionsOf(c.Active("agent")), "0:v0 0:v1")
	c.Report(healthy, last(c.Active("agent")))
	c.Report(healthy, last(c.Active("agent")))
	want(t, "at the end", versionsOf(c.Active("agent"))+" "+deployment(c, "agent").Status, "0:v1 0:v1 successful")
}

func TestBadSystemVersionsCostOneNodeAndNeverSucceed(t *testing.T) {
	c := start(t, "a", "b", "c")
	c.Run("agent", system, one)
	c.Report(healthy, c.Active("agent")...)
	for _, release := range []string{"bad", "worse", "worst"} {
		c.Run("agent", system, task(100, 100, release))
		c.Report(unhealthy, last(c.Active("agent")))
	}
	want(t, "allocations", versionsOf(c.Active("agent")), "0:v0 0:v0 0:v3")
	for name := range c.Nodes {
		drain(c, name, api.DrainSpec{Deadline: -1})
	}
	c.Await("the drains", func() bool { return len(c.Active("agent")) == 0 })
	want(t, "status", deployment(c, "agent").Status, "running")
}

func TestAnUpdateInPlaceDoesNotVouchForACanary(t *testing.T) {
	c := deployed(t, "count = 2")
	c.Run("shop", constraint("${node.unique.name}", "=", "a"), "count = 2"+update("canary = 1")+one)
	for _, a := range c.Active("shop") {
		if a.JobVersion == 1 && !a.Canary {
			c.Report(healthy, a)
		}
	}
	group := state.Deployments.Get(c.State(), deployment(c, "shop").ID).TaskGroups["web"]
	want(t, "healthy allocations and canaries", [2]int{group.HealthyAllocs, group.HealthyCanaries}, [2]int{1, 0})
}
