package nomadcmd

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
	"muster/internal/lib/cpuset"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/alloc"
)

var nodeStatus = &command.Command{
	Name:    "status",
	Args:    "[NODE]",
	Summary: "List nodes, or describe one",
	Help: `A node's allocated resources are its true totals, even where ACLs hide the
allocations that hold them.`,
	Examples: []string{"f4c2"},
	Reach:    command.Scheduler,
	Setup: withFlags(verbose|formats|paged, func(f *command.Flags) action {
		r := nodeReport{}
		f.BoolVar(&r.self, "self", false, "Describe the node of the agent that the command talks to")
		f.BoolVar(&r.short, "short", false, "Leave out events and resources")
		f.BoolVar(&r.stats, "stats", false, "Print the host's use of each CPU and disk too")
		quiet := f.Bool("quiet", false, "List only IDs")
		withOS := f.Bool("os", false, "List each node's operating system")
		withAllocs := f.Bool("allocs", false, "List how many allocations each node holds")
		return func(c *call) error {
			one := c.Arg(0) != "" || r.self
			err := cmp.Or(
				needs(f, one && !r.short, "a node, and no -short", "stats"),
				exclusive(f, "quiet", "verbose", "json", "t"),
				needs(f, !one, "a list, not a node", "quiet", "os", "filter", "per-page", "page-token"),
			)
			if err != nil {
				return err
			}
			if one {
				return r.print(c)
			}
			if *withOS {
				c.page.Params = map[string]string{"os": "true"}
			}
			if *quiet {
				return view[*api.NodeListStub]{row: func(n *api.NodeListStub) row { return row{n.ID} }}.list(c, c.api.Nodes().List)
			}
			var countErr error
			nodes := nodeView(c)
			err = nodes.with(*withAllocs, len(nodes.row(&api.NodeListStub{})), "Running Allocs", func(n *api.NodeListStub) any {
				load, err := c.loadOf(n.ID)
				countErr = cmp.Or(countErr, err)
				return load.Allocated.Allocs
			}).with(*withOS, 5, "OS", func(n *api.NodeListStub) any { return n.Attributes["os.name"] }).list(c, c.api.Nodes().List)
			return cmp.Or(err, countErr)
		}
	}),
}

func nodeView(c *call) view[*api.NodeListStub] {
	type stub = *api.NodeListStub
	return view[stub]{
		empty:  "No nodes registered",
		header: "ID|Node Pool|DC|Name|Class|Drain|Eligibility|Status",
		row: func(n stub) row {
			return row{c.id(n.ID), n.NodePool, n.Datacenter, n.Name, n.NodeClass, n.Drain, n.SchedulingEligibility, n.Status}
		},
	}.
		with(c.verbose, 5, "Version", func(n stub) any { return n.Version }).
		with(c.verbose, 5, "Address", func(n stub) any { return n.Address })
}

// A nodeLoad is the resources allocated on a node, and those of its allocations that the token may see.
type nodeLoad struct {
	alloc.Totals
	partial bool // The server gives no totals, so Totals counts only the visible allocations.
	visible []*api.Allocation
	hidden  command.Hidden
}

func (c *call) loadOf(nodeID string) (l nodeLoad, err error) {
	l.visible, _, err = c.api.Nodes().Allocations(nodeID, new(api.QueryOptions).WithContext(l.hidden.Note(context.Background())))
	if err != nil {
		return l, err
	}
	_, err = c.api.Raw().Query(alloc.TotalsPath(nodeID), &l.Totals, nil)
	if statusOf(err) != http.StatusNotFound {
		return l, err
	}
	l.partial = true
	l.Allocated = l.visibleLoad()
	return l, nil
}

func (l nodeLoad) visibleLoad() (sum nodeapi.Load) {
	for _, a := range l.visible {
		if held := value(a.AllocatedResources); !a.ClientTerminalStatus() {
			sum = sum.Plus(nodeapi.Load{DiskMB: held.Shared.DiskMB, Allocs: 1})
			for _, task := range held.Tasks {
				sum = sum.Plus(nodeapi.Load{CPU: task.Cpu.CpuShares, MemoryMB: task.Memory.MemoryMB})
			}
		}
	}
	return sum
}

// A nodeReport holds the flags of node status.
type nodeReport struct{ self, short, stats bool }

func (r nodeReport) print(c *call) error {
	id, err := c.chosenNode(r.self)
	if err != nil {
		return err
	}
	n, _, err := c.api.Nodes().Info(id, nil)
	if err != nil || c.formatted() {
		return show(c, n, err, nil)
	}
	load, err := c.loadOf(id)
	if err != nil {
		return err
	}
	var drivers []string
	for name, driver := range sorted(n.Drivers) {
		if driver.Detected && driver.Healthy {
			drivers = append(drivers, name)
		} else if driver.Detected {
			drivers = append(drivers, name+" (unhealthy)")
		}
	}
	c.fields(
		"ID", n.ID,
		"Name", n.Name,
		"Node Pool", n.NodePool,
		"Class", n.NodeClass,
		"DC", n.Datacenter,
		"Drain", drainText(n.DrainStrategy),
		"Eligibility", n.SchedulingEligibility,
		"Status", n.Status,
		"CSI Controllers", pluginNames(n.CSIControllerPlugins),
		"CSI Drivers", pluginNames(n.CSINodePlugins),
		"Driver Status", drivers,
	)
	if !r.short {
		printNodeVolumes(c, n)
		c.heading("Node Events")
		c.table("Time|Subsystem|Message", each(newestFirst(n.Events), func(e *api.NodeEvent) row { return row{e.Timestamp, e.Subsystem, e.Message} }))
		r.printResources(c, n, load)
	}
	c.heading("Allocations")
	printNodeAllocs(c, load)
	if c.verbose {
		c.section("Attributes", n.Attributes)
		c.section("Meta", n.Meta)
	}
	return nil
}

func drainText(drain *api.DrainStrategy) string {
	switch {
	case drain == nil:
		return "false"
	case drain.Deadline < 0:
		return "true; force drain"
	case drain.ForceDeadline.IsZero():
		return "true; no deadline"
	}
	return "true; " + cell(drain.ForceDeadline) + " deadline"
}

func (r nodeReport) printResources(c *call, n *api.Node, l nodeLoad) {
	if l.partial && n.NodeResources != nil && n.ReservedResources != nil {
		l.Capacity = nodeapi.Capacity(n)
	}
	used, has := l.Allocated, l.Capacity
	c.heading("Allocated Resources")
	c.table("CPU|Memory|Disk", []row{{
		fmt.Sprintf("%d/%d MHz", used.CPU, has.CPU), mebibytes(used.MemoryMB) + "/" + mebibytes(has.MemoryMB), mebibytes(used.DiskMB) + "/" + mebibytes(has.DiskMB),
	}})
	if len(l.ReservedCores) > 0 {
		c.Printf("Reserved cores: %s, of the reservable %s\n", cpuset.Set(l.ReservedCores), cpuset.Set(value(n.NodeResources).Cpu.ReservableCpuCores))
	}
	if l.partial {
		c.Printf("This server gives no totals, so these count only the allocations that this token may see.\n")
	}
	printNodeDevices(c, n, l)
	if n.Status != api.NodeStatusReady {
		return
	}
	host, err := c.api.Nodes().Stats(n.ID, nil)
	if err != nil {
		c.Report(command.Failf("Warning: the host's use of resources is not known: %v", err))
		return
	}
	part := func(used, size uint64) string { return humanize.IBytes(used) + "/" + humanize.IBytes(size) }
	memory := value(host.Memory)
	disk := value(host.AllocDirStats)
	c.heading("Host Resource Utilization")
	c.table("CPU|Memory|Disk|Uptime", []row{{
		fmt.Sprintf("%.0f/%d MHz", host.CPUTicksConsumed, value(n.NodeResources).Cpu.CpuShares),
		part(memory.Used, memory.Total), part(disk.Used, disk.Size), time.Duration(host.Uptime) * time.Second,
	}})
	if r.stats {
		percent := func(share float64) string { return fmt.Sprintf("%.2f%%", share) }
		c.heading("CPU Stats")
		c.table("CPU|User|System|Idle", each(host.CPU, func(s *api.HostCPUStats) row { return row{s.CPU, percent(s.User), percent(s.System), percent(s.Idle)} }))
		c.heading("Disk Stats")
		c.table("Device|MountPoint|Used", each(host.DiskStats, func(s *api.HostDiskStats) row { return row{s.Device, s.Mountpoint, part(s.Used, s.Size)} }))
	}
}

// printNodeAllocs lists a node's allocations. If ACLs hide some, it says so, so that the node does not look idle.
func printNodeAllocs(c *call, l nodeLoad) {
	// A caller without a token is not told that a list was shortened, but the totals show it.
	tokenless := c.Nomad.Config.SecretID == "" && l.Allocated.Allocs > l.visibleLoad().Allocs
	if len(l.visible) > 0 || !l.hidden.Some && !tokenless {
		allocView(c).print(c, each(l.visible, (*api.Allocation).Stub))
	}
	if tokenless {
		c.Printf("The node holds allocations that are not shown without a token. The allocated resources include them.\n")
	} else if l.hidden.Some {
		c.Printf("ACLs hide allocations on this node from this token. The allocated resources include them.\n")
		c.fields("Missing Permission", l.hidden.Missing, "Decision", l.hidden.Decision)
	}
	c.Nomad.Warn(l.hidden)
}
