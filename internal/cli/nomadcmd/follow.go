package nomadcmd

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

const (
	// patience is how long a command that follows something waits for the servers to answer again.
	patience = 2 * time.Minute
	// A follower looks again when what it watches changes, but no sooner than
	// minRefresh, and no later than maxRefresh, for what it does not watch.
	minRefresh, maxRefresh = 100 * time.Millisecond, time.Second

	exitUnplaced = 2
)

// follow repeats look until it is done. Each time its query waits for a change
// since the index that the last returned. It outlasts a change of leader and a
// restart of the agent, of which it tells say.
func follow(say func(format string, args ...any), look func(*api.QueryOptions) (_ *api.QueryMeta, done bool, _ error)) error {
	query := api.QueryOptions{WaitTime: maxRefresh}
	var failingSince time.Time
	for ; ; time.Sleep(minRefresh) {
		meta, done, err := look(&query)
		switch {
		case err == nil && done:
			return nil
		case err == nil:
			query.WaitIndex, failingSince = meta.LastIndex, time.Time{}
			continue
		case !passing(err):
			return err
		case failingSince.IsZero():
			failingSince = time.Now()
			say("No answer from the servers; trying again for up to %s: %s", patience, err.Error())
		case time.Since(failingSince) > patience:
			return err
		}
		time.Sleep(maxRefresh)
	}
}

// passing reports whether a read that failed may succeed if repeated.
func passing(err error) bool {
	_, unreachable := errors.AsType[*url.Error](err)
	status := statusOf(err)
	return unreachable || errors.Is(err, io.ErrUnexpectedEOF) || status == http.StatusTooManyRequests ||
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

// step and note print a line with the time: a stage of the work, and a detail of it.
func (c *call) step(format string, args ...any) {
	c.Printf("==> "+cell(time.Now())+": "+format+"\n", args...)
}
func (c *call) note(format string, args ...any) {
	c.Printf("    "+cell(time.Now())+": "+format+"\n", args...)
}

// news remembers what was last said of each subject.
type news map[string]string

// tell prints a line, unless it is the last one that was told of its subject.
func (n news) tell(c *call, subject, format string, args ...any) {
	if line := fmt.Sprintf(format, args...); n[subject] != line {
		n[subject] = line
		c.note("%s", line)
	}
}

// outcome follows an evaluation and then its deployment, unless -detach was given.
func (c *call) outcome(evalID string) error {
	eval, err := c.evaluated(evalID)
	if err != nil || eval == nil {
		return err
	}
	if eval.Status == api.EvalStatusCancelled { // a later evaluation of the job does its work
		latest, _, err := c.api.Jobs().LatestDeployment(eval.JobID, nil)
		if err != nil || latest == nil || ended(latest) {
			return err
		}
		eval.DeploymentID = latest.ID
	}
	if eval.DeploymentID == "" {
		return nil
	}
	return c.followDeployment(eval.DeploymentID)
}

// evaluated follows an evaluation to its end. It returns nil if there is none, or -detach was given.
func (c *call) evaluated(id string) (eval *api.Evaluation, err error) {
	if id == "" {
		return nil, nil
	} else if c.detach {
		c.Printf("Evaluation ID: %s\n", id)
		return nil, nil
	}
	c.step("Monitoring evaluation %q", c.id(id))
	var allocs []*api.AllocationListStub
	told := news{}
	err = follow(c.Warnf, func(q *api.QueryOptions) (meta *api.QueryMeta, done bool, err error) {
		if eval, meta, err = c.api.Evaluations().Info(id, q); err != nil {
			return nil, false, err
		}
		told.tell(c, "job", "Evaluation triggered by job %q", eval.JobID)
		if eval.Status == api.EvalStatusPending || eval.Status == api.EvalStatusBlocked {
			told.tell(c, "status", "Evaluation is %s", eval.Status)
			return meta, false, nil
		}
		allocs, _, err = c.api.Evaluations().Allocations(id, nil)
		return meta, true, err
	})
	if err != nil {
		return nil, fmt.Errorf("the request was accepted, but its evaluation %s cannot be followed: %w", id, err)
	}
	for _, a := range allocs {
		verb := "created"
		if a.CreateIndex < eval.CreateIndex {
			verb = "modified"
		}
		c.note("Allocation %q %s: node %q, group %q", c.id(a.ID), verb, c.id(a.NodeID), a.TaskGroup)
	}
	if len(eval.FailedTGAllocs) > 0 {
		c.step("Evaluation %q finished with status %q but failed to place all allocations:", c.id(id), eval.Status)
		c.printFailures("    ", eval.FailedTGAllocs)
		if eval.BlockedEval != "" {
			c.note("Evaluation %q waiting for additional capacity to place remainder", c.id(eval.BlockedEval))
		}
		if eval.DeploymentID != "" {
			c.note("To follow the deployment meanwhile: %s deployment status -monitor %s", c.Program, c.id(eval.DeploymentID))
		}
		return nil, &command.Failure{Code: exitUnplaced}
	}
	c.step("Evaluation %q finished with status %q", c.id(id), eval.Status)
	if eval.Status == api.EvalStatusFailed {
		return nil, command.Failf("The evaluation failed: %q", eval.StatusDescription)
	}
	return eval, nil
}

func ended(d *api.Deployment) bool {
	return d.Status == api.DeploymentStatusSuccessful || d.Status == api.DeploymentStatusFailed || d.Status == api.DeploymentStatusCancelled
}

// followDeployment shows a deployment's progress to its end, and then that of
// its automatic revert. It fails unless the deployment itself succeeded.
func (c *call) followDeployment(id string) error {
	d, err := c.watchDeployment(id)
	if err != nil || d.Status == api.DeploymentStatusSuccessful {
		return err
	}
	failure := command.Failf("Deployment %q %s: %q", c.id(id), d.Status, d.StatusDescription)
	if strings.Contains(d.StatusDescription, "- rolling back to job version") { // the API says so nowhere else
		if err := c.followRevert(d); err != nil {
			c.Report(err)
		}
	}
	return failure
}

func (c *call) followRevert(failed *api.Deployment) error {
	var revert *api.Deployment
	deadline := time.Now().Add(patience)
	err := follow(c.Warnf, func(q *api.QueryOptions) (meta *api.QueryMeta, done bool, err error) {
		revert, meta, err = c.api.Jobs().LatestDeployment(failed.JobID, q)
		return meta, revert == nil || revert.ID != failed.ID || time.Now().After(deadline), err
	})
	if err != nil || revert == nil || revert.ID == failed.ID {
		return err
	}
	c.step("Reverting automatically, as version %d", revert.JobVersion)
	_, err = c.watchDeployment(revert.ID)
	return err
}
