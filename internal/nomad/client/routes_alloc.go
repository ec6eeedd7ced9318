package client

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/client/driver"
)

func collect(c call) (any, error) {
	if c.a.holds(c.a.ended) {
		ctx, cancel := context.WithTimeout(c.Context(), withdrawTime)
		defer cancel()
		c.a.r.reports.flush(ctx, c.a)
	}
	err := c.a.r.collect(func(a *allocation, _ int) bool { return a == c.a })
	if err == nil && c.a.r.Has(c.a.id) {
		err = wire.Conflict("the allocation is not eligible for GC: it has not ended, the servers do not know that yet, or another is to take its data")
	}
	return struct{}{}, err
}

func usage(c call) (any, error) {
	tasks, err := c.tasks(c.Query.Get("task"))
	if err != nil {
		return nil, err
	}
	memory, cpu := &api.MemoryStats{Measured: []string{}}, &api.CpuStats{Measured: []string{}}
	all := api.AllocResourceUsage{
		ResourceUsage: &api.ResourceUsage{MemoryStats: memory, CpuStats: cpu}, Tasks: map[string]*api.TaskResourceUsage{}, Timestamp: time.Now().UnixNano(),
	}
	inMHz := func(use *api.ResourceUsage) *api.ResourceUsage {
		cpu := *use.CpuStats
		cpu.TotalTicks = cpu.Percent / 100 * c.a.r.meter.MHzPerCore
		return &api.ResourceUsage{MemoryStats: use.MemoryStats, CpuStats: &cpu}
	}
	for _, t := range tasks {
		var p driver.Process
		if c.a.locked(func() { p = t.process }); p == nil {
			continue
		}
		own := *p.Usage()
		own.ResourceUsage = inMHz(own.ResourceUsage)
		all.Tasks[t.name] = &own
		m, u := own.ResourceUsage.MemoryStats, own.ResourceUsage.CpuStats
		memory.RSS, memory.Measured, cpu.Measured = memory.RSS+m.RSS, m.Measured, u.Measured
		memory.Cache, memory.Usage = memory.Cache+m.Cache, memory.Usage+m.Usage
		cpu.ThrottledPeriods, cpu.ThrottledTime = cpu.ThrottledPeriods+u.ThrottledPeriods, cpu.ThrottledTime+u.ThrottledTime
		cpu.UserMode, cpu.SystemMode, cpu.Percent = cpu.UserMode+u.UserMode, cpu.SystemMode+u.SystemMode, cpu.Percent+u.Percent
	}
	all.ResourceUsage = inMHz(all.ResourceUsage)
	return all, nil
}

// restart answers once the old runs are over.
func restart(c call) (any, error) {
	var asked api.AllocationRestartRequest
	if err := c.DecodeOptional(&asked); err != nil {
		return nil, err
	} else if asked.AllTasks && asked.TaskName != "" {
		return nil, wire.BadRequest("TaskName and AllTasks cannot both be set")
	}
	tasks, err := c.tasks(asked.TaskName)
	if err != nil {
		return nil, err
	}
	a, restarted := c.a, false
	// A task that is being launched may be running already, and would be passed over.
	steady := func() bool { return !a.any(func(t *task) bool { return t.launching }) }
	for ordered := false; !ordered && a.await(c.Context(), steady); {
		a.update(func() {
			switch ordered = steady(); {
			case !ordered:
			case asked.AllTasks && !a.done():
				restarted = true
				a.restartAll("User requested all tasks to restart")
			default:
				for _, t := range tasks {
					const reason = "User requested task to restart"
					restarted = t.orderRestart(reason, false) || t.endWait(reason) || restarted
				}
			}
		})
	}
	if !restarted {
		return nil, errNotRunning(tasks[0])
	}
	a.awaitOr(c.Context(), a.r.ctx.Done(), func() bool { return !a.any(func(t *task) bool { return t.Restart != nil }) })
	return struct{}{}, nil
}

func signal(c call) (any, error) {
	var asked api.AllocSignalRequest
	if err := c.DecodeOptional(&asked); err != nil {
		return nil, err
	}
	tasks, err := c.tasks(asked.Task)
	if err != nil {
		return nil, err
	}
	err = errNotRunning(tasks[0])
	for _, t := range tasks {
		if !c.a.holds(t.running) {
			continue
		}
		if err = t.signal(cmp.Or(strings.ToUpper(asked.Signal), "SIGINT"), "requested through the API"); errors.Is(err, driver.ErrNoSuchSignal) {
			return nil, wire.BadRequest("%v", err)
		} else if err != nil {
			break
		}
	}
	return struct{}{}, err
}
