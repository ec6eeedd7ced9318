package diagnose

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/auth/doctor"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
	"muster/internal/store"
)

const (
	// An allocation counts as stuck once it has waited stuckAfter for a node or for something that an event names, or slowAfter for anything.
	stuckAfter = 10 * time.Second
	slowAfter  = 10 * time.Minute
	// loopRestarts is how many restarts make a crash loop.
	loopRestarts = 2
)

// Survey returns the jobs that have stuck allocations, and those whose tasks keep failing. It reads every allocation that is not steady.
func Survey(s *store.Snapshot, now time.Time) (stuck, crashing []doctor.JobFault) {
	stuckJobs := map[state.JobRef]why.Cause{}
	crashingJobs := map[state.JobRef]why.Cause{}
	for e := range state.OpenEvals.Scan(s, store.Key(api.EvalStatusBlocked, "")) {
		if now.Sub(time.Unix(0, e.CreateTime)) > stuckAfter {
			stuckJobs[state.JobRefOfEval(e)] = "placement"
		}
	}
	for a := range state.UnsteadyAllocsByJob.Scan(s, "") {
		// A batch job that has failed is over, and its owner's to look at.
		unreplaced := a.Status == api.AllocClientStatusFailed && !a.Stopped && a.Next == "" && !jobspec.IsBatch(a.JobType)
		if !a.Active() && !unreplaced || a.Calm() || crashingJobs[a.Job] != "" {
			continue
		}
		if !isWanted(s, a) {
			continue
		}
		if a.Status == api.AllocClientStatusPending && now.Sub(time.Unix(0, a.CreateTime)) > slowAfter && stuckJobs[a.Job] == "" {
			stuckJobs[a.Job] = notStarted
		}
		for _, f := range taskFaults(s, a, now) {
			switch {
			case isWait(f.event) && a.Active():
				if now.Sub(time.Unix(0, f.event.Time)) > stuckAfter {
					stuckJobs[a.Job] = f.cause
				}
			case f.cause != unhealthy && (unreplaced || len(a.Reschedules) > 0 || a.Tasks.Unpack()[f.task.Name].Restarts >= loopRestarts):
				crashingJobs[a.Job] = f.cause
			}
		}
	}
	return listFaults(stuckJobs), listFaults(crashingJobs)
}

func listFaults(causes map[state.JobRef]why.Cause) (faults []doctor.JobFault) {
	for _, ref := range slices.SortedFunc(maps.Keys(causes), func(a, b state.JobRef) int { return strings.Compare(a.Key(), b.Key()) }) {
		faults = append(faults, doctor.JobFault{Namespace: ref.Namespace, ID: ref.ID, Cause: string(causes[ref]), Command: command("why job", ref.Namespace, ref.ID)})
	}
	return faults
}
