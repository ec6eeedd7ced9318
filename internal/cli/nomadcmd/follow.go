package nomadcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/link"
	"muster/internal/cli/command"
	"muster/internal/lib/wait"
)

const (
	// maxOutage is how long a command that follows something waits for the servers to answer again.
	maxOutage = 2 * time.Minute
	// A command that follows something reads it again when it changes, but no sooner than minRefresh.
	// It does so no later than maxRefresh, for the sake of what the blocking query does not cover.
	minRefresh = 100 * time.Millisecond
	maxRefresh = time.Second

	exitUnplaced = 2
)

// errDone ends link.Follow when there is nothing more to follow.
var errDone = errors.New("done")

// follow repeats read until that reports that it is done. Each query waits for a change since the index of
// the last. follow outlasts a change of leader and a restart of the agent, which it reports through warn.
func follow(warn func(format string, args ...any), read func(*api.QueryOptions) (_ *api.QueryMeta, done bool, _ error)) error {
	var failingSince time.Time
	err := link.Follow(context.Background(), link.Query[uint64]{
		Fetch: func(_ context.Context, after uint64) (uint64, error) {
			meta, done, err := read(&api.QueryOptions{WaitIndex: after, WaitTime: maxRefresh})
			if err != nil {
				return 0, err
			}
			if done {
				return 0, errDone
			}
			failingSince = time.Time{}
			return meta.LastIndex, nil
		},
		Failed: func(err error) error {
			switch {
			case !isTransient(err):
				return err
			case failingSince.IsZero():
				failingSince = time.Now()
				warn("No answer from the servers; trying again for up to %s: %s", maxOutage, err.Error())
			case time.Since(failingSince) > maxOutage:
				return err
			}
			return nil
		},
		Retry: wait.NewBackoff(maxRefresh+minRefresh, maxRefresh+minRefresh),
		Gap:   minRefresh,
	})
	if errors.Is(err, errDone) {
		return nil
	}
	return err
}

// isTransient reports whether a read that failed may succeed if repeated.
func isTransient(err error) bool {
	_, unreachable := errors.AsType[*url.Error](err)
	status := statusOf(err)
	return unreachable || errors.Is(err, io.ErrUnexpectedEOF) || status == http.StatusTooManyRequests ||
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

// step prints a stage of the work, with the time.
func (c *call) step(format string, args ...any) {
	c.Printf("==> "+cell(time.Now())+": "+format+"\n", args...)
}

// note prints a detail of the current stage, with the time.
func (c *call) note(format string, args ...any) {
	c.Printf("    "+cell(time.Now())+": "+format+"\n", args...)
}

// A changeLog holds the last line that was printed about each subject, such as an allocation.
type changeLog map[string]string

// print prints a line, unless it is the same as the last one about its subject.
func (n changeLog) print(c *call, subject, format string, args ...any) {
	if line := fmt.Sprintf(format, args...); n[subject] != line {
		n[subject] = line
		c.note("%s", line)
	}
}

// followOutcome follows an evaluation and then its deployment, unless -detach was given.
func (c *call) followOutcome(evalID string) error {
	eval, err := c.followEval(evalID)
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

// followEval follows an evaluation to its end. It returns nil if there is none, or -detach was given.
func (c *call) followEval(id string) (eval *api.Evaluation, err error) {
	if id == "" {
		return nil, nil
	}
	if c.detach {
		c.Printf("Evaluation ID: %s\n", id)
		return nil, nil
	}
	c.step("Monitoring evaluation %q", c.id(id))
	var allocs []*api.AllocationListStub
	changes := changeLog{}
	err = follow(c.Warnf, func(q *api.QueryOptions) (meta *api.QueryMeta, done bool, err error) {
		if eval, meta, err = c.api.Evaluations().Info(id, q); err != nil {
			return nil, false, err
		}
		changes.print(c, "job", "Evaluation triggered by job %q", eval.JobID)
		if eval.Status == api.EvalStatusPending || eval.Status == api.EvalStatusBlocked {
			changes.print(c, "status", "Evaluation is %s", eval.Status)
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
	if strings.Contains(d.StatusDescription, "- rolling back to job version") { // The API reports a revert nowhere else.
		if err := c.followRevert(d); err != nil {
			c.Report(err)
		}
	}
	return failure
}

func (c *call) followRevert(failed *api.Deployment) error {
	var revert *api.Deployment
	deadline := time.Now().Add(maxOutage)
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
