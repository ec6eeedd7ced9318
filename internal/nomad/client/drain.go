package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/wait"
	"muster/internal/nomad/nodeapi"
)

const (
	defaultDrainDeadline = time.Hour
	// drainSilence is how long a drain goes on while no server answers. It outlasts an election.
	drainSilence = 30 * time.Second
	// drainMargin is the time for the servers to order a stop at the deadline, and to hear that it is done.
	drainMargin   = 5 * time.Second
	drainPollTime = 250 * time.Millisecond
)

// DrainSettings are the client.drain_on_shutdown block.
type DrainSettings struct {
	Deadline         time.Duration // 0 for the default
	Force            bool
	IgnoreSystemJobs bool `key:"ignore_system_jobs"`
}

// DrainOnShutdown drains the node if its settings ask for that, and waits for the drain. The client must still be running.
// After an error, the tasks that have not been told to stop keep running.
func (c *Client) DrainOnShutdown(ctx context.Context) error {
	if c == nil || c.config.Drain == nil {
		return nil
	}
	settings := c.config.Drain
	deadline := cmp.Or(settings.Deadline, defaultDrainDeadline)
	spec := api.DrainSpec{Deadline: deadline, IgnoreSystemJobs: settings.IgnoreSystemJobs}
	if settings.Force {
		spec.Deadline = -1
	}
	// The tasks that are stopped at the deadline still need the agent to kill them.
	ctx, cancel := context.WithDeadline(ctx, time.Now().Add(deadline).Add(c.config.MaxKillTimeout+drainMargin))
	defer cancel()
	c.logger.Info("draining the node before the agent stops", "deadline", deadline, "force", settings.Force)
	err := askAboutDrain(ctx, func(ctx context.Context) error { return nodeapi.StartDrain(ctx, c.config.Link, c.runID, spec) })
	if err != nil {
		return fmt.Errorf("start the drain: %w", err)
	}
	for wait.Sleep(ctx, drainPollTime) {
		var progress nodeapi.DrainProgress
		err := askAboutDrain(ctx, func(ctx context.Context) (err error) {
			progress, err = nodeapi.ReadDrain(ctx, c.config.Link)
			return err
		})
		if err != nil {
			return fmt.Errorf("follow the drain: %w", err)
		}
		if progress.Done {
			c.logger.Info("the drain has ended")
			return nil
		}
	}
	return fmt.Errorf("wait for the allocations to end: %w", context.Cause(ctx))
}

// undoLastDrain has the node take work again if the last agent drained it. The block may have left the configuration since, so every agent asks.
func (c *Client) undoLastDrain(ctx context.Context) {
	ask := func() error {
		ctx, cancel := context.WithTimeout(ctx, drainSilence)
		defer cancel()
		err := nodeapi.UndoDrain(ctx, c.config.Link, c.runID)
		if isStatus(err, http.StatusNotFound) { // such servers let no node drain itself
			return nil
		}
		return err
	}
	retry(ctx, ask, func(err error) {
		c.logger.Warn("the servers did not say whether the node was drained on shutdown, and will be asked again", "error", err)
	})
}

// askAboutDrain repeats a call until the servers take it or refuse it for good, or for drainSilence.
func askAboutDrain(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, drainSilence)
	defer cancel()
	backoff := wait.NewBackoff(firstPause, time.Second)
	for {
		err := call(ctx)
		if isStatus(err, http.StatusNotFound) {
			return errors.New("the servers run a version that lets no node drain itself; upgrade them")
		}
		if err == nil || isStatus(err, http.StatusForbidden) || isStatus(err, http.StatusGone) || !backoff.Sleep(ctx) {
			return err
		}
	}
}
