package nomadcmd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

// A restart holds the flags of job restart.
type restart struct {
	groups, tasks                 *[]string
	allTasks, reschedule, noDelay *bool
	size, wait, onError           *string
}

var jobRestart = &command.Command{
	Name:     "restart",
	Args:     "JOB",
	Summary:  "Restart or replace a job's running allocations, a batch at a time",
	Examples: []string{"-batch-size 25% -batch-wait 10s shop"},
	Reach:    command.Scheduler,
	Setup: withFlags(verbose|confirms, func(f *command.Flags) action {
		r := restart{
			groups:     f.List("group", "Restart only this `group`"),
			tasks:      f.List("task", "Restart only this `task`"),
			allTasks:   f.Bool("all-tasks", false, "Run again the tasks that have ended too"),
			reschedule: f.Bool("reschedule", false, "Stop each allocation and wait for its replacement to run and, in a service job, to be healthy"),
			noDelay:    f.Bool("no-shutdown-delay", false, "With -reschedule, do not wait out shutdown_delay"),
			size:       f.String("batch-size", "1", "The `number` or percentage of allocations to restart at once"),
			wait:       f.String("batch-wait", "0s", "The `duration` to wait between batches, or ask"),
			onError:    f.String("on-error", "ask", "What to do after a batch with an error, `ask|fail`"),
		}
		return onJob(func(c *call, id string) error {
			err := cmp.Or(
				exclusive(f, "task", "all-tasks"),
				exclusive(f, "task", "reschedule"),
				needs(f, *r.reschedule, "-reschedule", "no-shutdown-delay"),
			)
			if err != nil {
				return err
			}
			return r.run(c, id)
		})
	}),
}

func (r restart) run(c *call, id string) error {
	number, percent := strings.CutSuffix(*r.size, "%")
	size, err := strconv.Atoi(number)
	wait, waitErr := time.ParseDuration(*r.wait)
	switch {
	case err != nil || size < 1 || percent && size > 100:
		return errors.New("-batch-size must be a positive number, or a percentage")
	case waitErr != nil && *r.wait != "ask":
		return errors.New("-batch-wait must be a duration, or ask")
	case *r.onError != "ask" && *r.onError != "fail":
		return errors.New("-on-error must be ask or fail")
	}
	allocs, err := r.targets(c, id)
	if err != nil {
		return err
	}
	if percent {
		size = (len(allocs)*size + 99) / 100
	}
	c.step("Restarting %d allocation(s)", len(allocs))
	var failures error
	batches := slices.Collect(slices.Chunk(allocs, size))
	for i, batch := range batches {
		errs := make([]error, len(batch))
		var running sync.WaitGroup
		for j, a := range batch {
			c.note("Restarting allocation %q of group %q", c.id(a.ID), a.TaskGroup)
			running.Go(func() {
				if err := r.one(c, a); err != nil {
					errs[j] = fmt.Errorf("allocation %q: %w", c.id(a.ID), err)
				}
			})
		}
		running.Wait()
		failed := errors.Join(errs...)
		failures = errors.Join(failures, failed)
		if i == len(batches)-1 || failed != nil && *r.onError == "fail" {
			break
		}
		if failed != nil {
			c.Report(failed)
		}
		if failed != nil || *r.wait == "ask" {
			if err := c.confirm("Go on with the next batch?"); err != nil {
				return err
			}
		}
		time.Sleep(wait)
	}
	return c.printSuccess(failures, "Job restarted successfully!")
}

// targets returns the running allocations that the flags select. It is an error if a named group or task selects none.
func (r restart) targets(c *call, id string) ([]*api.AllocationListStub, error) {
	allocs, _, err := c.api.Jobs().Allocations(id, false, nil)
	if err != nil {
		return nil, err
	}
	allocs = slices.DeleteFunc(allocs, func(a *api.AllocationListStub) bool {
		otherGroup := *r.groups != nil && !slices.Contains(*r.groups, a.TaskGroup)
		otherTasks := *r.tasks != nil && len(r.tasksOf(a)) == 0
		return notRunning(a) || otherGroup || otherTasks
	})
	for _, name := range *r.groups {
		if !slices.ContainsFunc(allocs, func(a *api.AllocationListStub) bool { return a.TaskGroup == name }) {
			return nil, fmt.Errorf("nothing to restart in group %q", name)
		}
	}
	for _, name := range *r.tasks {
		if !slices.ContainsFunc(allocs, func(a *api.AllocationListStub) bool { return a.TaskStates[name] != nil }) {
			return nil, fmt.Errorf("no running allocation has a task %q", name)
		}
	}
	if len(allocs) == 0 {
		return nil, fmt.Errorf("job %q has no running allocation", id)
	}
	if kind := allocs[0].JobType; *r.reschedule && kind != api.JobTypeService && kind != api.JobTypeBatch {
		return nil, fmt.Errorf("-reschedule is for service and batch jobs, and this is a %s job", kind)
	}
	return allocs, nil
}

func (r restart) tasksOf(a *api.AllocationListStub) []string {
	return slices.DeleteFunc(slices.Clone(*r.tasks), func(task string) bool { return a.TaskStates[task] == nil })
}

func (r restart) one(c *call, stub *api.AllocationListStub) error {
	allocs := c.api.Allocations()
	a := &api.Allocation{ID: stub.ID}
	switch {
	case *r.reschedule:
		return replace(c, a, *r.noDelay)
	case *r.allTasks:
		return allocs.RestartAllTasks(a, nil)
	case *r.tasks == nil:
		return allocs.Restart(a, "", nil)
	}
	return errors.Join(each(r.tasksOf(stub), func(task string) error { return allocs.Restart(a, task, nil) })...)
}

// replace stops an allocation, and waits until another serves in its place.
func replace(c *call, a *api.Allocation, noDelay bool) error {
	stopped, err := c.api.Allocations().Stop(a, stopQuery(noDelay))
	if err != nil {
		return err
	}
	id := a.ID
	return follow(c.Warnf, func(q *api.QueryOptions) (*api.QueryMeta, bool, error) {
		now, meta, err := c.api.Allocations().Info(id, q)
		switch {
		case err != nil:
			return nil, false, err
		case now.NextAllocation != "":
			id = now.NextAllocation
			return &api.QueryMeta{}, false, nil
		case id != a.ID && now.ClientTerminalStatus() && now.ClientStatus != api.AllocClientStatusComplete:
			return nil, false, fmt.Errorf("its replacement %q is %s", c.id(id), now.ClientStatus)
		case id != a.ID:
			serving, err := isServing(now)
			if err != nil {
				err = fmt.Errorf("its replacement %q %w", c.id(id), err)
			}
			return meta, serving, err
		}
		eval, _, err := c.api.Evaluations().Info(stopped.EvalID, nil)
		if err == nil && len(eval.FailedTGAllocs) > 0 {
			err = fmt.Errorf("its replacement cannot be placed: see evaluation %q", c.id(eval.ID))
		}
		return meta, false, err
	})
}

// isServing reports whether a new allocation has started and, if its node judges its health, is healthy.
func isServing(a *api.Allocation) (bool, error) {
	group := a.GetTaskGroup()
	byHand := a.DeploymentID != "" && group.Update != nil && *group.Update.HealthCheck == "manual"
	switch status := a.DeploymentStatus; {
	case *a.Job.Type != api.JobTypeService || group.Migrate == nil || byHand:
		return a.ClientStatus != api.AllocClientStatusPending, nil
	case status != nil && status.Healthy != nil && *status.Healthy:
		return true, nil
	case status != nil && status.Healthy != nil:
		return false, errors.New("is unhealthy")
	case a.ServerTerminalStatus() || a.ClientTerminalStatus():
		return false, errors.New("ended before it was healthy")
	}
	return false, nil
}
