package diagnose_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route/routetest"
	"muster/internal/nomad/server/diagnose"
	"muster/internal/nomad/server/servertest"
)

func TestAJobsHealthFollowsItsAllocations(t *testing.T) {
	c := servertest.New(t)
	c.AddNode("one")
	want := func(id string, condition diagnose.Condition, allocs diagnose.AllocCounts, reason string) {
		t.Helper()
		var got diagnose.JobOverview
		c.Do(routetest.Root, "GET", "/v1/muster/job/"+id, nil).Into(&got)
		if h := got.Health; h.Condition != condition || h.Allocs != allocs || !strings.Contains(strings.Join(h.Reasons, ";"), reason) {
			t.Errorf("%s is %+v, want %s with %+v and %q", id, h, condition, allocs, reason)
		}
	}
	small := servertest.Task(20, 40, "1")
	const noRetry = "reschedule {\nattempts = 0\nunlimited = false\n}\n"

	c.Run("shop", "", "count = 2\n"+noRetry+small)
	want("shop", diagnose.Deploying, diagnose.AllocCounts{Pending: 2}, "version 0 is being deployed")
	allocs := c.Active("shop")
	c.Report(servertest.Healthy, allocs...)
	want("shop", diagnose.Running, diagnose.AllocCounts{Running: 2}, "")
	c.Report(api.AllocClientStatusFailed, allocs[0])
	want("shop", diagnose.Degraded, diagnose.AllocCounts{Running: 1, Failed: 1}, "1 allocation failed and not replaced")
	c.Do(routetest.Root, "DELETE", "/v1/job/shop", nil).Want(http.StatusOK)
	c.Settle()
	want("shop", diagnose.Stopping, diagnose.AllocCounts{Stopping: 1}, "")
	c.Report(api.AllocClientStatusComplete, allocs[1])
	want("shop", diagnose.Stopped, diagnose.AllocCounts{}, "")

	c.Run("huge", "", servertest.Task(20, 1<<20, "1"))
	want("huge", diagnose.Failing, diagnose.AllocCounts{Unplaced: 1}, "cannot be placed")
	c.Run("none", "", "count = 0\n"+small)
	want("none", diagnose.Idle, diagnose.AllocCounts{}, "count = 0")
	for _, kind := range []string{"system", "sysbatch"} {
		c.Run(kind, "type = \""+kind+"\"\ndatacenters = [\"far\"]", small)
		want(kind, diagnose.Failing, diagnose.AllocCounts{}, "runs on no client")
	}

	c.Run("nightly", "type = \"batch\"\nperiodic { crons = [\"0 0 1 1 *\"] }", noRetry+small)
	want("nightly", diagnose.Idle, diagnose.AllocCounts{}, "")
	c.Do(routetest.Root, "PUT", "/v1/job/nightly/periodic/force", nil).Want(http.StatusOK)
	c.Settle()
	var launches []diagnose.JobOverview
	c.Do(routetest.Root, "GET", "/v1/muster/jobs?parent=nightly", nil).Into(&launches)
	if len(launches) != 1 {
		t.Fatalf("the launches are %+v", launches)
	}
	c.Report(api.AllocClientStatusFailed, c.Active(launches[0].ID)...)
	want("nightly", diagnose.Degraded, diagnose.AllocCounts{}, "in its latest launch, 1 allocation failed")

	c.Do(routetest.Root, "GET", "/v1/muster/search?q=failing&kind=jobs", nil).Want(http.StatusOK, `"Count":3`)

	lister := c.Token(`namespace "default" { capabilities = ["list-jobs"] }`)
	list := c.Do(lister, "GET", "/v1/muster/jobs?namespace=*", nil).Want(http.StatusOK, "nightly").Body
	list += c.Do(lister, "GET", "/v1/muster/search?q=system", nil).Want(http.StatusOK, "active").Body
	if strings.Contains(list, "failing") || strings.Contains(list, "Health") || strings.Contains(list, "NextLaunch") || strings.Contains(list, "periodic-") {
		t.Errorf("a token that may only list jobs got %s", list)
	}
}
