package job

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/state"
)

func read(r *route.Request, j *state.Job) any {
	r.SetIndex(max(j.ModifyIndex, r.State.Floor()))
	return j.View(r.State)
}

func readSummary(r *route.Request, j *state.Job) any {
	r.SetIndex(max(j.SummaryIndex, r.State.Floor()))
	return j.SummaryView()
}

func withJob(view func(*route.Request, *state.Job) any) func(*route.Request) (any, error) {
	return func(r *route.Request) (any, error) {
		if j := state.GetJob(r.State, RefInPath(r)); j != nil {
			return view(r, j), nil
		}
		return nil, state.ErrJobNotFound
	}
}

func list(r *route.Request, inPool string) (any, error) {
	scope, err := authz.ListScope(r, acl.ListJobs)
	if err != nil {
		return nil, err
	}
	meta, badMeta := r.Bool("meta")
	matches, badFilter := route.Matcher[*api.Job](r)
	if err := cmp.Or(badMeta, badFilter); err != nil {
		return nil, err
	}
	var rows []*state.Job
	prefix := r.Query.Get("prefix")
	unfiltered := r.Query.Get("filter") == ""
	for j := range state.Jobs.Scan(r.State, scope.Prefix(prefix)) {
		if scope.Includes(j.Namespace) && strings.HasPrefix(j.ID, prefix) && state.PoolCovers(inPool, j.NodePool) && (unfiltered || matches(filterView(r, j))) {
			rows = append(rows, j)
		}
	}
	rows, err = route.Page(r, rows, func(j *state.Job) string {
		return j.Namespace + "." + strings.ReplaceAll(url.PathEscape(j.ID), "%2F", "/")
	})
	stubs := make([]*jobStub, len(rows))
	for i, j := range rows {
		spec := j.Current(r.State).Spec
		stubs[i] = &jobStub{NodePool: j.NodePool, JobListStub: api.JobListStub{
			ID: j.ID, ParentID: j.ParentID, Name: *spec.Name, Namespace: j.Namespace, Datacenters: spec.Datacenters, Type: j.Type, Priority: *spec.Priority,
			Periodic: j.Periodic, ParameterizedJob: j.Parameterized, Stop: j.Stopped, Status: j.Status, JobSummary: j.SummaryView(),
			CreateIndex: j.CreateIndex, ModifyIndex: j.ModifyIndex, JobModifyIndex: j.SpecIndex, SubmitTime: *spec.SubmitTime,
		}}
		if meta {
			stubs[i].Meta = spec.Meta
		}
	}
	return stubs, err
}

type jobStub struct {
	api.JobListStub
	NodePool string
}

// filterView is what ?filter may look at. A token that may only list jobs must not
// learn their groups through filters, so for that token the groups are left out.
func filterView(r *route.Request, j *state.Job) *api.Job {
	view := j.View(r.State)
	if !r.Caller.Authorizer.Allows(acl.ReadJob.On(j.Namespace)) {
		view.TaskGroups = nil
		view.Payload = nil
		view.Constraints = nil
		view.Affinities = nil
		view.Spreads = nil
	}
	return view
}

func listActions(r *route.Request, j *state.Job) any {
	type action struct {
		*api.Action
		TaskName, TaskGroupName string
	}
	actions := []action{}
	for _, group := range j.Current(r.State).Spec.TaskGroups {
		for _, task := range group.Tasks {
			for _, a := range task.Actions {
				actions = append(actions, action{a, task.Name, *group.Name})
			}
		}
	}
	return actions
}
