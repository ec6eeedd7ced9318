package alloc

import (
	"errors"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const maxReportBytes = 16 << 20

var reportable = []string{api.AllocClientStatusLost, api.AllocClientStatusPending, api.AllocClientStatusRunning, api.AllocClientStatusComplete, api.AllocClientStatusFailed}

var reportsRoute = route.Route{
	Pattern: "PUT " + nodeapi.AllocationsPath, Doc: "Report how this node's allocations stand", For: route.Nodes, MaxBody: maxReportBytes,
	Handle: func(r *route.Request) (any, error) {
		var reports []nodeapi.AllocReport
		if err := r.Decode(&reports); err != nil {
			return nil, err
		}
		if len(reports) > nodeapi.MaxReports {
			return nil, wire.BadRequest("%d reports are too many: the limit is %d", len(reports), nodeapi.MaxReports)
		}
		for i, report := range reports {
			if r.State.Level < store.Level2 { // nothing waits for MainTags yet, and an older server could not read it
				reports[i].MainTags = false
			}
			if !slices.Contains(reportable, report.Status) {
				return nil, wire.BadRequest("a node cannot report the status %.32q", report.Status)
			}
			if err := report.Network.Check(); err != nil {
				return nil, err
			}
			for _, task := range report.Tasks {
				if task == nil || slices.Contains(task.Events, nil) {
					return nil, wire.BadRequest("a task's state or event cannot be null")
				}
			}
		}
		batch, err := state.PackReports(r.State.Level, r.AgentName(), reports...)
		if err != nil {
			return nil, err
		}
		_, err = state.ApplyReports.Run(r.Context(), r, batch.WithoutKnownTasks(r.State))
		if errors.Is(err, state.ErrTasksChanged) {
			_, err = state.ApplyReports.Run(r.Context(), r, batch)
		}
		return nil, err
	},
}
