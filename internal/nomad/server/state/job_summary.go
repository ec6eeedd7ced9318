package state

import (
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// UpdateSummary edits one group's summary. Call it inside UpdateJob.
func (j *Job) UpdateSummary(tx *store.Tx, group string, edit func(*api.TaskGroupSummary)) {
	summary, known := j.Summary[group]
	edit(&summary)
	if known && summary != j.Summary[group] {
		j.Summary = maps.Clone(j.Summary)
		j.SummaryIndex = tx.Index
		j.Summary[group] = summary
	}
}

// SummaryView returns the job's summary as clients see it.
func (j *Job) SummaryView() *api.JobSummary {
	return &api.JobSummary{JobID: j.ID, Namespace: j.Namespace, Summary: j.Summary, Children: &j.Children, CreateIndex: j.CreateIndex, ModifyIndex: j.SummaryIndex}
}

// countChildren keeps a parent's count of its children. As in Nomad, a deleted child stays counted as dead.
func countChildren(tx *store.Tx, before, after *Job) {
	if before != nil && after != nil && before.Status == after.Status {
		return
	}
	count := func(child *Job, n int64) {
		if child == nil || child.ParentID == "" {
			return
		}
		UpdateJob(tx, JobRef{child.Namespace, child.ParentID}, func(parent *Job) {
			if child.CreateIndex > parent.CreateIndex {
				counts := map[string]*int64{JobPending: &parent.Children.Pending, JobRunning: &parent.Children.Running, JobDead: &parent.Children.Dead}
				*counts[child.Status] += n
				parent.SummaryIndex = tx.Index
			}
		})
	}
	count(before, -1)
	if after == nil {
		after = new(*before)
		after.Status = JobDead
	}
	count(after, +1)
}

// countInSummary keeps the job's summary. As in Nomad, an ended allocation stays counted after it is deleted.
func countInSummary(tx *store.Tx, before, after *Alloc) {
	UpdateJob(tx, after.Job, func(j *Job) {
		if j.CreateIndex != after.JobCreateIndex {
			return
		}
		if before.Active() {
			j.Active--
		}
		if after.Active() {
			j.Active++
		}
		j.UpdateSummary(tx, after.Group, func(summary *api.TaskGroupSummary) {
			if before != nil {
				count := summaryCount(summary, before.Status)
				*count = max(*count-1, 0)
			}
			*summaryCount(summary, after.Status)++
		})
	})
}

func summaryCount(summary *api.TaskGroupSummary, status string) *int {
	switch status {
	case api.AllocClientStatusRunning:
		return &summary.Running
	case api.AllocClientStatusComplete:
		return &summary.Complete
	case api.AllocClientStatusFailed:
		return &summary.Failed
	case api.AllocClientStatusLost:
		return &summary.Lost
	case api.AllocClientStatusUnknown:
		return &summary.Unknown
	}
	return &summary.Starting
}

// RecountSummaries makes every job's summary count the allocations that are stored.
var RecountSummaries = store.NewCommand("job-summaries-recount", func(tx *store.Tx, _ struct{}) (struct{}, error) {
	for _, j := range slices.Collect(Jobs.Scan(tx.Snapshot, "")) {
		counts := map[string]api.TaskGroupSummary{}
		for name, summary := range j.Summary {
			counts[name] = api.TaskGroupSummary{Queued: summary.Queued}
		}
		for a := range AllocsByJob.Find(tx.Snapshot, j.Key()) {
			if summary, known := counts[a.Group]; known && a.JobCreateIndex == j.CreateIndex {
				*summaryCount(&summary, a.Status)++
				counts[a.Group] = summary
			}
		}
		if !maps.Equal(counts, j.Summary) {
			UpdateJob(tx, j.JobRef, func(j *Job) {
				j.Summary = counts
				j.SummaryIndex = tx.Index
			})
		}
	}
	return struct{}{}, nil
})
