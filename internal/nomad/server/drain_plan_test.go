package server_test

import (
	"net/http"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route/routetest"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
)

func TestADryRunForetellsADrain(t *testing.T) {
	c := start(t, "a")
	c.Run("shop", "", "count = 3\n"+servertest.Task(100, 1300, "one"))
	c.Report(api.AllocClientStatusRunning, c.Active("shop")...)
	c.AddNode("b", func(n *api.Node) { n.NodeResources.Memory.MemoryMB = 3000 })
	c.Settle()
	path := nodeapi.DrainPlanPath + c.Nodes["a"].ID

	var plan nodeapi.DrainPlan
	c.Do(routetest.Root, "GET", path, nil).Into(&plan)
	outcomes := map[nodeapi.DrainOutcome]int{}
	for _, a := range plan.Allocations {
		outcomes[a.Outcome]++
	}
	want(t, "moves", outcomes[nodeapi.DrainMoves], 2)
	want(t, "stranded", outcomes[nodeapi.DrainStrands], 1)
	want(t, "nodes after the dry run", nodesOf(c.Active("shop")), nodesOf(c.Allocs("shop")))

	var hidden nodeapi.DrainPlan
	c.Do(c.Token(`node { policy = "read" }`), "GET", path, nil).Into(&hidden)
	want(t, "shown, hidden and stranded", [3]int{len(hidden.Allocations), hidden.Hidden, hidden.HiddenStranded}, [3]int{0, 3, 1})
	c.Do(routetest.Root, "GET", path+"0", nil).Want(http.StatusNotFound)
	c.Do(routetest.Root, "GET", nodeapi.DrainPlanPath+c.Nodes["b"].ID, nil).Want(http.StatusOK)

	_, err := c.API.Nodes().UpdateDrain(c.Nodes["a"].ID, &api.DrainSpec{Deadline: -1}, false, nil)
	c.Must(err)
	c.Await("two allocations on b", func() bool {
		active := c.Active("shop")
		return len(active) == 2 && active[0].NodeName == "b" && active[1].NodeName == "b"
	})
}
