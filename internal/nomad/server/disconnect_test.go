package server_test

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

var missHeartbeat = store.NewCommand("test-miss-heartbeat", func(tx *store.Tx, id string) (struct{}, error) {
	n := *state.Nodes.Get(tx.Snapshot, id)
	n.Status = state.SilentStatus(tx.Snapshot, id)
	state.SaveNode(tx, n, "", "")
	return struct{}{}, nil
})

// cutOff runs the job shop on node a, adds node b, and has a miss its heartbeat. It returns the allocation on a.
func cutOff(t *testing.T, settings string, disconnect ...string) (*servertest.Cluster, *state.Alloc) {
	t.Parallel()
	c := servertest.New(t)
	current := func(n *api.Node) { n.Attributes["muster.feature_level"] = store.MaxLevel.String() }
	c.AddNode("a", current)
	c.Run("shop", settings, block("disconnect", disconnect...)+one)
	original := c.Active("shop")[0]
	c.Report(healthy, original)
	c.AddNode("b", current)
	_, err := missHeartbeat.Run(t.Context(), c.Cluster, original.NodeID)
	c.Must(err)
	c.Settle()
	return c, original
}

func TestWorkThatWasDoneWhileAwayIsNotRunAgainAfterACollection(t *testing.T) {
	c, original := cutOff(t, batch, `lost_after = "1h"`)
	replacement := last(c.Active("shop"))
	c.Report("complete", original)
	want(t, "active", nodesOf(c.Active("shop")), "")
	want(t, "the node", row(c, "a").Status, "down")
	_, err := c.API.Jobs().TagVersion("shop", 0, "kept", "", nil) // or the whole job would go
	c.Must(err)
	c.Report("complete", replacement)
	c.Must(c.API.System().GarbageCollect())
	_, _, err = c.API.Jobs().ForceEvaluate("shop", nil)
	c.Must(err)
	c.Settle()
	want(t, "allocations", nodesOf(c.Allocs("shop")), "a")
}

func TestNeitherADrainNorACollectionReplacesAPinnedAllocation(t *testing.T) {
	c, original := cutOff(t, "", "replace = false")
	drain(c, "a", api.DrainSpec{Deadline: -1})
	c.Await("the drain", func() bool { return !row(c, "a").Drain })
	c.Must(c.API.System().GarbageCollect())
	c.Settle()
	want(t, "the node", row(c, "a").Status, "down")
	want(t, "active", nodesOf(c.Active("shop")), "a")

	c.Must(c.Nodes["a"].Register(t))
	c.Report("running", original)
	want(t, "once it is back, the drain moves it to", nodesOf(c.Active("shop")), "b")
}

func TestADrainStopsAnUnknownAllocationThatHasBeenReplaced(t *testing.T) {
	c, _ := cutOff(t, "", `lost_after = "1h"`)
	drain(c, "a", api.DrainSpec{Deadline: time.Hour})
	c.Await("the drain", func() bool { return !row(c, "a").Drain })
	want(t, "active", nodesOf(c.Active("shop")), "b")
}

func TestStoppingAJobStopsItsPinnedAllocation(t *testing.T) {
	c, _ := cutOff(t, "", "replace = false")
	stopJob(c, "shop", false)
	want(t, "the job", *info(c, "shop").Status, "dead")
	want(t, "it is told to stop", c.Allocs("shop")[0].Stopped, true)
}
