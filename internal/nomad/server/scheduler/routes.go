package scheduler

import (
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/state"
)

var planning = authz.SubmitJobOr("plan-job")

// Routes returns the routes that plan a job or a drain, and change nothing.
func Routes(jobs *job.Service) []route.Route {
	return []route.Route{{
		Pattern: "PUT /v1/job/{job}/plan", Doc: "Show what running a job would change and place, and change nothing; submit-job or plan-job will do, with the rights to its volumes and Consul services",
		Checks: planning, MayCheck: job.RunPermissions, Filters: []acl.Permission{acl.ReadJob}, MaxBody: job.MaxBody,
		Handle: func(r *route.Request) (any, error) { return dryRun(r, jobs) },
	}, {
		Pattern: "GET " + nodeapi.DrainPlanPath + "{id}", Doc: "Say what a drain of a node would move, and what would have nowhere to go (`?ignore_system`)",
		Needs: []acl.Need{acl.NomadNodeRead.Need()}, Filters: []acl.Permission{acl.ReadJob}, Handle: dryRunDrain,
	}}
}

func dryRunDrain(r *route.Request) (any, error) {
	ignoreSystem, err := r.Bool("ignore_system")
	if err != nil {
		return nil, err
	}
	if state.Nodes.Get(r.State, r.PathValue("id")) == nil {
		return nil, state.ErrNodeNotFound
	}
	allows := func(need acl.Need) bool { return need.Permission == acl.NomadNodeRead || r.FilterRow(need) }
	plan := planDrain(r.State, r.PathValue("id"), ignoreSystem, allows)
	r.SetQueryHeaders(r.State.Index)
	return plan, r.Require() // an idle node's plan holds no row
}

func dryRun(r *route.Request, jobs *job.Service) (any, error) {
	var body api.JobPlanRequest
	if err := job.DecodeAndAuthorize(r, planning, &body, &body.Job); err != nil {
		return nil, err
	}
	warnings, err := jobs.Prepare(r, body.Job)
	if err != nil {
		return nil, job.InvalidJob(err, nil)
	}
	submitter, err := jobs.Authorize(r, body.Job, acl.Permission.On)
	if err != nil {
		return nil, err
	}
	rightsWarnings, err := jobs.SubmitterWarnings(r, body.Job, submitter)
	if err != nil {
		return nil, err
	}
	planWarnings, err := jobs.PlanWarnings(r, body.Job, submitter)
	if err != nil {
		return nil, err
	}
	ref := state.JobRefOf(body.Job)
	now := time.Now()
	view := newClusterView(r.State, schedulableNodes(r.State), now, [32]byte{})
	warnings = slices.Concat(warnings, rightsWarnings, planWarnings, view.nodeWarnings(body.Job))
	reply := api.JobPlanResponse{Warnings: job.Warnings(warnings), NextPeriodicLaunch: job.NextLaunch(body.Job, now)}
	spec := state.NextVersion(r.State, body.Job, r.State.Index+1)
	var old *api.Job
	if j := state.GetJob(r.State, ref); j != nil {
		old = j.Current(r.State).Spec
		reply.JobModifyIndex = j.SpecIndex
		if jobspec.Same(old, spec) {
			spec = old
		}
	}
	eval := api.Evaluation{Status: api.EvalStatusPending, TriggeredBy: state.TriggerJobRegister, Priority: *spec.Priority}
	p := decide(view, ref, spec, eval, true)
	reply.Annotations = &api.PlanAnnotations{DesiredTGUpdates: p.annotations}
	reply.FailedTGAllocs = p.Eval.FailedTGAllocs
	for _, e := range p.NewEvals {
		e.Namespace = ref.Namespace
		e.JobID = ref.ID
		e.Type = *spec.Type
		reply.CreatedEvals = append(reply.CreatedEvals, &e)
	}
	groups := map[string]string{}
	for _, a := range p.Places {
		groups[a.ID] = a.Group
	}
	for _, s := range p.Stops {
		if s.PreemptedBy == "" {
			continue
		}
		if a := state.Allocs.Get(r.State, s.ID); r.FilterRow(acl.ReadJob.OnStored(a.Job.Namespace)) {
			reply.Annotations.PreemptedAllocs = append(reply.Annotations.PreemptedAllocs, a.Stub())
			p.updates(groups[s.PreemptedBy]).Preemptions++
		}
	}
	if body.Diff {
		reply.Diff = jobspec.Diff(old, spec, true)
		jobspec.Annotate(reply.Diff, p.annotations)
	}
	r.SetQueryHeaders(r.State.Index)
	return reply, nil
}
