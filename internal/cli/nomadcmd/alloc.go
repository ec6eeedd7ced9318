package nomadcmd

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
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
					if err := cmp.Or(needs(f, c.Arg(0) != "", "an allocation", "short", "stats"), exclusive(f, "short", "stats", "json", "t")); err != nil {
						return err
					} else if c.Arg(0) == "" {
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
				signal, task := f.String("s", "SIGKILL", "The signal's `name`"), declareTask(f)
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
				all, task := f.Bool("all-tasks", false, "Run again the tasks that have ended too"), declareTask(f)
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
						_, err = c.evaluated(reply.EvalID)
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
	return view[stub]{"No allocations placed", "ID|Node ID|Task Group|Version|Desired|Status|Created|Modified", func(a stub) row {
		return row{c.id(a.ID), c.id(a.NodeID), a.TaskGroup, a.JobVersion, a.DesiredStatus, a.ClientStatus, c.age(a.CreateTime), c.age(a.ModifyTime)}
	}}.
		with(c.verbose, 2, "Node Name", func(a stub) any { return a.NodeName }).
		with(c.verbose, 1, "Eval ID", func(a stub) any { return a.EvalID })
}

// An allocReport holds the flags of alloc status.
type allocReport struct{ short, stats bool }

func (r allocReport) print(c *call) error {
	a, err := c.alloc(c.Arg(0))
	return show(c, a, err, r.describe)
}

func (r allocReport) describe(c *call, a *api.Allocation) {
	about := row{"ID", a.ID, "Eval ID", c.id(a.EvalID), "Name", a.Name, "Node ID", c.id(a.NodeID), "Node Name", a.NodeName,
		"Job ID", a.JobID, "Job Version", value(value(a.Job).Version), "Client Status", a.ClientStatus, "Client Description", a.ClientDescription,
		"Desired Status", a.DesiredStatus, "Desired Description", a.DesiredDescription, "Created", c.age(a.CreateTime), "Modified", c.age(a.ModifyTime)}
	if status := value(a.DeploymentStatus); a.DeploymentID != "" {
		deploymentHealth := "unset"
		if status.Healthy != nil {
			deploymentHealth = health(&api.AllocationListStub{DeploymentStatus: &status})
		}
		about = append(about, "Deployment ID", c.id(a.DeploymentID), "Deployment Health", deploymentHealth, "Canary", status.Canary)
	}
	if a.NextAllocation != "" {
		about = append(about, "Replacement Alloc ID", c.id(a.NextAllocation))
	} else if a.FollowupEvalID != "" {
		about = append(about, "Follow-up Eval ID", c.id(a.FollowupEvalID))
	}
	c.fields(about...)
	if ports := value(a.AllocatedResources).Shared.Ports; len(ports) > 0 {
		c.heading("Allocation Addresses:")
		c.table("Label|Dynamic|Address", each(ports, func(p api.PortMapping) row { return portRow(a, p) }))
	}
	if r.short {
		var tasks []row
		for name, state := range sorted(a.TaskStates) {
			last := value(cmp.Or(newestFirst(state.Events)...))
			tasks = append(tasks, row{name, state.State, last.Type, nanos(last.Time)})
		}
		c.heading("Tasks")
		c.table("Name|State|Last Event|Time", tasks)
		return
	}
	var usage *api.AllocResourceUsage
	if a.ClientStatus == api.AllocClientStatusRunning {
		var err error
		if usage, err = c.api.Allocations().Stats(a, nil); err != nil {
			c.Report(command.Failf("Warning: the tasks' use of resources is not known: %v", err))
		}
	}
	for name, state := range sorted(a.TaskStates) {
		c.Printf("\nTask %q is %q\n", name, state.State)
		r.describeResources(c, value(a.AllocatedResources), name, value(value(usage).Tasks[name]).ResourceUsage)
		c.heading("Task Events:")
		c.fields("Started At", state.StartedAt, "Finished At", state.FinishedAt, "Total Restarts", state.Restarts, "Last Restart", state.LastRestart)
		c.heading("Recent Events:")
		c.table("Time|Type|Description", each(newestFirst(state.Events), func(e *api.TaskEvent) row { return row{nanos(e.Time), e.Type, eventText(e)} }))
	}
	if scores := value(a.Metrics).ScoreMetaData; c.verbose && len(scores) > 0 {
		c.heading("Placement Metrics")
		c.table("Node|Final Score", each(scores, func(s *api.NodeScoreMeta) row { return row{s.NodeID, fmt.Sprintf("%.3g", s.NormScore)} }))
	}
}

func newestFirst[T any](events []T) []T {
	events = slices.Clone(events)
	slices.Reverse(events)
	return events
}

func portRow(a *api.Allocation, p api.PortMapping) row {
	address := net.JoinHostPort(p.HostIP, strconv.Itoa(p.Value))
	if p.To > 0 {
		address += fmt.Sprint(" -> ", p.To)
	}
	for _, network := range a.AllocatedResources.Shared.Networks {
		if slices.ContainsFunc(network.ReservedPorts, func(static api.Port) bool { return static.Label == p.Label }) {
			return row{p.Label, "no", address}
		}
	}
	return row{"*" + p.Label, "yes", address}
}

func (r allocReport) describeResources(c *call, given api.AllocatedResources, task string, used *api.ResourceUsage) {
	has := value(given.Tasks[task])
	cpu, memory := fmt.Sprint(has.Cpu.CpuShares, " MHz"), mebibytes(has.Memory.MemoryMB)
	ticks, bytes := value(value(used).CpuStats), value(value(used).MemoryStats)
	if used != nil {
		cpu, memory = fmt.Sprintf("%.0f/%s", ticks.TotalTicks, cpu), humanize.IBytes(cmp.Or(bytes.RSS, bytes.Usage))+"/"+memory
	}
	c.Printf("Task Resources:\n")
	c.table("CPU|Memory|Disk", []row{{cpu, memory, mebibytes(given.Shared.DiskMB)}})
	if r.stats && used != nil {
		c.heading("Memory Stats")
		c.table("RSS|Swap", []row{{humanize.IBytes(bytes.RSS), humanize.IBytes(bytes.Swap)}})
		c.heading("CPU Stats")
		c.table("Percent|System Mode|User Mode", []row{each([]float64{ticks.Percent, ticks.SystemMode, ticks.UserMode}, func(share float64) any {
			return fmt.Sprintf("%.2f%%", share)
		})})
	}
}

func eventText(e *api.TaskEvent) string { return cmp.Or(e.DisplayMessage, e.Message) }

func describeChecks(c *call, checks api.AllocCheckStatuses) {
	c.Printf("Status of %d Nomad Service Checks\n", len(checks))
	for _, r := range sorted(checks) {
		c.Printf("\n")
		c.fields("ID", r.ID, "Name", r.Check, "Group", r.Group, "Task", cmp.Or(r.Task, "(group)"), "Service", r.Service, "Status", r.Status,
			"StatusCode", r.StatusCode, "Mode", r.Mode, "Timestamp", time.Unix(r.Timestamp, 0), "Output", strings.TrimSpace(r.Output))
	}
}
