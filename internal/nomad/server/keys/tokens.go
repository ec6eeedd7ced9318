package keys

import (
	"slices"

	"muster/internal/auth/login"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// The tokens that an allocation's identities log in for end with the allocation.
func init() {
	state.Allocs.OnChange("30-end-tokens", func(tx *store.Tx, before, after *state.Alloc) {
		if isLive(before) && !isLive(after) {
			login.EndAllocation(tx, before.ID)
		}
	})
}

// An allocation's tokens are limited by the submitter of the version that it runs. That
// changes with an update in place, and when the job is submitted again unchanged.
func init() {
	state.Allocs.OnChangeSince(store.Level2, "31-renew-tokens", func(tx *store.Tx, before, after *state.Alloc) {
		updated := before != nil && after != nil && before.SpecIndex != after.SpecIndex
		if updated && submitterOf(tx.Snapshot, before) != submitterOf(tx.Snapshot, after) {
			login.RenewAllocation(tx, after.ID)
		}
	})
	state.JobVersions.OnChangeSince(store.Level2, "30-renew-tokens", func(tx *store.Tx, before, after *state.JobVersion) {
		if before == nil || after == nil || before.Submitter == after.Submitter {
			return
		}
		for _, a := range slices.Collect(state.AllocsByJob.Find(tx.Snapshot, state.JobRefOf(after.Spec).Key())) {
			if a.SpecIndex == *after.Spec.JobModifyIndex {
				login.RenewAllocation(tx, a.ID)
			}
		}
	})
}

func submitterOf(s *store.Snapshot, a *state.Alloc) string {
	return state.SubmitterAt(s, a.Job, a.SpecIndex)
}
