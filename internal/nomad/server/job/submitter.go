package job

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/auth/login"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// This file limits a job to the Consul rights of whoever submitted it.

// limitsRights reports whether a job that r submits will be held to its submitter's rights.
func (svc *Service) limitsRights(r *route.Request) bool {
	return svc.Logins.LimitsJobs() && r.State.Level >= store.Level2
}

// Authorize requires what a prepared job's Consul services need, and returns the caller as the job's submitter.
// That is nil where none is recorded. on is Permission.On, or OnStored if the caller cannot know the services' names.
func (svc *Service) Authorize(r *route.Request, spec *api.Job, on func(acl.Permission, string) acl.Need) (*identity.Submitter, error) {
	if err := svc.authorizeGateways(r, spec); err != nil {
		return nil, err
	}
	if !svc.limitsRights(r) {
		return nil, nil
	}
	lacking := svc.findMissingRights(r.State, spec, on, r.Uses)
	if err := r.Require(lacking.needs...); err != nil {
		advice := lacking.advice(spec)
		if refusal, ok := errors.AsType[*guard.Refusal](err); ok && r.Caller.Anonymous { // its refusal is a single line
			advice = slices.Insert(advice, 0, "decision: "+refusal.Decision, "to allow: send a token whose policy has "+acl.Grant(lacking.needs[0]))
		}
		return nil, fmt.Errorf("%w\n%s", err, strings.Join(advice, "\n"))
	}
	return svc.Identity.SubmitterOf(r)
}

// SubmitterWarnings says what a prepared job loses by getting the submitter that Authorize returned, or that it cannot have one yet,
// and what its gateways lack.
func (svc *Service) SubmitterWarnings(r *route.Request, spec *api.Job, submitter *identity.Submitter) ([]string, error) {
	if svc.Logins.LimitsJobs() && !svc.limitsRights(r) {
		return []string{"the job is not held to its submitter's Consul rights while a server is older: submit it again once all are upgraded"}, nil
	}
	warnings := svc.gatewayWarnings(r, spec)
	j := state.GetJob(r.State, state.JobRefOf(spec))
	if submitter == nil || j == nil {
		return warnings, nil
	}
	lost, err := svc.Logins.LostReads(r.State, readingTasks(spec), j.Current(r.State).Submitter, submitter)
	if lost == nil {
		return warnings, err
	}
	var permissions []string
	for _, need := range lost { // the names would be those of another token's rules
		permissions = append(permissions, string(need.Permission))
	}
	return append(warnings, fmt.Sprintf("the job gets this caller's Consul rights, which have less of %s than it had: its templates and tasks may now be refused, "+
		"or find lists shortened. Add what they read to this token's policies, or grant it by a binding rule", strings.Join(permissions, ", "))), nil
}

// readingTasks returns the first maxNamed of a job's tasks that have a template or a consul block.
func readingTasks(spec *api.Job) (tasks []login.Workload) {
	for _, group := range spec.TaskGroups {
		for _, task := range group.Tasks {
			if reads := len(task.Templates) > 0 || task.Consul != nil || group.Consul != nil; reads && len(tasks) < maxNamed {
				tasks = append(tasks, login.Workload{Namespace: *spec.Namespace, JobID: state.ClaimedJobID(spec), IsTask: true, Task: task.Name})
			}
		}
	}
	return tasks
}

// runsUnlimited reports whether an allocation of the job runs a version with no submitter, as one may beside canaries or after a failed deployment.
func runsUnlimited(s *store.Snapshot, ref state.JobRef) bool {
	for a := range state.AllocsByJob.Find(s, ref.Key()) {
		if a.Active() && state.SubmitterAt(s, ref, a.SpecIndex) == "" {
			return true
		}
	}
	return false
}

// Unlimited returns the jobs that run, or can still run, a version with no submitter on record. A child is left out while its parent is among them.
func Unlimited(s *store.Snapshot) (jobs []state.JobRef) {
	unlimited := func(j *state.Job) bool { return j != nil && !j.Stopped && j.Current(s).Submitter == "" }
	for j := range state.Jobs.Scan(s, "") {
		finished := jobspec.IsBatch(j.Type) && j.Status == state.JobDead && !j.IsParent()
		parent := state.GetJob(s, state.JobRef{Namespace: j.Namespace, ID: j.ParentID})
		if (unlimited(j) && !finished || runsUnlimited(s, j.JobRef)) && !unlimited(parent) {
			jobs = append(jobs, j.JobRef)
		}
	}
	return jobs
}
