package diagnose_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route/routetest"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server"
	"muster/internal/nomad/server/diagnose"
	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
)

// BenchmarkWhyJob asks, among 100,000 allocations that all crash, about their job and about another that finds no room.
func BenchmarkWhyJob(b *testing.B) {
	const nodes, allocs = 1000, 100_000
	c := servertest.New(b, func(s *server.Settings) { s.MaxCount = allocs })
	c.Router.Add(diagnose.Routes(new(why.Agent))...)
	for i := range nodes {
		c.AddNode(fmt.Sprint("node-", i))
	}
	c.Run("huge", "update { max_parallel = 0 }", fmt.Sprintf("count = %d\nephemeral_disk { size = 101 }%s", allocs, servertest.Task(20, 40, "1")))
	exit := &api.TaskEvent{Type: api.TaskTerminated, ExitCode: 1, Time: time.Now().UnixNano()}
	for _, n := range c.Nodes {
		var reports []nodeapi.AllocReport
		for a := range state.AllocsByNode.Find(c.State(), n.ID) {
			tasks := map[string]*api.TaskState{"main": {State: "pending", Restarts: 3, Events: []*api.TaskEvent{exit}}}
			reports = append(reports, nodeapi.AllocReport{ID: a.ID, Status: api.AllocClientStatusPending, Tasks: tasks})
		}
		for some := range slices.Chunk(reports, nodeapi.MaxReports) {
			c.Must(nodeapi.SendReports(b.Context(), n.Link, some))
		}
	}
	c.Run("small", "", servertest.Task(20, 5000, "1"))
	for job, want := range map[string]string{"huge": "100000 allocations", "small": "memory"} {
		b.Run(job, func(b *testing.B) {
			for b.Loop() {
				c.Do(routetest.Root, "GET", why.Path+"job/"+job, nil).Want(http.StatusOK, want)
			}
		})
	}
	b.Run("doctor", func(b *testing.B) {
		for b.Loop() {
			diagnose.Survey(c.State(), time.Now())
		}
	})
}
