package keys

import (
	"iter"
	"slices"

	"muster/internal/auth/identity"
	"muster/internal/nomad/server/alloc"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/namespace"
	"muster/internal/store"
)

// An allocation's tokens are limited by the submitter of the version that it runs. That
// changes with an update in place, and when the job is submitted again unchanged.
func init() {
	identity.Scheduler.Submitter = func(s *store.Snapshot, allocID string) string {
		if a := alloc.Table.Get(s, allocID); a != nil {
			return submitterOf(s, a)
		}
		return ""
	}
	identity.Scheduler.Workload = func(s *store.Snapshot, allocID string) identity.Workload {
		a := alloc.Table.Get(s, allocID)
		if a == nil {
			return identity.Workload{}
		}
		return identity.Workload{Namespace: a.Job.Namespace, JobID: job.ClaimedID(a.Spec(s))}
	}
	identity.Scheduler.Namespaces = func(s *store.Snapshot) (names []string) {
		for _, n := range namespace.All(s) {
			names = append(names, n.Name)
		}
		slices.Sort(names)
		return names
	}
	job.ActiveVersions = activeVersions
	alloc.Table.OnChangeSince(store.Level2, "31-renew-tokens", func(tx *store.Tx, before, after *alloc.Alloc) {
		updated := before != nil && after != nil && before.SpecIndex != after.SpecIndex
		if updated && submitterOf(tx.Snapshot, before) != submitterOf(tx.Snapshot, after) {
			identity.RenewAllocation(tx, after.ID)
		}
	})
	job.Versions.OnChangeSince(store.Level2, "30-renew-tokens", func(tx *store.Tx, before, after *job.Version) {
		if before == nil || after == nil || before.Submitter == after.Submitter {
			return
		}
		for _, a := range slices.Collect(alloc.ByJob.Find(tx.Snapshot, job.RefOf(after.Spec).Key())) {
			if a.SpecIndex == *after.Spec.JobModifyIndex {
				identity.RenewAllocation(tx, a.ID)
			}
		}
	})
}

func submitterOf(s *store.Snapshot, a *alloc.Alloc) string {
	return job.SubmitterAt(s, a.Job, a.SpecIndex)
}

func activeVersions(s *store.Snapshot, ref job.Ref) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for a := range alloc.ByJob.Find(s, ref.Key()) {
			if a.Active() && !yield(a.SpecIndex) {
				return
			}
		}
	}
}
