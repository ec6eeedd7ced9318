package client

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
)

const (
	// reportGap trades the delay of a report for fewer writes on the servers.
	reportGap     = 25 * time.Millisecond
	reportTimeout = 30 * time.Second
	reportsAtOnce = min(nodeapi.MaxReports, nodeapi.MaxAllocServices)
)

// report tells the servers the state of a batch of allocations. If they refuse a batch as
// invalid or too large, it is split, so that one allocation does not hold up the others.
func (c *Client) report(ctx context.Context, batch []*allocRunner) error {
	for part := range slices.Chunk(batch, reportsAtOnce) {
		err := c.sendReports(ctx, part)
		refused := isStatus(err, http.StatusBadRequest) || isStatus(err, http.StatusRequestEntityTooLarge)
		switch {
		case !refused:
		case len(part) == 1:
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

// sendReports sends the services first, so that whoever sees an allocation running finds them.
func (c *Client) sendReports(ctx context.Context, batch []*allocRunner) (err error) {
	var reports []nodeapi.AllocReport
	var services []nodeapi.AllocServices
	var withServices, ended []*allocRunner
	for _, a := range batch {
		a.locked(func() {
			reports = append(reports, a.report())
			if a.ended() {
				ended = append(ended, a)
			}
			if !a.servicesSent && a.Advertised {
				a.servicesSent = true
				withServices = append(withServices, a)
				services = append(services, nodeapi.AllocServices{AllocID: a.id, Instances: a.instances})
			}
		})
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	if len(services) > 0 {
		if err = nodeapi.ReplaceServices(ctx, c.config.Link, services); err != nil {
			for _, a := range withServices {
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

// report returns the allocation's state as the servers are told it. It needs a.mu.
func (a *allocRunner) report() nodeapi.AllocReport {
	report := nodeapi.AllocReport{
		ID: a.id, Tasks: map[string]*api.TaskState{}, Healthy: a.Health.Healthy, HealthTime: a.Health.Time, DeploymentID: a.Health.DeploymentID,
		Network: a.Network,
	}
	_, problem := a.healthySince(false)
	report.MainTags = !a.canary() && problem == ""
	for _, t := range a.tasks {
		report.Tasks[t.name] = new(t.TaskState)
	}
	switch {
	case a.wantedAgain() && a.CutOff && a.ended(): // no sooner, or its replacement could start while it runs
		report.Status = api.AllocClientStatusLost
		report.Description = stoppedAlone
	case a.wantedAgain() && !a.CutOff && a.client.canReportLost.Load():
		report.Status = api.AllocClientStatusLost
	// A failure is reported at once, unless a poststop task has yet to run: that task's identity ends with the allocation.
	case a.anyTask((*taskRunner).failed) && !a.anyTask(func(t *taskRunner) bool { return t.alive() && !t.blocksPoststop() }):
		report.Status = api.AllocClientStatusFailed
		report.Description = "Failed tasks"
	case a.ended():
		report.Status = api.AllocClientStatusComplete
		report.Description = "All tasks have completed"
	case a.anyTask((*taskRunner).running) || a.SetUp && (a.Ending || !a.anyTask((*taskRunner).blocksPoststop)):
		report.Status = api.AllocClientStatusRunning
		report.Description = "Tasks are running"
	default:
		report.Status = api.AllocClientStatusPending
		report.Description = "No tasks have started"
	}
	return report
}
