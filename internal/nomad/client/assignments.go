package client

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/lib/wait"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

const (
	// watchTimeout is longer than a server holds a query by default.
	watchTimeout = 6 * time.Minute
	// After a failure the pause doubles up to lastWatchPause. It is short, since a lost allocation runs on until the node learns of that.
	lastWatchPause = time.Second
	confirmTimeout = time.Second
)

// A serverEpoch identifies a period in which the servers' state has only moved forward.
// It changes with a snapshot restore, and when the node joins a cluster anew.
type serverEpoch struct{ floor, joins uint64 }

// watchAllocations follows the allocations that the servers assign to this node, until ctx ends.
func (c *Client) watchAllocations(ctx context.Context) {
	var lastError string
	var resume nodeapi.Assignments
	fetch := func(ctx context.Context, known nodeapi.Assignments) (nodeapi.Assignments, error) {
		joins := c.node.session.Joins()
		if known.Index == 0 { // the first query, or one after a failure
			known = resume
		}
		ctx, cancel := context.WithTimeout(ctx, watchTimeout)
		defer cancel()
		all, err := nodeapi.WatchAssignments(ctx, c.config.Link, known)
		if err != nil {
			return all, err
		}
		lastError = ""
		resume = all.Resume()
		c.applyAssignments(all, serverEpoch{all.Floor, joins})
		if !isClosed(c.allocsReceived) {
			close(c.allocsReceived)
		}
		return all, nil
	}
	failed := func(err error) error {
		if err.Error() != lastError && !isStatus(err, http.StatusPreconditionFailed) {
			c.logger.Warn("the servers did not say what to run", "error", err)
		}
		lastError = err.Error()
		return nil
	}
	query := link.Query[nodeapi.Assignments]{Fetch: fetch, Failed: failed, Retry: wait.NewBackoff(firstPause, lastWatchPause)}
	_ = link.Follow(ctx, query) // it ends only with ctx
}

func isStatus(err error, status int) bool {
	refusal, answered := errors.AsType[*wire.Error](err)
	return answered && refusal.Status == status
}

// applyAssignments acts on one answer of the servers. It starts the new allocations last,
// so that they know which others are leaving.
func (c *Client) applyAssignments(all nodeapi.Assignments, now serverEpoch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.canReportLost.Store(all.Level >= store.Level2)
	if now != c.epoch { // the servers may hold an older description of the node, and want allocations that were collected here
		c.epoch = now
		clear(c.collected)
		c.node.session.DescribeAgain()
	}
	known := map[string]bool{}
	for _, id := range all.Known {
		known[id] = true
	}
	var fresh []*allocRunner
	for _, assignment := range all.Changed {
		if a := c.allocs[assignment.ID]; a != nil {
			a.update(func() { a.setAssignment(assignment) })
		} else if !c.collected[assignment.ID] && !clientTerminal(assignment) {
			c.allocs[assignment.ID] = c.newAllocRunner(assignment, allocState{})
			fresh = append(fresh, c.allocs[assignment.ID])
		}
	}
	maps.DeleteFunc(c.collected, func(id string, _ bool) bool { return !known[id] })
	for id, a := range c.allocs {
		a.locked(func() { a.setListed(known[id], now) })
	}
	if all.Resumed {
		c.repeatLostReports(all.Changed)
	}
	for _, a := range fresh {
		c.spawn(a.run)
	}
	wake(c.wakeUnlisted)
	wake(c.wakeGC)
}

// repeatLostReports reports again each allocation that does not run, although a resumed watch has left it out as running.
// Servers that were recovered from an older copy of their data may have lost its report. It needs c.mu.
func (c *Client) repeatLostReports(sent []*nodeapi.Assignment) {
	others := maps.Clone(c.allocs)
	for _, assignment := range sent {
		delete(others, assignment.ID)
	}
	for _, a := range others {
		if a.holds(func() bool { return !a.unknownToServers && a.report().Status != api.AllocClientStatusRunning }) {
			a.update(func() { a.endReported = false })
		}
	}
}

// setListed records whether the servers list the allocation. Its absence from the list is no order to stop. It counts as
// garbage collected only if the servers knew of its end and no snapshot has been restored since. It needs a.mu.
func (a *allocRunner) setListed(listed bool, now serverEpoch) {
	if listed {
		a.listedIn = &now
	} else if !a.unknownToServers {
		a.collectedByServers = a.endReported && a.listedIn != nil && *a.listedIn == now
	}
	a.unknownToServers = !listed
	a.collectedByServers = a.collectedByServers && !listed
}

// reportUnlisted asks the servers about the allocations that run here and that they do not list, until ctx ends.
func (c *Client) reportUnlisted(ctx context.Context) {
	ask := func() error {
		var ids []string
		for _, a := range c.all() {
			if a.holds(func() bool { return a.unknownToServers && !a.ended() && !a.stoppedAsUnknown }) {
				ids = append(ids, a.id)
			}
		}
		for some := range slices.Chunk(ids, nodeapi.MaxReports) {
			order, err := nodeapi.ReportUnlisted(ctx, c.config.Link, some)
			if err != nil {
				return err
			}
			for _, id := range order.Stop {
				if a := c.find(id); a != nil && slices.Contains(some, id) {
					c.logger.Warn("the servers do not know an allocation, and order it to stop; its data stays until it is collected", "alloc", id)
					a.stopUnknown()
				}
			}
		}
		return nil
	}
	failed := func(err error) {
		c.logger.Warn("the servers did not answer about allocations that they do not list, which keep running", "error", err)
	}
	for retry(ctx, ask, failed) {
		select {
		case <-c.wakeUnlisted:
		case <-ctx.Done():
			return
		}
	}
}

// confirmCluster returns an error if the servers within reach are not this node's cluster, whose data its tasks must not use.
func (c *Client) confirmCluster(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	_, err := nodeapi.ReportUnlisted(ctx, c.config.Link, []string{})
	if isStatus(err, http.StatusGone) || isStatus(err, http.StatusForbidden) {
		return errors.New("the servers are not this node's cluster")
	}
	return nil
}

// setAssignment takes a newer version of the allocation from the servers. It needs a.mu.
func (a *allocRunner) setAssignment(assignment *nodeapi.Assignment) {
	// Only a restored snapshot can give an allocation other tasks than it started with.
	group := assignment.Job.LookupTaskGroup(assignment.TaskGroup)
	if a.anyTask(func(t *taskRunner) bool { return taskNamed(group, t.name) == nil }) {
		assignment.Job = a.assignment.Job
	}
	if shouldStop(assignment) {
		a.recordStopOrder()
	}
	a.noteReconnection(assignment)
	a.assignment = assignment
	a.servicesSent = false
	a.unknownToServers = false
	a.endReported = a.endReported && clientTerminal(assignment)
}

func taskNamed(group *api.TaskGroup, name string) *api.Task {
	for _, spec := range group.Tasks {
		if spec.Name == name {
			return spec
		}
	}
	return nil
}

// clientTerminal reports whether the servers have the allocation as complete, failed or lost.
func clientTerminal(assignment *nodeapi.Assignment) bool {
	return assignment.ClientTerminalStatus()
}

// shouldStop reports whether the servers do not want the allocation to run.
func shouldStop(assignment *nodeapi.Assignment) bool {
	return assignment.DesiredStatus != api.AllocDesiredStatusRun || clientTerminal(assignment)
}
