package keys

import (
	"slices"

	"muster/internal/auth/identity"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// An allocation's tokens are limited by the submitter of the version that it runs. That
// changes with an update in place, and when the job is submitted again unchanged.
func init() {
	identity.Scheduler.Submitter = func(s *store.Snapshot, allocID string) string {
		if a := state.Allocs.Get(s, allocID); a != nil {
			return submitterOf(s, a)
		}
		return ""
	}
	identity.Scheduler.Workload = func(s *store.Snapshot, allocID string) identity.Workload {
		a := state.Allocs.Get(s, allocID)
		if a == nil {
			return identity.Workload{}
		}
		return identity.Workload{Namespace: a.Job.Namespace, JobID: state.ClaimedJobID(a.Spec(s))}
	}
	identity.Scheduler.Namespaces = func(s *store.Snapshot) (names []string) {
		for _, n := range state.ListNamespaces(s) {
			names = append(names, n.Name)
		}
		slices.Sort(names)
		return names
	}
	state.Allocs.OnChangeSince(store.Level2, "31-renew-tokens", func(tx *store.Tx, before, after *state.Alloc) {
		updated := before != nil && after != nil && before.SpecIndex != after.SpecIndex
		if updated && submitterOf(tx.Snapshot, before) != submitterOf(tx.Snapshot, after) {
			identity.RenewAllocation(tx, after.ID)
		}
	})
	state.JobVersions.OnChangeSince(store.Level2, "30-renew-tokens", func(tx *store.Tx, before, after *state.JobVersion) {
		if before == nil || after == nil || before.Submitter == after.Submitter {
			return
		}
		for _, a := range slices.Collect(state.AllocsByJob.Find(tx.Snapshot, state.JobRefOf(after.Spec).Key())) {
			if a.SpecIndex == *after.Spec.JobModifyIndex {
				identity.RenewAllocation(tx, a.ID)
			}
		}
	})
}

func submitterOf(s *store.Snapshot, a *state.Alloc) string {
	return state.SubmitterAt(s, a.Job, a.SpecIndex)
}
