package client

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/metric"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
)

const (
	// endLinger is how long the counters of an allocation that has ended by itself are still reported, so that a scrape sees how it ended.
	endLinger = time.Minute
	// maxMeasurements is how many tasks are measured at once. A container's engine may be slow to answer.
	maxMeasurements = 16
	maxMetaLabel    = 256 // bytes of a value
)

// runCounts count how a task's runs began and ended, since the agent started.
type runCounts struct{ started, complete, failed, oomKilled float64 }

// addExit counts the end of a run. One that the client killed has neither failed nor completed.
func (r *runCounts) addExit(exit driver.Exit, killed bool) {
	switch {
	case killed:
	case exit.OutOfMemory:
		r.oomKilled++
		r.failed++
	case exit.Lost || exit.Code != 0 || exit.Signal != 0:
		r.failed++
	default:
		r.complete++
	}
}

// A taskReading is what the metrics need of a task, taken under its allocation's lock.
type taskReading struct {
	labels    []metric.Label
	runs      runCounts
	restarts  uint64
	resources *api.AllocatedTaskResources
	process   driver.Process // nil unless the task is running
}

// taskReadings needs the allocation's lock.
func (a *allocRunner) taskReadings(settings MetricSettings) (readings []taskReading) {
	if a.ended() && (a.StopOrdered || time.Since(a.Ended) > endLinger) {
		return nil
	}
	var parentID string
	if id := a.assignment.Job.ParentID; id != nil {
		parentID = *id
	}
	group := jobspec.MetricLabels(a.namespace, a.jobID, parentID, a.assignment.TaskGroup)
	for _, t := range a.tasks {
		reading := taskReading{
			labels: slices.Concat(group, metric.Labels("task", t.name, "alloc_id", a.id)),
			runs:   t.runs, restarts: t.Restarts, resources: a.assignment.AllocatedResources.Tasks[t.name], process: t.process,
		}
		if settings.IncludeMeta {
			reading.labels = t.withMetaLabels(reading.labels, settings.MetaKeys)
		}
		readings = append(readings, reading)
	}
	return readings
}

// reservedLabels are those that no meta key may replace.
const reservedLabels = " namespace job task_group task alloc_id parent_id dispatch_id periodic_id host "

// withMetaLabels needs the allocation's lock.
func (t *taskRunner) withMetaLabels(labels []metric.Label, keys []string) []metric.Label {
	for _, key := range keys {
		name := strings.NewReplacer("-", "_", ".", "_").Replace(key)
		value := cmp.Or(t.spec().Meta[key], t.alloc.group().Meta[key], t.alloc.assignment.Job.Meta[key])
		if value != "" && !strings.Contains(reservedLabels, " "+name+" ") {
			labels = append(labels, metric.Label{Name: name, Value: strings.ToValidUTF8(value[:min(len(value), maxMetaLabel)], "")})
		}
	}
	return labels
}

// countMetrics gives each counter from zero, so that its first increase shows in a rate.
func (t taskReading) countMetrics(set *metric.Set) {
	set.Counter("nomad.client.allocs.running", t.runs.started, t.labels...)
	set.Counter("nomad.client.allocs.restart", float64(t.restarts), t.labels...)
	set.Counter("nomad.client.allocs.complete", t.runs.complete, t.labels...)
	set.Counter("nomad.client.allocs.failed", t.runs.failed, t.labels...)
	set.Counter("nomad.client.allocs.oom_killed", t.runs.oomKilled, t.labels...)
}

// usageMetrics measures the running tasks.
func (c *Client) usageMetrics(ctx context.Context, set *metric.Set, tasks []taskReading) {
	type measurement struct {
		task taskReading
		use  *api.ResourceUsage
	}
	results := make(chan measurement, len(tasks))
	asked := 0
	for _, t := range tasks {
		if t.process == nil {
			continue
		}
		t.allocatedMetrics(set)
		if c.measuring.Acquire(ctx, 1) != nil {
			continue
		}
		asked++
		c.spawn(func(context.Context) {
			defer c.measuring.Release(1)
			results <- measurement{t, t.process.Usage().ResourceUsage}
		})
	}
	for ; asked > 0 && (ctx.Err() == nil || len(results) > 0); asked-- {
		select {
		case m := <-results:
			m.task.usedMetrics(set, m.use, c.meter.MHzPerCore)
		case <-ctx.Done():
		}
	}
}

func (t taskReading) allocatedMetrics(set *metric.Set) {
	if t.resources == nil {
		return
	}
	set.Gauge("nomad.client.allocs.cpu.allocated", float64(t.resources.Cpu.CpuShares), t.labels...)
	set.Gauge("nomad.client.allocs.memory.allocated", float64(t.resources.Memory.MemoryMB<<20), t.labels...)
	if limit := t.resources.Memory.MemoryMaxMB; limit > 0 {
		set.Gauge("nomad.client.allocs.memory.max_allocated", float64(limit<<20), t.labels...)
	}
}

// usedMetrics gives what the task's driver measures.
func (t taskReading) usedMetrics(set *metric.Set, use *api.ResourceUsage, mhzPerCore float64) {
	memory, cpu := use.MemoryStats, use.CpuStats
	gauge := func(measured []string, field, name string, value float64) {
		if slices.Contains(measured, field) {
			set.Gauge(name, value, t.labels...)
		}
	}
	gauge(memory.Measured, "RSS", "nomad.client.allocs.memory.rss", float64(memory.RSS))
	gauge(memory.Measured, "Cache", "nomad.client.allocs.memory.cache", float64(memory.Cache))
	gauge(memory.Measured, "Usage", "nomad.client.allocs.memory.usage", float64(memory.Usage))
	gauge(cpu.Measured, "Percent", "nomad.client.allocs.cpu.total_percent", cpu.Percent)
	gauge(cpu.Measured, "Percent", "nomad.client.allocs.cpu.total_ticks", cpu.Percent/100*mhzPerCore)
	gauge(cpu.Measured, "User Mode", "nomad.client.allocs.cpu.user", cpu.UserMode)
	gauge(cpu.Measured, "System Mode", "nomad.client.allocs.cpu.system", cpu.SystemMode)
	gauge(cpu.Measured, "Throttled Periods", "nomad.client.allocs.cpu.throttled_periods", float64(cpu.ThrottledPeriods))
	gauge(cpu.Measured, "Throttled Time", "nomad.client.allocs.cpu.throttled_time", float64(cpu.ThrottledTime))
}
