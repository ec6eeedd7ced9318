package state

import (
	"cmp"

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
	Reports []nodeapi.AllocReport
}

// ApplyReports stores what a node reports. It skips the allocations that are not on that node.
var ApplyReports = store.NewCommand("allocation-report", func(tx *store.Tx, batch NodeReports) (struct{}, error) {
	for _, report := range batch.Reports {
		if a := Allocs.Get(tx.Snapshot, report.ID); a != nil && a.NodeID == batch.NodeID {
			applyReport(tx, *a, report)
		}
	}
	return struct{}{}, nil
})

func applyReport(tx *store.Tx, a Alloc, report nodeapi.AllocReport) {
	wasActive := a.Active()
	shareTexts(&report.Status, &report.Description)
	shareTasks(report.Tasks)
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
