package alloc

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/node"
	"muster/internal/store"
)

// Routes returns the routes for allocations.
func Routes() []route.Route {
	readJob, readNode := []acl.Permission{acl.ReadJob}, []acl.Need{acl.NomadNodeRead.Need()}
	onNode := func(r *route.Request) store.Topic { return store.Exactly(onNodeTopic + r.PathValue("id")) }
	return []route.Route{assignmentsRoute, reportsRoute, unlistedRoute, {
		Pattern: "GET /v1/allocations", Doc: "List allocations (`?prefix`, `?resources`, `?task_states`)",
		Filters: readJob, Watch: route.Watching(Table.Topic()), FromZero: true, Handle: list,
	}, {
		Pattern: "GET /v1/allocation/{id}", Doc: "Read an allocation", Filters: readJob, Watch: watchOne,
		Handle: func(r *route.Request) (any, error) {
			a, err := Reach(r, r.PathValue("id"), acl.ReadJob)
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
		Needs: job.Reading, Watch: job.Watch, FromZero: true, Handle: listOfJob,
	}, {
		Pattern: "GET /v1/evaluation/{id}/allocations", Doc: "List the allocations that an evaluation placed or updated",
		Filters: readJob, Watch: route.Watching(Table.Topic()), FromZero: true,
		Handle: func(r *route.Request) (any, error) {
			if job.Evals.Get(r.State, r.PathValue("id")) == nil && r.Allows(acl.ReadJob.Over(acl.Tree, "")) {
				return []struct{}{}, nil
			}
			e, err := job.ReachEval(r)
			if err != nil {
				return nil, err
			}
			return Stubs(ByJob.Find(r.State, job.RefOfEval(e).Key()), func(a *Alloc) bool { return a.EvalID == e.ID }), nil
		},
	}, {
		Pattern: "GET /v1/node/{id}/allocations", Doc: "List a node's allocations, in every namespace that the token may read",
		Needs: readNode, Filters: readJob, Watch: onNode, Handle: listOnNode,
	}, {
		Pattern: "GET " + TotalsPath("{id}"), Doc: "Read a node's capacity and true load, hidden allocations included", Needs: readNode, Watch: onNode,
		Handle: func(r *route.Request) (any, error) {
			if n := node.Table.Get(r.State, r.PathValue("id")); n != nil {
				return totalsOf(r.State, n), nil
			}
			return nil, node.ErrNotFound
		},
	}, {
		Pattern: "GET /v1/muster/nodes/totals", Doc: "Read the same of every node, by its ID", Needs: readNode,
		Handle: func(r *route.Request) (any, error) {
			totals := map[string]Totals{}
			for n := range node.Table.Scan(r.State, "") {
				totals[n.ID] = totalsOf(r.State, n)
			}
			return totals, nil
		},
	}}
}

// Reach returns the allocation with that ID to a caller that holds one of permissions in its namespace; see namespace.Reach.
func Reach(r *route.Request, id string, permissions ...acl.Permission) (*Alloc, error) {
	a := Table.Get(r.State, id)
	return a, authz.RequireForRow(r, "alloc", cmp.Or(a, new(Alloc)).Job.Namespace, permissions...)
}

func watchOne(r *route.Request) store.Topic {
	if a := Table.Get(r.State, r.PathValue("id")); a != nil {
		return store.Exactly(onNodeTopic + a.NodeID)
	}
	return Table.Topic()
}

// Stubs lists the allocations that keep accepts, and is never nil.
func Stubs(allocs iter.Seq[*Alloc], keep func(*Alloc) bool) []*api.AllocationListStub {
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

func list(r *route.Request) (any, error) {
	sight, err := authz.ListScope(r, acl.ReadJob)
	if err != nil {
		return nil, err
	}
	resources, badResources := r.Bool("resources")
	tasks, badTasks := r.Bool("task_states")
	matches, badFilter := route.Matcher[filtered](r)
	if err := cmp.Or(badResources, badTasks, badFilter); err != nil {
		return nil, err
	}
	var rows []*Alloc
	prefix := strings.ToLower(r.Query.Get("prefix"))
	for a := range Table.Scan(r.State, sight.IDPrefix(prefix)) {
		if sight.Includes(a.Job.Namespace) && strings.HasPrefix(a.ID, prefix) &&
			(r.Query.Get("filter") == "" || matches(filtered{a.View(r.State), a.JobType, a.JobVersion})) {
			rows = append(rows, a)
		}
	}
	rows, err = route.Page(r, rows, func(a *Alloc) string { return job.PageKey(a.CreateIndex, a.ID) })
	stubs := make([]*api.AllocationListStub, len(rows))
	for i, a := range rows {
		if stubs[i] = a.Stub(); resources {
			stubs[i].AllocatedResources = a.resources(a.Spec(r.State).LookupTaskGroup(a.Group))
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
	ref := job.Named(r)
	j := job.Get(r.State, ref)
	return route.Filter(r, Stubs(ByJob.Find(r.State, ref.Key()), func(a *Alloc) bool {
		return all || j == nil || a.JobCreateIndex == j.CreateIndex
	}))
}

func listOnNode(r *route.Request) (any, error) {
	views := []*api.Allocation{}
	for a := range ByNode.Find(r.State, r.PathValue("id")) {
		if r.FilterRow(acl.ReadJob.OnStored(a.Job.Namespace)) {
			views = append(views, a.View(r.State))
		}
	}
	return route.Filter(r, views)
}

type stopping struct {
	ID                          string
	NoShutdownDelay, Reschedule bool
}

var stop = store.NewCommand("allocation-stop", func(tx *store.Tx, c stopping) (*api.Evaluation, error) {
	a := Table.Get(tx.Snapshot, c.ID)
	if a == nil {
		return nil, wire.NotFound("alloc not found")
	}
	next := *a
	next.Migrate, next.NoShutdownDelay, next.ForceReschedule = true, c.NoShutdownDelay, c.Reschedule || a.Status == api.AllocClientStatusFailed
	Save(tx, next)
	return job.Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: job.AllocStopped}), nil
})

func stopOne(r *route.Request) (any, error) {
	a, err := Reach(r, r.PathValue("id"), acl.AllocLifecycle)
	if err != nil {
		return nil, err
	}
	hurry, badHurry := r.Bool("no_shutdown_delay")
	reschedule, err := r.Bool("reschedule")
	if err = cmp.Or(badHurry, err); err != nil {
		return nil, err
	}
	e, err := stop.Run(r.Context(), r, stopping{a.ID, hurry, reschedule})
	if err != nil {
		return nil, err
	}
	return struct {
		EvalID string
		Index  uint64
	}{e.ID, e.CreateIndex}, nil
}

// A job's own commands reach its allocations through these.
func init() {
	mark := func(applies func(*Alloc) bool, edit func(*Alloc)) func(*store.Tx, job.Ref) {
		return func(tx *store.Tx, ref job.Ref) {
			for _, a := range slices.Collect(ByJob.Find(tx.Snapshot, ref.Key())) {
				if next := *a; applies(a) {
					edit(&next)
					Want(tx, next)
				}
			}
		}
	}
	job.SkipShutdownDelay = mark(func(a *Alloc) bool { return !a.Ended() }, func(a *Alloc) { a.NoShutdownDelay = true })
	job.ForceReschedule = mark(func(a *Alloc) bool { return !a.Stopped && a.Status == api.AllocClientStatusFailed }, func(a *Alloc) { a.ForceReschedule = true })
}
