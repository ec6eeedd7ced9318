package job

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/store"
)

// This file keeps a job to the Consul rights of whoever submitted it.

var bySubmitter = store.NewIndex(Versions, func(v *Version) []string { return only(v.Submitter != "", v.Submitter) })

func init() {
	Versions.OnChangeSince(store.Level2, "20-submitters", func(tx *store.Tx, before, _ *Version) {
		if before != nil && before.Submitter != "" && bySubmitter.First(tx.Snapshot, before.Submitter) == nil {
			identity.ForgetSubmitter(tx, before.Submitter)
		}
	})
}

// SubmitterAt returns the Submitter of the version of a job that has that JobModifyIndex.
func SubmitterAt(s *store.Snapshot, ref Ref, specIndex uint64) string {
	if v := Versions.Get(s, versionKey(ref, specIndex)); v != nil {
		return v.Submitter
	}
	return ""
}

// keepSubmitter stores the revision's submitter, and returns the ID of the one that the job is to have.
// It is read here and not by the handler, because an unchanged submission replaces it without a new version.
func (c revision) keepSubmitter(tx *store.Tx) string {
	if c.Submitter == nil {
		return SubmitterAt(tx.Snapshot, c.Ref, c.Prior)
	}
	identity.KeepSubmitter(tx, *c.Submitter)
	return c.Submitter.ID
}

// setSubmitter gives the job's current version another submitter, and changes nothing else.
func setSubmitter(tx *store.Tx, ref Ref, submitter string) {
	if v := *Get(tx.Snapshot, ref).Current(tx.Snapshot); v.Submitter != submitter {
		v.Submitter = submitter
		Versions.Put(tx, &v)
	}
}

// limits reports whether a job that r submits will be held to its submitter's rights.
func (svc *Service) limits(r *route.Request) bool {
	return svc.Identity.LimitsJobs() && r.State.Level >= store.Level2
}

// Authorize requires what a prepared job's Consul services need, and returns the caller as the job's submitter.
// That is nil where none is recorded. on is Permission.On, or OnStored if the caller cannot know the services' names.
func (svc *Service) Authorize(r *route.Request, spec *api.Job, on func(acl.Permission, string) acl.Need) (*identity.Submitter, error) {
	if !svc.limits(r) {
		return nil, nil
	}
	lacking := svc.missing(r.State, spec, on, r.Uses)
	if err := r.Require(lacking.needs...); err != nil {
		advice := lacking.advice(spec)
		if refusal, ok := errors.AsType[*guard.Refusal](err); ok && r.Caller.Anonymous { // its refusal is a single line
			advice = slices.Insert(advice, 0, "decision: "+refusal.Decision, "to allow: send a token whose policy has "+acl.Grant(lacking.needs[0]))
		}
		return nil, fmt.Errorf("%w\n%s", err, strings.Join(advice, "\n"))
	}
	return svc.Identity.SubmitterOf(r)
}

// SubmitterWarnings says what a prepared job loses by getting the submitter that Authorize returned, or that it cannot have one yet.
func (svc *Service) SubmitterWarnings(r *route.Request, spec *api.Job, submitter *identity.Submitter) ([]string, error) {
	if svc.Identity.LimitsJobs() && !svc.limits(r) {
		return []string{"the job is not held to its submitter's Consul rights while a server is older: submit it again once all are upgraded"}, nil
	}
	j := Get(r.State, RefOf(spec))
	if submitter == nil || j == nil {
		return nil, nil
	}
	lost, err := svc.Identity.LostReads(r.State, readingTasks(spec), j.Current(r.State).Submitter, submitter)
	if lost == nil {
		return nil, err
	}
	var permissions []string
	for _, need := range lost { // the names would be those of another token's rules
		permissions = append(permissions, string(need.Permission))
	}
	return []string{fmt.Sprintf("the job gets this caller's Consul rights, which have less of %s than it had: its templates and tasks may now be refused, "+
		"or find lists shortened. Add what they read to this token's policies, or grant it by a binding rule", strings.Join(permissions, ", "))}, nil
}

// readingTasks returns the first maxNamed of a job's tasks that have a template or a consul block.
func readingTasks(spec *api.Job) (tasks []identity.Workload) {
	for _, group := range spec.TaskGroups {
		for _, task := range group.Tasks {
			if reads := len(task.Templates) > 0 || task.Consul != nil || group.Consul != nil; reads && len(tasks) < maxNamed {
				tasks = append(tasks, identity.Workload{Namespace: *spec.Namespace, JobID: ClaimedID(spec), IsTask: true, Task: task.Name})
			}
		}
	}
	return tasks
}

// ClaimedID returns the job's ID as its workloads' identities state it: a child has its parent's.
func ClaimedID(spec *api.Job) string {
	return cmp.Or(*cmp.Or(spec.ParentID, new(string)), *spec.ID)
}

// ActiveVersions yields the SpecIndex of each of a job's allocations that is meant to run and has not ended.
// A package that knows allocations sets it, in init.
var ActiveVersions func(*store.Snapshot, Ref) iter.Seq[uint64]

// runsUnlimited reports whether an allocation of the job runs a version with no submitter, as one may beside canaries or after a failed deployment.
func runsUnlimited(s *store.Snapshot, ref Ref) bool {
	for specIndex := range ActiveVersions(s, ref) {
		if SubmitterAt(s, ref, specIndex) == "" {
			return true
		}
	}
	return false
}

// Unlimited returns the jobs that run, or can still run, a version with no submitter on record. A child is left out while its parent is among them.
func Unlimited(s *store.Snapshot) (jobs []Ref) {
	unlimited := func(j *Job) bool { return j != nil && !j.Stopped && j.Current(s).Submitter == "" }
	for j := range Table.Scan(s, "") {
		isBatch := j.Type == api.JobTypeBatch || j.Type == api.JobTypeSysbatch
		finished := isBatch && j.Status == Dead && !j.IsParent()
		if (unlimited(j) && !finished || runsUnlimited(s, j.Ref)) && !unlimited(Get(s, Ref{j.Namespace, j.ParentID})) {
			jobs = append(jobs, j.Ref)
		}
	}
	return jobs
}
