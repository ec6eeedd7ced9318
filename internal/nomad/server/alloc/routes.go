// Package alloc serves allocations. It tells each node what to run, and takes its reports.
// The table and commands are in package state.
package alloc

import (
	"cmp"
	"iter"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/cluster"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// Routes returns the routes for allocations. server is nil on a client agent.
func Routes(server *cluster.Server) []route.Route {
	readJob := []acl.Permission{acl.ReadJob}
	readNode := []acl.Need{acl.NomadNodeRead.Need()}
	onNode := func(r *route.Request) store.Topic { return state.NodeAllocsTopic(r.PathValue("id")) }
	return []route.Route{assignmentsRoute(server), reportsRoute, unlistedRoute, {
		Pattern: "GET /v1/allocations", Doc: "List allocations (`?prefix`, `?resources`, `?task_states`)",
		Filters: readJob, Watch: route.Watching(state.Allocs.Topic()), FromZero: true, Handle: list,
	}, {
		Pattern: "GET /v1/allocation/{id}", Doc: "Read an allocation", Filters: readJob, Watch: watchOne,
		Handle: func(r *route.Request) (any, error) {
			a, err := Require(r, r.PathValue("id"), acl.ReadJob)
			if err != nil {
				return nil, err
			}
			r.SetIndex(max(a.ModifyIndex, r.State.Floor()))
			return a.View(r.State), nil
		},
	}, {
		Pattern: "PUT /v1/allocation/{id}/stop", Doc: "Stop an allocation and place another (`?no_shutdown_delay`)",
		Checks: []acl.Permission{acl.AllocLifecycle}, Filters: readJob, Handle: stopOne,
	}, {
		Pattern: "GET /v1/job/{job}/allocations", Doc: "List a job's allocations (`?all` for those of purged jobs with its ID)",
		Needs: job.ReadNeeds, Watch: job.Watch, FromZero: true, Handle: listOfJob,
	}, {
		Pattern: "GET /v1/evaluation/{id}/allocations", Doc: "List the allocations that an evaluation placed or updated",
		Filters: readJob, Watch: route.Watching(state.Allocs.Topic()), FromZero: true,
		Handle: func(r *route.Request) (any, error) {
			if state.Evals.Get(r.State, r.PathValue("id")) == nil && r.Allows(acl.ReadJob.Over(acl.Tree, "")) {
				return []struct{}{}, nil
			}
			e, err := job.RequireEval(r)
			if err != nil {
				return nil, err
			}
			return Stubs(state.AllocsByJob.Find(r.State, state.JobRefOfEval(e).Key()), func(a *state.Alloc) bool { return a.EvalID == e.ID }), nil
		},
	}, {
		Pattern: "GET /v1/node/{id}/allocations", Doc: "List a node's allocations, in every namespace that the token may read",
		Needs: readNode, Filters: readJob, Watch: onNode, Handle: listOnNode,
	}, {
		Pattern: "GET " + TotalsPath("{id}"), Doc: "Read a node's capacity and true load, hidden allocations included",
		Needs: readNode, MayCheck: readJob, Watch: onNode, Handle: readTotals,
	}, {
		Pattern: "GET /v1/muster/nodes/totals", Doc: "Read the same of every node, by its ID", Needs: readNode,
		Handle: func(r *route.Request) (any, error) {
			totals := map[string]Totals{}
			for n := range state.Nodes.Scan(r.State, "") {
				totals[n.ID] = totalsOf(r.State, n)
			}
			return totals, nil
		},
	}}
}

// Require returns the allocation with that ID to a caller that holds one of permissions in its namespace; see authz.RequireForRow.
func Require(r *route.Request, id string, permissions ...acl.Permission) (*state.Alloc, error) {
	a := state.Allocs.Get(r.State, id)
	return a, authz.RequireForRow(r, "alloc", cmp.Or(a, new(state.Alloc)).Job.Namespace, permissions...)
}

func watchOne(r *route.Request) store.Topic {
	if a := state.Allocs.Get(r.State, r.PathValue("id")); a != nil {
		return state.NodeAllocsTopic(a.NodeID)
	}
	return state.Allocs.Topic()
}

// Stubs lists the allocations that keep accepts, and is never nil.
func Stubs(allocs iter.Seq[*state.Alloc], keep func(*state.Alloc) bool) []*api.AllocationListStub {
	stubs := []*api.AllocationListStub{}
	for a := range allocs {
		if keep(a) {
			stubs = append(stubs, a.Stub())
		}
	}
	return stubs
}

// filtered is what ?filter selects from: the whole allocation, and what only its stub has.
type filtered struct {
	*api.Allocation
	JobType    string
	JobVersion uint64
}

var allocList = job.AgeList[state.Alloc]{
	Table: state.Allocs, ByAge: state.AllocsByAge, Place: func(a *state.Alloc) (string, uint64) { return a.Job.Namespace, a.CreateIndex },
}

func list(r *route.Request) (any, error) {
	scope, err := authz.ListScope(r, acl.ReadJob)
	if err != nil {
		return nil, err
	}
	resources, badResources := r.Bool("resources")
	tasks, badTasks := r.Bool("task_states")
	matches, badFilter := route.Matcher[filtered](r)
	if err := cmp.Or(badResources, badTasks, badFilter); err != nil {
		return nil, err
	}
	unfiltered := r.Query.Get("filter") == ""
	rows, err := allocList.Page(r, scope, func(a *state.Alloc) bool {
		return unfiltered || matches(filtered{a.View(r.State), a.JobType, a.JobVersion})
	})
	stubs := make([]*api.AllocationListStub, len(rows))
	for i, a := range rows {
		stubs[i] = a.Stub()
		if resources {
			stubs[i].AllocatedResources = a.AllocatedResources(a.Spec(r.State).LookupTaskGroup(a.Group))
		}
		if !tasks && r.Query.Get("task_states") != "" {
			stubs[i].TaskStates = nil
		}
	}
	return stubs, err
}

func listOfJob(r *route.Request) (any, error) {
	all, err := r.Bool("all")
	if err != nil {
		return nil, err
	}
	ref := job.RefInPath(r)
	j := state.GetJob(r.State, ref)
	return route.Filter(r, Stubs(state.AllocsByJob.Find(r.State, ref.Key()), func(a *state.Alloc) bool {
		return all || j == nil || a.JobCreateIndex == j.CreateIndex
	}))
}

func listOnNode(r *route.Request) (any, error) {
	views := []*api.Allocation{}
	for a := range state.AllocsByNode.Find(r.State, r.PathValue("id")) {
		if r.FilterRow(acl.ReadJob.OnStored(a.Job.Namespace)) {
			views = append(views, a.View(r.State))
		}
	}
	return route.Filter(r, views)
}

func stopOne(r *route.Request) (any, error) {
	a, err := Require(r, r.PathValue("id"), acl.AllocLifecycle)
	if err != nil {
		return nil, err
	}
	noShutdownDelay, badDelay := r.Bool("no_shutdown_delay")
	reschedule, err := r.Bool("reschedule")
	if err = cmp.Or(badDelay, err); err != nil {
		return nil, err
	}
	e, err := state.StopAlloc.Run(r.Context(), r, state.StopAllocRequest{ID: a.ID, NoShutdownDelay: noShutdownDelay, Reschedule: reschedule})
	if err != nil {
		return nil, err
	}
	return struct {
		EvalID string
		Index  uint64
	}{e.ID, e.CreateIndex}, nil
}
