package alloc

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/job"
	"muster/internal/store"
)

const maxReportBytes = 16 << 20

var reportable = []string{api.AllocClientStatusLost, api.AllocClientStatusPending, api.AllocClientStatusRunning, api.AllocClientStatusComplete, api.AllocClientStatusFailed}

var reportsRoute = route.Route{
	Pattern: "PUT " + nodeapi.AllocationsPath, Doc: "Report how this node's allocations stand", For: route.Nodes, MaxBody: maxReportBytes,
	Handle: func(r *route.Request) (any, error) {
		batch := reports{NodeID: r.AgentName()}
		if err := r.Decode(&batch.Reports); err != nil {
			return nil, err
		}
		if len(batch.Reports) > nodeapi.MaxReports {
			return nil, wire.BadRequest("%d reports are too many: the limit is %d", len(batch.Reports), nodeapi.MaxReports)
		}
		for i, report := range batch.Reports {
			if r.State.Level < store.Level2 { // nothing waits for it yet, and an older server could not read it
				batch.Reports[i].MainTags = false
			}
			if !slices.Contains(reportable, report.Status) {
				return nil, wire.BadRequest("a node cannot report the status %.32q", report.Status)
			}
			for _, task := range report.Tasks {
				if task == nil || slices.Contains(task.Events, nil) {
					return nil, wire.BadRequest("a task's state or event cannot be null")
				}
			}
		}
		_, err := takeReports.Run(r.Context(), r, batch)
		return nil, err
	},
}

type reports struct {
	NodeID  string
	Reports []nodeapi.AllocReport
}

var takeReports = store.NewCommand("allocation-report", func(tx *store.Tx, batch reports) (struct{}, error) {
	for _, report := range batch.Reports {
		if a := Table.Get(tx.Snapshot, report.ID); a != nil && a.NodeID == batch.NodeID {
			take(tx, *a, report)
		}
	}
	return struct{}{}, nil
})

func take(tx *store.Tx, a Alloc, report nodeapi.AllocReport) {
	wasActive := a.Active()
	if report.Status == api.AllocClientStatusLost {
		if wasActive {
			a.Tasks = report.Tasks
			giveUp(tx, a, "alloc is lost since its node stopped it before a restore")
		}
		return
	}
	// An allocation that has ended stays so: its room and its place may have gone to another.
	if !a.Ended() {
		a.Status, a.Description = report.Status, report.Description
	} else if !ended(report.Status) {
		return
	}
	a.Tasks = report.Tasks
	if a.Health == nil && wasActive {
		if report.Healthy != nil && report.DeploymentID == a.DeploymentID {
			a.Health = &Health{*report.Healthy, report.HealthTime, tx.Index}
		} else if a.Status == api.AllocClientStatusFailed && a.DeploymentID != "" {
			a.Health = &Health{false, tx.Now, tx.Index}
		}
	}
	if a.Retagging && report.MainTags {
		a.Retagging = false
		job.Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: job.DeploymentRan, DeploymentID: a.DeploymentID})
	}
	if wasActive && (a.JobType == api.JobTypeService && a.Ended() || a.JobType == api.JobTypeBatch && a.Status == api.AllocClientStatusFailed) {
		job.Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: job.AllocFailed})
	}
	Save(tx, a)
}
