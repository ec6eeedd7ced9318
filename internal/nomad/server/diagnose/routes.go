// Package diagnose answers `muster why` for jobs, allocations and nodes, and finds the jobs that the doctor names.
//
// What is wrong with a task is read from its events (task.go), so it needs nothing from its node but the end of its log.
// The scheduler explains placement itself.
package diagnose

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/server/scheduler"
	"muster/internal/ops/why"
)

// The parts of a report.
const (
	partDeployment = "deployment"
	partTasks      = "tasks"
	partLogs       = "logs"
	partChecks     = "services and checks"
)

// Routes returns the routes about jobs and allocations, for the Nomad API.
func Routes(agent *why.Agent) []route.Route {
	logs := []acl.Permission{acl.ReadLogs, acl.ReadFS}
	return []route.Route{{
		Pattern: "GET " + why.Path + "job/{job}", Doc: "Say what is wrong with a job, and what would mend it",
		Needs: []acl.Need{acl.ReadJob.On(route.Namespace)}, RevealsMore: slices.Concat(logs, scheduler.ExplainPermissions),
		Handle: func(r *route.Request) (any, error) { return explainJob(agent, r) },
	}, {
		Pattern: "GET " + why.Path + "alloc/{id}", Doc: "Say what is wrong with an allocation, by the start of its ID",
		Checks: []acl.Permission{acl.ReadJob}, RevealsMore: logs,
		Handle: func(r *route.Request) (any, error) { return explainAlloc(agent, r) },
	}}
}
