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
