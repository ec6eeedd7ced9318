package nomadcmd

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var allocCommand = &command.Command{
	Name:    "alloc",
	Summary: "Look into and control allocations",
	Absent:  map[string]string{"pause": "task schedules"},
	Sub: []*command.Command{
		{
			Name:     "status",
			Args:     "[ALLOCATION]",
			Summary:  "Describe an allocation, or list them",
			Examples: []string{"8ba8"},
			Reach:    command.Scheduler,
			Setup: withFlags(verbose|formats, func(f *command.Flags) action {
				var r allocReport
				f.BoolVar(&r.short, "short", false, "Print only one line for each task")
				f.BoolVar(&r.stats, "stats", false, "Print each task's use of memory and CPU in detail")
				return func(c *call) error {
					err := cmp.Or(
						needs(f, c.Arg(0) != "", "an allocation", "short", "stats"),
						exclusive(f, "short", "stats", "json", "t"),
					)
					if err != nil {
						return err
					}
					if c.Arg(0) == "" {
						return allocView(c).list(c, c.api.Allocations().List)
					}
					return r.print(c)
				}
			}),
		},
		allocLogs, allocFS, allocExec,
		{
			Name:     "checks",
			Args:     "ALLOCATION",
			Summary:  "Print the latest results of an allocation's health checks",
			Examples: []string{"8ba8"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(verbose|formats, onAlloc(func(c *call, a *api.Allocation) error {
				checks, err := c.api.Allocations().Checks(a.ID, nil)
				return show(c, checks, err, describeChecks)
			})),
		},
		{
			Name:     "signal",
			Args:     "ALLOCATION [TASK]",
			Summary:  "Send a signal to one task, or to all",
			Examples: []string{"-s SIGHUP 8ba8"},
			Reach:    command.Scheduler,
			Setup: withFlags(verbose, func(f *command.Flags) action {
				signal := f.String("s", "SIGKILL", "The signal's `name`")
				task := declareTask(f)
				return onAlloc(func(c *call, a *api.Allocation) error {
					name, err := c.namedTask(*task)
					if err != nil {
						return err
					}
					return c.api.Allocations().Signal(a, nil, name, *signal)
				})
			}),
		},
		{
			Name:     "restart",
			Args:     "ALLOCATION [TASK]",
			Summary:  "Restart one task in place, or all that run",
			Examples: []string{"8ba8"},
			Reach:    command.Scheduler,
			Setup: withFlags(verbose, func(f *command.Flags) action {
				all := f.Bool("all-tasks", false, "Run again the tasks that have ended too")
				task := declareTask(f)
				return onAlloc(func(c *call, a *api.Allocation) error {
					name, err := c.namedTask(*task)
					switch {
					case err != nil:
						return err
					case !*all:
						return c.api.Allocations().Restart(a, name, nil)
					case name != "":
						return errors.New("-all-tasks cannot be used with a task")
					}
					return c.api.Allocations().RestartAllTasks(a, nil)
				})
			}),
		},
		{
			Name:     "stop",
			Args:     "ALLOCATION",
			Summary:  "Stop an allocation, so that the scheduler replaces it",
			Examples: []string{"8ba8"},
			Reach:    command.Scheduler,
			Setup: withFlags(verbose|detach, func(f *command.Flags) action {
				noDelay := f.Bool("no-shutdown-delay", false, "Do not wait out shutdown_delay")
				return onAlloc(func(c *call, a *api.Allocation) error {
					reply, err := c.api.Allocations().Stop(a, stopQuery(*noDelay))
					if err == nil {
						_, err = c.followEval(reply.EvalID)
					}
					return err
				})
			}),
		},
	},
}

func stopQuery(noDelay bool) *api.QueryOptions {
	return &api.QueryOptions{Params: map[string]string{"no_shutdown_delay": strconv.FormatBool(noDelay)}}
}

func declareTask(f *command.Flags) *string { return f.String("task", "", "The task's `name`") }

// namedTask returns the task that -task or the second argument names, if either does.
func (c *call) namedTask(flag string) (string, error) {
	if flag != "" && c.Arg(1) != "" && flag != c.Arg(1) {
		return "", errors.New("-task and the TASK argument name different tasks")
	}
	return cmp.Or(flag, c.Arg(1)), nil
}

func onAlloc(run func(*call, *api.Allocation) error) action {
	return func(c *call) error {
		a, err := c.alloc(c.Arg(0))
		if err != nil {
			return err
		}
		return run(c, a)
	}
}

func allocView(c *call) view[*api.AllocationListStub] {
	type stub = *api.AllocationListStub
	return view[stub]{
		empty:  "No allocations placed",
		header: "ID|Node ID|Task Group|Version|Desired|Status|Created|Modified",
		row: func(a stub) row {
			return row{c.id(a.ID), c.id(a.NodeID), a.TaskGroup, a.JobVersion, a.DesiredStatus, a.ClientStatus, c.age(a.CreateTime), c.age(a.ModifyTime)}
		},
	}.
		with(c.verbose, 2, "Node Name", func(a stub) any { return a.NodeName }).
		with(c.verbose, 1, "Eval ID", func(a stub) any { return a.EvalID })
}
