// Package gauges reads Nomad's metrics of jobs and evaluations off a snapshot. It never looks at allocations.
package gauges

import (
	"slices"
	"time"

	"muster/internal/lib/metric"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// childLinger is how long a child job that has ended without a failure is still reported, so that a scrape sees its result.
const childLinger = time.Minute

// Jobs counts the jobs by status, and gives each group's summary. It leaves out dispatched jobs' summaries unless withDispatched is set.
func Jobs(set *metric.Set, s *store.Snapshot, now time.Time, withDispatched bool) {
	byStatus := map[string]float64{state.JobPending: 0, state.JobRunning: 0, state.JobDead: 0}
	var parents, children []*state.Job
	for j := range state.Jobs.Scan(s, "") {
		byStatus[j.Status]++
		switch {
		case j.ParentID == "":
			parents = append(parents, j)
		case !withDispatched && jobspec.IsDispatchedID(j.ID, j.ParentID):
		case j.Status != state.JobDead || now.Sub(time.Unix(0, j.StatusTime)) < childLinger || hasFailure(j):
			children = append(children, j)
		}
	}
	for status, count := range byStatus {
		set.Gauge("nomad.nomad.job_status."+status, count)
	}
	// Children come last, so that they are the first to be dropped from a set that is full.
	for _, j := range slices.Concat(parents, children) {
		summarise(set, j)
	}
}

func hasFailure(j *state.Job) bool {
	for _, group := range j.Summary {
		if group.Failed+group.Lost > 0 {
			return true
		}
	}
	return false
}

func summarise(set *metric.Set, j *state.Job) {
	for name, group := range j.Summary {
		labels := jobspec.MetricLabels(j.Namespace, j.ID, j.ParentID, name)
		set.Gauge("nomad.nomad.job_summary.queued", float64(group.Queued), labels...)
		set.Gauge("nomad.nomad.job_summary.starting", float64(group.Starting), labels...)
		set.Gauge("nomad.nomad.job_summary.running", float64(group.Running), labels...)
		set.Gauge("nomad.nomad.job_summary.complete", float64(group.Complete), labels...)
		set.Gauge("nomad.nomad.job_summary.failed", float64(group.Failed), labels...)
		set.Gauge("nomad.nomad.job_summary.lost", float64(group.Lost), labels...)
		set.Gauge("nomad.nomad.job_summary.unknown", float64(group.Unknown), labels...)
	}
}
