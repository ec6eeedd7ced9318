package runner

import (
	"context"
	"maps"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/workload/alloc"
)

// watchTimeout is past the longest that a server holds a query by default.
const watchTimeout = 6 * time.Minute

// follow does as the servers wish, until ctx ends.
func (r *Runner) follow(ctx context.Context) {
	var all alloc.Assignments
	watch := func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, watchTimeout)
		defer cancel()
		// After a failure the index is 0: whoever answers next may have another history.
		all, err = alloc.Watch(ctx, r.config.Link, all.Index)
		return err
	}
	failed := func(err error) { r.logger.Warn("the servers did not say what to run", "error", err) }
	for first := true; persist(ctx, watch, failed); first = false {
		if r.apply(all); first {
			close(r.heard)
		}
	}
}

// apply starts the new allocations last, so that they know which others are leaving.
func (r *Runner) apply(all alloc.Assignments) {
	r.mu.Lock()
	defer r.mu.Unlock()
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
		if !known[id] {
			a.disown()
		}
	}
	for _, a := range fresh {
		r.spawn(a.run)
	}
	nudge(r.crowded)
}

// obey needs a.mu.
func (a *allocation) obey(want *alloc.Assignment) {
	// Only a restored snapshot can give an allocation other tasks than it started with.
	if group := want.Job.LookupTaskGroup(want.TaskGroup); a.any(func(t *task) bool { return taskNamed(group, t.name) == nil }) {
		want.Job = a.want.Job
	}
	a.want, a.offered = want, false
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
func over(want *alloc.Assignment) bool {
	return want.ClientStatus != api.AllocClientStatusPending && want.ClientStatus != api.AllocClientStatusRunning
}
