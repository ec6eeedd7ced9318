package job

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/state"
)

var (
	readJob  = []acl.Permission{acl.ReadJob}
	allEvals = route.Watching(state.Evals.Topic())
)

var evalRoutes = []route.Route{{
	Pattern: "GET /v1/evaluations", Doc: "List evaluations (`?prefix`, `?job`, `?status`)", Filters: readJob, Watch: allEvals, FromZero: true,
	Handle: func(r *route.Request) (any, error) {
		scope, keep, err := evalSelection(r)
		if err != nil {
			return nil, err
		}
		return evalList.Page(r, scope, keep)
	},
}, {
	Pattern: "GET /v1/evaluations/count", Doc: "Count evaluations", Filters: readJob, Watch: allEvals, Handle: countEvals,
}, {
	Pattern: "GET /v1/evaluation/{id}", Doc: "Read an evaluation (`?related`)", Filters: readJob, Watch: allEvals, Handle: readEval,
}, {
	Pattern: "DELETE /v1/evaluations", Doc: "Delete evaluations, while the scheduler is paused", Needs: []acl.Need{acl.ACLWrite.Need()}, Handle: deleteEvals,
}, {
	Pattern: "GET /v1/job/{job}/evaluations", Doc: "List a job's evaluations", Needs: ReadNeeds, Watch: Watch, FromZero: true,
	Handle: func(r *route.Request) (any, error) {
		return route.Filter(r, slices.Collect(state.EvalsByJob.Find(r.State, RefInPath(r).Key())))
	},
}}

// RequireEval returns the evaluation of a route with the wildcard {id}; see authz.RequireForRow.
func RequireEval(r *route.Request) (*api.Evaluation, error) {
	e := state.Evals.Get(r.State, r.PathValue("id"))
	return e, authz.RequireForRow(r, "eval", cmp.Or(e, new(api.Evaluation)).Namespace, acl.ReadJob)
}

var evalList = AgeList[api.Evaluation]{
	Table: state.Evals, ByAge: state.EvalsByAge, Place: func(e *api.Evaluation) (string, uint64) { return e.Namespace, e.CreateIndex },
}

// evalSelection returns the namespaces that a request may see, and the test of its ?job, ?status and ?filter.
func evalSelection(r *route.Request) (scope authz.Scope, keep func(*api.Evaluation) bool, err error) {
	scope, err = authz.ListScope(r, acl.ReadJob)
	if err != nil {
		return scope, nil, err
	}
	matches, err := route.Matcher[*api.Evaluation](r)
	jobID := r.Query.Get("job")
	status := r.Query.Get("status")
	return scope, func(e *api.Evaluation) bool {
		return cmp.Or(jobID, e.JobID) == e.JobID && cmp.Or(status, e.Status) == e.Status && matches(e)
	}, err
}

func countEvals(r *route.Request) (any, error) {
	scope, keep, err := evalSelection(r)
	if err != nil {
		return nil, err
	}
	var reply api.EvalCountResponse
	prefix := strings.ToLower(r.Query.Get("prefix"))
	for e := range state.Evals.Scan(r.State, scope.IDPrefix(prefix)) {
		if scope.Includes(e.Namespace) && strings.HasPrefix(e.ID, prefix) && keep(e) {
			reply.Count++
		}
	}
	return reply, nil
}

func readEval(r *route.Request) (any, error) {
	e, err := RequireEval(r)
	if err != nil {
		return nil, err
	}
	related, err := r.Bool("related")
	r.SetIndex(max(e.ModifyIndex, r.State.Floor()))
	if !related {
		return e, err
	}
	view := *e
	view.RelatedEvals = []*api.EvaluationStub{}
	seen := map[string]bool{e.ID: true}
	for queue := []*api.Evaluation{e}; len(queue) > 0; queue = queue[1:] {
		for _, id := range []string{queue[0].PreviousEval, queue[0].NextEval, queue[0].BlockedEval} {
			if e := state.Evals.Get(r.State, id); e != nil && !seen[id] {
				seen[id] = true
				queue = append(queue, e)
				view.RelatedEvals = append(view.RelatedEvals, &api.EvaluationStub{
					ID: e.ID, Priority: e.Priority, Type: e.Type, TriggeredBy: e.TriggeredBy, Namespace: e.Namespace, JobID: e.JobID, NodeID: e.NodeID,
					DeploymentID: e.DeploymentID, Status: e.Status, StatusDescription: e.StatusDescription, WaitUntil: e.WaitUntil,
					NextEval: e.NextEval, PreviousEval: e.PreviousEval, BlockedEval: e.BlockedEval,
					CreateIndex: e.CreateIndex, ModifyIndex: e.ModifyIndex, CreateTime: e.CreateTime, ModifyTime: e.ModifyTime,
				})
			}
		}
	}
	return view, nil
}

func deleteEvals(r *route.Request) (any, error) {
	var body api.EvalDeleteRequest
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	if (body.Filter == "") == (len(body.EvalIDs) == 0) {
		return nil, wire.BadRequest("evals must be deleted by either ID or filter")
	}
	if body.Filter != "" {
		r.Query = map[string][]string{"filter": {body.Filter}}
		rows, err := route.Filter(r, slices.Collect(state.Evals.Scan(r.State, "")))
		if err != nil {
			return nil, err
		}
		for _, e := range rows {
			body.EvalIDs = append(body.EvalIDs, e.ID)
		}
	}
	return state.DeleteEvals.Run(r.Context(), r, body.EvalIDs)
}

func evaluateJob(r *route.Request) (any, error) {
	var body api.JobEvaluateRequest
	if err := r.DecodeOptional(&body); err != nil {
		return nil, err
	}
	if err := checkBodyTarget(r); err != nil {
		return nil, err
	}
	return state.EvaluateJob.Run(r.Context(), r, state.EvaluateRequest{JobRef: RefInPath(r), Force: body.EvalOptions.ForceReschedule})
}
