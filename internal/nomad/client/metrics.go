package client

import (
	"cmp"
	"context"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/metric"
	"muster/internal/nomad/client/host"
	"muster/internal/nomad/nodeapi"
)

// MetricSettings say which of its metrics a client reports.
type MetricSettings struct {
	// Node is for the machine's load and what is allocated, and Allocations for each task's use.
	Node, Allocations bool
	// IncludeMeta makes labels of the MetaKeys that a task, its group or its job sets.
	IncludeMeta bool
	MetaKeys    []string
}

// Metrics reports the node, its allocations and their tasks as they are now. It leaves out the use of a task that is not measured before ctx ends.
func (c *Client) Metrics(ctx context.Context, set *metric.Set, settings MetricSettings) {
	census := census{
		allocs: map[string]float64{"blocked": 0, "pending": 0, "running": 0, "terminal": 0},
		tasks:  map[string]float64{pending: 0, running: 0, dead: 0},
	}
	var tasks []taskReading
	for _, a := range c.all() {
		a.locked(func() {
			census.add(a)
			tasks = append(tasks, a.taskReadings(settings)...)
		})
	}
	labels := c.nodeLabels()
	for status, count := range census.allocs {
		set.Gauge("nomad.client.allocations."+status, count, labels...)
	}
	set.Gauge("nomad.client.allocations.migrating", float64(c.migrations.Load()), labels...)
	for status, count := range census.tasks {
		set.Gauge("nomad.client.tasks."+status, count, labels...)
	}
	if settings.Node {
		census.resourceMetrics(set, c.resources.capacity, labels)
		c.hostMetrics(set, labels)
	}
	for _, t := range tasks {
		t.countMetrics(set)
	}
	if settings.Allocations {
		c.usageMetrics(ctx, set, tasks)
	}
}

// nodeLabels gives the status and the eligibility that the node last heard of.
func (c *Client) nodeLabels() []metric.Label {
	n := c.node.current.Load()
	status := api.NodeStatusInit
	if isClosed(c.node.session.Registered()) {
		status = api.NodeStatusReady
	}
	eligibility := api.NodeSchedulingEligible
	if c.config.Servers.Ineligible() {
		eligibility = api.NodeSchedulingIneligible
	}
	return metric.Labels(
		"node_id", n.ID, "datacenter", n.Datacenter, "node_class", cmp.Or(n.NodeClass, "none"), "node_pool", cmp.Or(n.NodePool, api.NodePoolDefault),
		"node_status", status, "node_scheduling_eligibility", eligibility,
	)
}

// A census counts a node's allocations and tasks by their state, and adds up what those that have not ended were given.
type census struct {
	allocs, tasks map[string]float64
	allocated     nodeapi.Load
	maxMemoryMB   int64
}

// add needs the allocation's lock.
func (c *census) add(a *allocRunner) {
	for _, t := range a.tasks {
		c.tasks[t.State]++
	}
	switch {
	case a.ended():
		c.allocs["terminal"]++
		return
	case a.anyTask((*taskRunner).running):
		c.allocs["running"]++
	case a.awaitsResources:
		c.allocs["blocked"]++
	default:
		c.allocs["pending"]++
	}
	c.allocated = c.allocated.Plus(a.assignment.Load)
	for _, task := range a.assignment.AllocatedResources.Tasks {
		c.maxMemoryMB += max(task.Memory.MemoryMaxMB, task.Memory.MemoryMB)
	}
}

func (c *census) resourceMetrics(set *metric.Set, capacity nodeapi.Load, labels []metric.Label) {
	for prefix, load := range map[string]nodeapi.Load{"nomad.client.allocated": c.allocated, "nomad.client.unallocated": capacity.Minus(c.allocated)} {
		set.Gauge(prefix+".cpu", float64(max(load.CPU, 0)), labels...)
		set.Gauge(prefix+".memory", float64(max(load.MemoryMB, 0)), labels...)
		set.Gauge(prefix+".disk", float64(max(load.DiskMB, 0)), labels...)
	}
	set.Gauge("nomad.client.allocated.max_memory", float64(c.maxMemoryMB), labels...)
}

func (c *Client) hostMetrics(set *metric.Set, labels []metric.Label) {
	const prefix = "nomad.client.host"
	stats, err := c.meter.Measure()
	if err != nil {
		c.logger.Debug("the machine's load could not be measured", "error", err)
		return
	}
	set.Gauge("nomad.client.uptime", float64(stats.Uptime), labels...)
	host.MemoryMetrics(set, prefix, stats.Memory, labels)
	for _, core := range stats.CPU {
		own := slices.Concat(labels, metric.Labels("cpu", core.CPU))
		busy := 100 - core.Idle
		host.CoreMetrics(set, prefix, core, own)
		set.Gauge(prefix+".cpu.total_percent", busy, own...)
		set.Gauge(prefix+".cpu.total_ticks", busy/100*c.meter.MHzPerCore, own...)
	}
	seen := map[string]bool{} // a device may be mounted more than once
	for _, disk := range append(slices.Clip(stats.DiskStats), stats.AllocDirStats) {
		if !seen[disk.Device] {
			seen[disk.Device] = true
			host.DiskMetrics(set, prefix, disk, slices.Concat(labels, metric.Labels("disk", disk.Device)))
		}
	}
}
