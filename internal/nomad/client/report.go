package client

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
)

const (
	// reportGap trades the delay of a report for fewer writes on the servers.
	reportGap     = 25 * time.Millisecond
	reportTimeout = 30 * time.Second
	reportsAtOnce = min(nodeapi.MaxReports, nodeapi.MaxAllocServices)
)

// report sends the services first, so that whoever sees an allocation running finds them.
func (r *Runner) report(ctx context.Context, batch []*allocation) error {
	for part := range slices.Chunk(batch, reportsAtOnce) {
		err := r.send(ctx, part)
		refused, _ := errors.AsType[*wire.Error](err)
		switch {
		case refused == nil || refused.Status != http.StatusBadRequest && refused.Status != http.StatusRequestEntityTooLarge:
		case len(part) == 1: // it must not hold up the others for ever
			r.logger.Error("the servers will not take an allocation's report", "alloc", part[0].id, "error", err)
			err = nil
		default:
			err = errors.Join(r.report(ctx, part[:len(part)/2]), r.report(ctx, part[len(part)/2:]))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Runner) send(ctx context.Context, batch []*allocation) (err error) {
	var reports []nodeapi.AllocReport
	var offers []nodeapi.AllocServices
	var offering, ended []*allocation
	for _, a := range batch {
		a.locked(func() {
			if reports = append(reports, a.report()); a.ended() {
				ended = append(ended, a)
			}
			if !a.offered && a.Advertised {
				a.offered, offering, offers = true, append(offering, a), append(offers, nodeapi.AllocServices{AllocID: a.id, Instances: a.instances})
			}
		})
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	if len(offers) > 0 {
		if err = nodeapi.ReplaceServices(ctx, r.config.Link, offers); err != nil {
			for _, a := range offering {
				a.locked(func() { a.offered = false })
			}
			for i := range reports {
				reports[i].MainTags = false
			}
		}
	}
	if err := nodeapi.SendReports(ctx, r.config.Link, reports); err != nil {
		return err
	}
	for _, a := range ended {
		a.locked(func() { a.endReported = true })
	}
	return err
}

// report needs a.mu.
func (a *allocation) report() nodeapi.AllocReport {
	report := nodeapi.AllocReport{
		ID: a.id, Tasks: map[string]*api.TaskState{}, Healthy: a.Verdict.Healthy, HealthTime: a.Verdict.Time, DeploymentID: a.Verdict.DeploymentID,
	}
	_, fault := a.soundSince(false)
	report.MainTags = !a.canary() && fault == ""
	for _, t := range a.tasks {
		report.Tasks[t.name] = new(t.TaskState)
	}
	switch {
	case a.revived() && a.r.reportsLoss.Load():
		report.Status = api.AllocClientStatusLost
	// A failure is told at once, unless a poststop task is to come: its identity ends with the allocation.
	case a.any((*task).failed) && !a.any(func(t *task) bool { return t.alive() && !t.beforeStop() }):
		report.Status, report.Description = api.AllocClientStatusFailed, "Failed tasks"
	case a.ended():
		report.Status, report.Description = api.AllocClientStatusComplete, "All tasks have completed"
	case a.any((*task).running) || a.Admitted && (a.Ending || !a.any((*task).beforeStop)):
		report.Status, report.Description = api.AllocClientStatusRunning, "Tasks are running"
	default:
		report.Status, report.Description = api.AllocClientStatusPending, "No tasks have started"
	}
	return report
}
