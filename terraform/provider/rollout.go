package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/lib/wait"
)

// A job's deployment_status is that of its deployment, or one of these.
const (
	noRollout         = "" // as for a batch job
	awaitingPromotion = "awaiting promotion"
)

// defaultRolloutTimeout is above the default progress_deadline of 10 minutes, so that a deployment fails, and reverts, first.
const defaultRolloutTimeout = 20 * time.Minute

// unfinished reports whether an apply that waits has work left for a job with that deployment_status.
func unfinished(status string) bool {
	return status != noRollout && status != awaitingPromotion && status != nomad.DeploymentStatusSuccessful
}

type timeouts struct {
	Create string `tfsdk:"create"`
	Update string `tfsdk:"update"`
}

func (t timeouts) limit(creating bool) time.Duration {
	text := t.Update
	if creating {
		text = t.Create
	}
	return cmp.Or(durationOf(text), defaultRolloutTimeout)
}

// A rollout is what the scheduler does for one version of a job.
type rollout struct {
	job   *job
	index string // the version's JobModifyIndex
}

func (m *job) rollout(index string) rollout { return rollout{m, index} }

// errSuperseded says that the version which an apply submitted is no longer the job's current one.
var errSuperseded = errors.New("the job has since been reverted, changed or stopped")

// A deployment is nomad.Deployment with AutoPromote, which the client library lacks.
type deployment struct {
	ID, Status, StatusDescription               string
	JobVersion, JobSpecModifyIndex, CreateIndex uint64
	TaskGroups                                  map[string]struct {
		nomad.DeploymentState
		AutoPromote bool
	}
}

// deployment returns the version's newest deployment, or nil. Its Status is awaitingPromotion if only an operator can take it further.
func (r rollout) deployment(s site) (newest *deployment, _ error) {
	var listed []*deployment
	if err := s.get(r.job.target("/deployments"), &listed); err != nil {
		return nil, err
	}
	for _, d := range listed {
		if strconv.FormatUint(d.JobSpecModifyIndex, 10) == r.index && (newest == nil || d.CreateIndex > newest.CreateIndex) {
			newest = d
		}
	}
	if newest == nil || newest.Status != nomad.DeploymentStatusRunning || !newest.promotedByHand() {
		return newest, nil
	}
	allocs, err := r.allocations(s, newest)
	if err == nil && newest.readyToPromote(allocs) {
		newest.Status = awaitingPromotion
	}
	return newest, err
}

func (r rollout) allocations(s site, d *deployment) (allocs []*nomad.AllocationListStub, _ error) {
	err := s.get("/v1/deployment/allocations/"+d.ID+inNamespace(r.job.Namespace), &allocs)
	if errors.Is(err, errGone) { // That must not be taken to mean that the job is gone.
		return nil, nil
	}
	return allocs, err
}

func (d *deployment) promotedByHand() bool {
	for _, group := range d.TaskGroups {
		if group.DesiredCanaries > 0 && !group.Promoted && !group.AutoPromote {
			return true
		}
	}
	return false
}

// readyToPromote reports whether every canary is healthy, and every group without canaries is complete.
func (d *deployment) readyToPromote(allocs []*nomad.AllocationListStub) bool {
	healthyCanaries := map[string]int{}
	for _, a := range allocs {
		status := cmp.Or(a.DeploymentStatus, new(nomad.AllocDeploymentStatus))
		if status.Canary && status.Healthy != nil && *status.Healthy && a.ClientStatus == nomad.AllocClientStatusRunning {
			healthyCanaries[a.TaskGroup]++
		}
	}
	for name, group := range d.TaskGroups {
		ready := group.HealthyAllocs >= group.DesiredTotal
		if group.DesiredCanaries > 0 && !group.Promoted {
			ready = healthyCanaries[name] >= group.DesiredCanaries
		}
		if !ready {
			return false
		}
	}
	return true
}

// status returns the version's deployment_status.
func (r rollout) status(s site) (string, error) {
	d, err := r.deployment(s)
	if d == nil {
		return noRollout, err
	}
	return d.Status, err
}

// A progress is one look at a rollout.
type progress struct {
	evals      []*nomad.Evaluation
	deployment *deployment
	superseded bool
}

// look reads the evaluations first: a deployment is stored together with the end of the evaluation that begins it.
func (r rollout) look(s site) (p progress, err error) {
	if err := s.get(r.job.target("/evaluations"), &p.evals); err != nil {
		return p, err
	}
	if p.deployment, err = r.deployment(s); err != nil {
		return p, err
	}
	var current struct{ JobModifyIndex uint64 }
	if err := s.get(r.job.target(""), &current); err != nil && !errors.Is(err, errGone) {
		return p, err
	}
	p.superseded = strconv.FormatUint(current.JobModifyIndex, 10) != r.index
	return p, nil
}

// ended reports whether there is nothing more to wait for.
func (p progress) ended() bool {
	if d := p.deployment; d != nil {
		return d.Status != nomad.DeploymentStatusRunning && d.Status != nomad.DeploymentStatusPaused
	}
	return p.superseded || !slices.ContainsFunc(p.evals, func(e *nomad.Evaluation) bool {
		return e.Status == nomad.EvalStatusPending && e.WaitUntil.IsZero()
	})
}

// await waits for the rollout to end, and returns its deployment_status. It outlasts a change of leader and a restart of the agent.
func (r rollout) await(s site, limit time.Duration) (string, error) {
	limited := s
	var cancel context.CancelFunc
	limited.ctx, cancel = context.WithTimeout(s.ctx, limit)
	defer cancel()
	var last progress
	var outage error
	for pause := wait.NewBackoff(50*time.Millisecond, time.Second); pause.Sleep(limited.ctx); {
		p, err := r.look(limited)
		switch {
		case err == nil && p.ended():
			return r.conclude(s, p)
		case err == nil:
			last, outage = p, nil
		case !isTransient(err):
			return nomad.DeploymentStatusRunning, fmt.Errorf("job %q is submitted, but its deployment cannot be followed: %w", r.job.ID, err)
		case limited.ctx.Err() == nil:
			outage = err
		}
	}
	const advice = "The job stays submitted. To wait longer set timeouts, or not to wait set detach = true"
	switch {
	case s.ctx.Err() != nil:
		return nomad.DeploymentStatusRunning, fmt.Errorf("job %q is submitted, and the wait for its deployment was interrupted", r.job.ID)
	case outage != nil:
		return nomad.DeploymentStatusRunning, fmt.Errorf("job %q is submitted, but the servers have stopped answering: %w", r.job.ID, outage)
	}
	return nomad.DeploymentStatusRunning, fmt.Errorf("job %q is not deployed after %s\n%s%s", r.job.ID, limit, r.explain(s, last), advice)
}

// isTransient reports whether a read that failed may succeed if it is repeated.
func isTransient(err error) bool {
	f, answered := errors.AsType[*failure](err)
	return !answered || f.status == http.StatusTooManyRequests || f.status >= http.StatusInternalServerError
}

// conclude returns the deployment_status of a rollout that has ended, with an error unless it went well.
func (r rollout) conclude(s site, p progress) (string, error) {
	d := p.deployment
	switch {
	case d == nil && p.superseded:
		return nomad.DeploymentStatusCancelled, fmt.Errorf("job %q was not deployed: %w", r.job.ID, errSuperseded)
	case d == nil:
		if unplaced := unplaced(p.evals); unplaced != "" {
			s.warn(fmt.Sprintf("job %q has no deployment to wait for, and is not running in full\n%s", r.job.ID, unplaced))
		}
		return noRollout, nil
	case d.Status == nomad.DeploymentStatusSuccessful:
		return d.Status, nil
	case d.Status == awaitingPromotion:
		s.warn(fmt.Sprintf("the canaries of job %q are healthy, and the old version runs until you promote them:\nmuster deployment promote -namespace %s %s",
			r.job.ID, r.job.Namespace, d.ID))
		return d.Status, nil
	}
	summary := fmt.Sprintf("job %q was not deployed\n%s", r.job.ID, r.explain(s, p))
	if p.superseded {
		return d.Status, fmt.Errorf("%s%w", summary, errSuperseded)
	}
	return d.Status, errors.New(summary + "The next apply deploys it again")
}
