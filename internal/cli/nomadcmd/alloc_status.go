package nomadcmd

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
	"muster/internal/lib/cpuset"
)

// An allocReport holds the flags of alloc status.
type allocReport struct{ short, stats bool }

func (r allocReport) print(c *call) error {
	a, err := c.alloc(c.Arg(0))
	return show(c, a, err, r.describe)
}

func (r allocReport) describe(c *call, a *api.Allocation) {
	about := row{
		"ID", a.ID,
		"Eval ID", c.id(a.EvalID),
		"Name", a.Name,
		"Node ID", c.id(a.NodeID),
		"Node Name", a.NodeName,
		"Job ID", a.JobID,
		"Job Version", value(value(a.Job).Version),
		"Client Status", a.ClientStatus,
		"Client Description", a.ClientDescription,
		"Desired Status", a.DesiredStatus,
		"Desired Description", a.DesiredDescription,
		"Created", c.age(a.CreateTime),
		"Modified", c.age(a.ModifyTime),
	}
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
	if own := value(a.NetworkStatus); own.Address != "" {
		about = append(about, "Network Address", own.Address)
	}
	c.fields(about...)
	if ports := value(a.AllocatedResources).Shared.Ports; len(ports) > 0 {
		c.heading(addressesHeading(a))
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
	printAllocVolumes(c, a)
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
		c.fields(
			"Started At", state.StartedAt,
			"Finished At", state.FinishedAt,
			"Total Restarts", state.Restarts,
			"Last Restart", state.LastRestart,
		)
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

func addressesHeading(a *api.Allocation) string {
	for _, network := range a.AllocatedResources.Shared.Networks {
		if network.Mode != "" && network.Mode != "host" {
			return fmt.Sprintf("Allocation Addresses (mode = %q):", network.Mode)
		}
	}
	return "Allocation Addresses:"
}

func portRow(a *api.Allocation, p api.PortMapping) row {
	address := net.JoinHostPort(p.HostIP, strconv.Itoa(p.Value))
	if p.To > 0 {
		address += fmt.Sprint(" -> ", p.To)
	}
	networks := slices.Clone(a.AllocatedResources.Shared.Networks)
	for _, task := range a.AllocatedResources.Tasks {
		networks = append(networks, task.Networks...)
	}
	for _, network := range networks {
		if slices.ContainsFunc(network.ReservedPorts, func(static api.Port) bool { return static.Label == p.Label && static.Value == p.Value }) {
			return row{p.Label, "no", address}
		}
	}
	return row{"*" + p.Label, "yes", address}
}

func (r allocReport) describeResources(c *call, given api.AllocatedResources, task string, used *api.ResourceUsage) {
	has := value(given.Tasks[task])
	cpu := fmt.Sprint(has.Cpu.CpuShares, " MHz")
	memory := mebibytes(has.Memory.MemoryMB)
	ticks := value(value(used).CpuStats)
	bytes := value(value(used).MemoryStats)
	if used != nil {
		cpu = fmt.Sprintf("%.0f/%s", ticks.TotalTicks, cpu)
		memory = humanize.IBytes(cmp.Or(bytes.RSS, bytes.Usage)) + "/" + memory
	}
	c.Printf("Task Resources:\n")
	if cores := cpuset.Set(has.Cpu.ReservedCores); len(cores) > 0 {
		c.table(fmt.Sprintf("CPU (%d cores)|Memory|Disk|Cores", len(cores)), []row{{cpu, memory, mebibytes(given.Shared.DiskMB), cores.String()}})
	} else {
		c.table("CPU|Memory|Disk", []row{{cpu, memory, mebibytes(given.Shared.DiskMB)}})
	}
	printTaskDevices(c, has.Devices)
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
		c.fields(
			"ID", r.ID,
			"Name", r.Check,
			"Group", r.Group,
			"Task", cmp.Or(r.Task, "(group)"),
			"Service", r.Service,
			"Status", r.Status,
			"StatusCode", r.StatusCode,
			"Mode", r.Mode,
			"Timestamp", time.Unix(r.Timestamp, 0),
			"Output", strings.TrimSpace(r.Output),
		)
	}
}
