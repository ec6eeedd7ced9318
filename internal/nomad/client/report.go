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
func (c *Client) report(ctx context.Context, batch []*allocRunner) error {
	for part := range slices.Chunk(batch, reportsAtOnce) {
		err := c.sendReports(ctx, part)
		refused, _ := errors.AsType[*wire.Error](err)
		switch {
		case refused == nil || refused.Status != http.StatusBadRequest && refused.Status != http.StatusRequestEntityTooLarge:
		case len(part) == 1: // it must not hold up the others for ever
			c.logger.Error("the servers will not take an allocation's report", "alloc", part[0].id, "error", err)
			err = nil
		default:
			err = errors.Join(c.report(ctx, part[:len(part)/2]), c.report(ctx, part[len(part)/2:]))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) sendReports(ctx context.Context, batch []*allocRunner) (err error) {
	var reports []nodeapi.AllocReport
	var offers []nodeapi.AllocServices
	var offering, ended []*allocRunner
	for _, a := range batch {
		a.locked(func() {
			reports = append(reports, a.report())
			if a.ended() {
				ended = append(ended, a)
			}
			if !a.servicesSent && a.Advertised {
				a.servicesSent = true
				offering = append(offering, a)
				offers = append(offers, nodeapi.AllocServices{AllocID: a.id, Instances: a.instances})
			}
		})
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	if len(offers) > 0 {
		if err = nodeapi.ReplaceServices(ctx, c.config.Link, offers); err != nil {
			for _, a := range offering {
				a.locked(func() { a.servicesSent = false })
			}
			for i := range reports {
				reports[i].MainTags = false
			}
		}
	}
	if err := nodeapi.SendReports(ctx, c.config.Link, reports); err != nil {
		return err
	}
	for _, a := range ended {
		a.locked(func() { a.endReported = true })
	}
	return err
}

// report needs a.mu.
func (a *allocRunner) report() nodeapi.AllocReport {
	report := nodeapi.AllocReport{
		ID: a.id, Tasks: map[string]*api.TaskState{}, Healthy: a.Health.Healthy, HealthTime: a.Health.Time, DeploymentID: a.Health.DeploymentID,
	}
	_, fault := a.healthySince(false)
	report.MainTags = !a.canary() && fault == ""
	for _, t := range a.tasks {
		report.Tasks[t.name] = new(t.TaskState)
	}
	switch {
	case a.wantedAgain() && a.client.canReportLost.Load():
		report.Status = api.AllocClientStatusLost
	// A failure is told at once, unless a poststop task is to come: its identity ends with the allocation.
	case a.anyTask((*taskRunner).failed) && !a.anyTask(func(t *taskRunner) bool { return t.alive() && !t.blocksPoststop() }):
		report.Status = api.AllocClientStatusFailed
		report.Description = "Failed tasks"
	case a.ended():
		report.Status = api.AllocClientStatusComplete
		report.Description = "All tasks have completed"
	case a.anyTask((*taskRunner).running) || a.Admitted && (a.Ending || !a.anyTask((*taskRunner).blocksPoststop)):
		report.Status = api.AllocClientStatusRunning
		report.Description = "Tasks are running"
	default:
		report.Status = api.AllocClientStatusPending
		report.Description = "No tasks have started"
	}
	return report
}
