package state

import (
	"iter"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// Calm reports whether the allocation and all its tasks run, with no restart, and it has not been found unhealthy.
func (a *Alloc) Calm() bool {
	return a.Status == api.AllocClientStatusRunning && (a.Health == nil || a.Health.Healthy) && a.Tasks.Steady()
}

// Steady reports whether the allocation is calm, meant to run and no canary. Most of a large cluster's
// allocations are, and a reader that needs no more than their number can leave them unread.
func (a *Alloc) Steady() bool { return a.Calm() && a.Active() && !a.Canary }

// UnsteadyAllocsByJob finds the allocations that are not steady, by JobRef.Key.
var UnsteadyAllocsByJob = store.NewIndex(Allocs, func(a *Alloc) []string {
	if a.Steady() {
		return nil
	}
	return []string{a.Job.Key()}
})

// CountSteady returns how many of the job's allocations are steady. It reads only the others.
func (j *Job) CountSteady(s *store.Snapshot) int {
	steady := j.Active
	for a := range UnsteadyAllocsByJob.Find(s, j.Key()) {
		if a.Active() && a.JobCreateIndex == j.CreateIndex {
			steady--
		}
	}
	return steady
}

// GroupNames returns the names of the groups in all stored versions of a job, among which are those of its allocations.
func GroupNames(s *store.Snapshot, ref JobRef) (names []string) {
	for v := range JobVersions.Scan(s, store.Key(ref.Key(), "")) {
		for _, group := range v.Spec.TaskGroups {
			names = append(names, *group.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// minSkipped is the number of active allocations from which it is cheaper to ask about a job than to read them.
const minSkipped = 32

// ScanAllocs yields all allocations in order of job, but for the steady ones of the jobs that skip accepts. It asks only about large jobs.
func ScanAllocs(s *store.Snapshot, skip func(*Job) bool) iter.Seq[*Alloc] {
	skips := func(ref JobRef) bool {
		j := GetJob(s, ref)
		// Until its first plan, a purged job with the same ID may have steady allocations that Active does not count.
		return j != nil && j.Active >= minSkipped && j.Plans > 0 && skip(j)
	}
	return func(yield func(*Alloc) bool) {
		var current JobRef
		for rest := AllocsByJob.Scan(s, ""); ; rest = AllocsByJob.After(s, current.Key()) {
			skipped := false
			for a := range rest {
				if a.Job != current {
					current = a.Job
					skipped = skips(current)
				}
				if skipped {
					break
				}
				if !yield(a) {
					return
				}
			}
			if !skipped {
				return
			}
			for a := range UnsteadyAllocsByJob.Find(s, current.Key()) {
				if !yield(a) {
					return
				}
			}
		}
	}
}
