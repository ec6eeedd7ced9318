package client

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

const (
	// watchTimeout is past the longest that a server holds a query by default.
	watchTimeout = 6 * time.Minute
	// After a failure the pause doubles up to lastWatchPause. It is short, since a lost allocation runs on until the node hears of it.
	lastWatchPause = time.Second
	confirmTimeout = time.Second
)

// A history stands for one unbroken line of the servers' state. It changes with a restore, and when the node joins a cluster anew.
type history struct{ floor, joins uint64 }

// follow does as the servers wish, until ctx ends.
func (r *Runner) follow(ctx context.Context) {
	var all nodeapi.Assignments
	var complaint string
	for heard, pause := false, firstPause; ctx.Err() == nil; {
		joins := r.self.session.Joins()
		limited, cancel := context.WithTimeout(ctx, watchTimeout)
		next, err := nodeapi.WatchAssignments(limited, r.config.Link, all)
		cancel()
		if err != nil {
			if err.Error() != complaint && ctx.Err() == nil && !isStatus(err, http.StatusPreconditionFailed) {
				r.logger.Warn("the servers did not say what to run", "error", err)
			}
			complaint = err.Error()
			all = nodeapi.Assignments{} // whoever answers next may have another history
			sleep(ctx, pause)
			pause = min(2*pause, lastWatchPause)
			continue
		}
		all, complaint, pause = next, "", firstPause
		r.apply(all, history{all.Floor, joins})
		if !heard {
			heard = true
			close(r.heard)
		}
	}
}

func isStatus(err error, status int) bool {
	refusal, answered := errors.AsType[*wire.Error](err)
	return answered && refusal.Status == status
}

// apply starts the new allocations last, so that they know which others are leaving.
func (r *Runner) apply(all nodeapi.Assignments, now history) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reportsLoss.Store(all.Level >= store.Level2)
	if now != r.history { // the servers may hold an older description, and want allocations that were collected here
		r.history = now
		clear(r.collected)
		r.self.session.DescribeAgain()
	}
	known := map[string]bool{}
	for _, id := range all.Known {
		known[id] = true
	}
	var fresh []*allocation
	for _, want := range all.Changed {
		if a := r.allocs[want.ID]; a != nil {
			a.update(func() { a.obey(want) })
		} else if !r.collected[want.ID] && !over(want) {
			r.allocs[want.ID] = r.newAllocation(want, progress{})
			fresh = append(fresh, r.allocs[want.ID])
		}
	}
	maps.DeleteFunc(r.collected, func(id string, _ bool) bool { return !known[id] })
	for id, a := range r.allocs {
		a.locked(func() { a.noteListing(known[id], now) })
	}
	for _, a := range fresh {
		r.spawn(a.run)
	}
	nudge(r.unlisted)
	nudge(r.crowded)
}

// noteListing records whether the servers list the allocation. Its absence is no order: only one whose end they had
// heard of, and that went with no restore in between, has been collected by them. It needs a.mu.
func (a *allocation) noteListing(listed bool, now history) {
	if listed {
		a.listedIn = &now
	} else if !a.unlisted {
		a.forgotten = a.endReported && a.listedIn != nil && *a.listedIn == now
	}
	a.unlisted = !listed
	a.forgotten = a.forgotten && !listed
}

// reportUnlisted asks the servers about the allocations that run here and that they do not list, until ctx ends.
func (r *Runner) reportUnlisted(ctx context.Context) {
	ask := func() error {
		var ids []string
		for _, a := range r.all() {
			if a.holds(func() bool { return a.unlisted && !a.ended() && !a.disowned }) {
				ids = append(ids, a.id)
			}
		}
		for some := range slices.Chunk(ids, nodeapi.MaxReports) {
			order, err := nodeapi.ReportUnlisted(ctx, r.config.Link, some)
			if err != nil {
				return err
			}
			for _, id := range order.Stop {
				if a := r.find(id); a != nil && slices.Contains(some, id) {
					r.logger.Warn("the servers do not know an allocation, and order it to stop; its data stays until it is collected", "alloc", id)
					a.disown()
				}
			}
		}
		return nil
	}
	failed := func(err error) {
		r.logger.Warn("the servers did not answer about allocations that they do not list, which keep running", "error", err)
	}
	for persist(ctx, ask, failed) {
		select {
		case <-r.unlisted:
		case <-ctx.Done():
			return
		}
	}
}

// confirmCluster returns an error if the servers within reach are not this node's, so that what they hold is not for its tasks.
func (r *Runner) confirmCluster(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	_, err := nodeapi.ReportUnlisted(ctx, r.config.Link, []string{})
	if isStatus(err, http.StatusGone) || isStatus(err, http.StatusForbidden) {
		return errors.New("the servers are not this node's cluster")
	}
	return nil
}

// obey needs a.mu.
func (a *allocation) obey(want *nodeapi.Assignment) {
	// Only a restored snapshot can give an allocation other tasks than it started with.
	if group := want.Job.LookupTaskGroup(want.TaskGroup); a.any(func(t *task) bool { return taskNamed(group, t.name) == nil }) {
		want.Job = a.want.Job
	}
	if unwanted(want) {
		a.takeStopOrder()
	}
	a.want, a.offered, a.unlisted = want, false, false
	a.endReported = a.endReported && over(want)
}

func taskNamed(group *api.TaskGroup, name string) *api.Task {
	for _, spec := range group.Tasks {
		if spec.Name == name {
			return spec
		}
	}
	return nil
}

// over reports whether the servers hold that the allocation has ended.
func over(want *nodeapi.Assignment) bool {
	return want.ClientStatus != api.AllocClientStatusPending && want.ClientStatus != api.AllocClientStatusRunning
}

// unwanted reports whether the servers do not want the allocation to run.
func unwanted(want *nodeapi.Assignment) bool {
	return want.DesiredStatus != api.AllocDesiredStatusRun || over(want)
}
