package state

import (
	"cmp"
	"errors"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// HealthPolicyOf returns how a node is to decide the health of an allocation of group, or nil if the node is not to decide it.
func HealthPolicyOf(a *Alloc, group *api.TaskGroup) *nodeapi.HealthPolicy {
	if update := group.Update; a.DeploymentID != "" && update != nil {
		if *update.HealthCheck == "manual" {
			return nil
		}
		return &nodeapi.HealthPolicy{ByChecks: *update.HealthCheck == "checks", MinHealthy: *update.MinHealthyTime, Deadline: *update.HealthyDeadline}
	}
	if migrate := group.Migrate; a.JobType == api.JobTypeService && migrate != nil {
		return &nodeapi.HealthPolicy{ByChecks: *migrate.HealthCheck == "checks", MinHealthy: *migrate.MinHealthyTime, Deadline: *migrate.HealthyDeadline}
	}
	return nil
}

// NodeReports are the reports that one node has sent together.
type NodeReports struct {
	NodeID  string
	Reports []Report
}

// A Report is a node's report with its tasks packed.
type Report struct {
	nodeapi.AllocReport
	Tasks *nodeapi.PackedTasks
	// TasksAsAt, in place of Tasks, is the ModifyIndex at which the allocation had the same ones.
	TasksAsAt uint64 `cbor:",omitempty" level:"2"`
}

// ErrTasksChanged refuses reports with a TasksAsAt that is out of date. They must be sent again with their tasks.
var ErrTasksChanged = errors.New("an allocation has changed since its report was compared with it")

// WithoutKnownTasks returns the reports without the tasks that s has already, as it does when only an allocation's health is new.
func (batch NodeReports) WithoutKnownTasks(s *store.Snapshot) NodeReports {
	if s.Level < store.Level2 {
		return batch
	}
	batch.Reports = slices.Clone(batch.Reports)
	for i, report := range batch.Reports {
		if a := Allocs.Get(s, report.ID); a != nil && a.Tasks.Equal(report.Tasks) {
			batch.Reports[i].Tasks = nil
			batch.Reports[i].TasksAsAt = a.ModifyIndex
		}
	}
	return batch
}

// PackReports returns the argument of ApplyReports, for a cluster at that level.
func PackReports(level store.Level, nodeID string, reports ...nodeapi.AllocReport) (NodeReports, error) {
	batch := NodeReports{nodeID, make([]Report, len(reports))}
	for i, report := range reports {
		tasks, err := report.Tasks.Pack(level)
		if err != nil {
			return batch, err
		}
		batch.Reports[i] = Report{AllocReport: report, Tasks: tasks}
	}
	return batch, nil
}

// ApplyReports stores what a node reports. It skips the allocations that are not on that node.
var ApplyReports = store.NewCommand("allocation-report", func(tx *store.Tx, batch NodeReports) (struct{}, error) {
	for _, report := range batch.Reports {
		a := Allocs.Get(tx.Snapshot, report.ID)
		if a == nil || a.NodeID != batch.NodeID {
			continue
		}
		if report.TasksAsAt != 0 {
			if report.TasksAsAt != a.ModifyIndex {
				return struct{}{}, ErrTasksChanged
			}
			report.Tasks = a.Tasks
		}
		applyReport(tx, *a, report)
	}
	return struct{}{}, nil
})

func applyReport(tx *store.Tx, a Alloc, report Report) {
	wasActive := a.Active()
	shareTexts(&report.Status, &report.Description)
	if report.Status == api.AllocClientStatusLost {
		if wasActive {
			a.Tasks = report.Tasks
			markLost(tx, a, cmp.Or(report.Description, "alloc is lost since its node stopped it before a restore"))
		}
		return
	}
	if a.Unknown() {
		counts := reconnect(tx, &a, report.Status)
		if !counts {
			return
		}
	}
	// An allocation that has ended stays so: its resources and its index may have gone to another.
	if !a.Ended() {
		a.Status = report.Status
		a.Description = report.Description
	} else if !isTerminalStatus(report.Status) {
		return
	}
	endReplacementDelay(tx, &a)
	a.Tasks = report.Tasks
	a.Network = report.Network
	if a.Health == nil && wasActive {
		if report.Healthy != nil && report.DeploymentID == a.DeploymentID {
			a.Health = &AllocHealth{*report.Healthy, report.HealthTime, tx.Index}
		} else if a.Status == api.AllocClientStatusFailed && a.DeploymentID != "" {
			a.Health = &AllocHealth{false, tx.Now, tx.Index}
		}
	}
	if a.Retagging && report.MainTags {
		a.Retagging = false
		Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: TriggerDeployment, DeploymentID: a.DeploymentID})
	}
	serviceEnded := a.JobType == api.JobTypeService && a.Ended()
	batchFailed := a.JobType == api.JobTypeBatch && a.Status == api.AllocClientStatusFailed
	if wasActive && (serviceEnded || batchFailed) {
		Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: TriggerAllocFailure})
	}
	SaveAlloc(tx, a)
}
