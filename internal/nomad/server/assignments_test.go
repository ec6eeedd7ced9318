package server_test

import (
	"slices"
	"strings"
	"testing"

	"muster/internal/nomad/nodeapi"
)

func TestAResumedWatchLeavesOutOnlyWhatBothSidesHold(t *testing.T) {
	c := start(t, "a")
	watch := func(last nodeapi.Assignments) (nodeapi.Assignments, string) {
		all, err := nodeapi.WatchAssignments(t.Context(), c.Nodes["a"].Link, last)
		c.Must(err)
		var jobs []string
		for _, a := range all.Changed {
			jobs = append(jobs, *a.Job.ID)
		}
		slices.Sort(jobs)
		return all, strings.Join(jobs, " ")
	}
	for _, job := range []string{"healthy", "pending", "undecided"} {
		c.Run(job, "", one)
	}
	held, sent := watch(nodeapi.Assignments{})
	want(t, "at first", sent, "healthy pending undecided")
	c.Report(healthy, c.Active("healthy")...)
	c.Report("running", c.Active("undecided")...)
	c.Run("new", "", one)
	c.Report(healthy, c.Active("new")...)

	resumed, sent := watch(held.Resume())
	want(t, "on resuming", sent, "new pending undecided")
	want(t, "resumed", resumed.Resumed, true)
	want(t, "known", len(resumed.Known), 4)

	ofAnotherState := resumed
	ofAnotherState.Digest++
	all, sent := watch(ofAnotherState.Resume())
	want(t, "with another digest", sent, "healthy new pending undecided")
	want(t, "resumed with another digest", all.Resumed, false)

	_, _, err := c.API.Jobs().Deregister("healthy", false, nil)
	c.Must(err)
	c.Settle()
	_, sent = watch(resumed.Resume())
	want(t, "after an order to stop", sent, "healthy new pending undecided")
}

// A drain waits for the health of a replacement, which has no deployment. Servers that were recovered from an older copy may lack it.
func TestAResumedWatchAsksAgainForHealthOutsideADeployment(t *testing.T) {
	c := start(t, "a")
	resent := func() int {
		held, err := nodeapi.WatchAssignments(t.Context(), c.Nodes["a"].Link, nodeapi.Assignments{})
		c.Must(err)
		resumed, err := nodeapi.WatchAssignments(t.Context(), c.Nodes["a"].Link, held.Resume())
		c.Must(err)
		want(t, "resumed", resumed.Resumed, true)
		for _, a := range resumed.Changed {
			want(t, "the node is to decide its health", a.HealthPolicy != nil, true)
		}
		return len(resumed.Changed)
	}
	c.Run("batch", `type = "batch"`, one)
	c.Report("running", c.Active("batch")...)
	want(t, "sent of a batch job, whose health nobody decides", resent(), 0)

	c.Run("web", "update { max_parallel = 0 }", one)
	want(t, "deployment", c.Active("web")[0].DeploymentID, "")
	c.Report("running", c.Active("web")...)
	want(t, "sent while its health is undecided", resent(), 1)
	c.Report(healthy, c.Active("web")...)
	want(t, "sent once it is healthy", resent(), 0)
}
