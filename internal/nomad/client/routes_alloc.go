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

func collect(r allocRequest) (any, error) {
	if r.alloc.holds(r.alloc.ended) {
		ctx, cancel := context.WithTimeout(r.Context(), deregisterTimeout)
		defer cancel()
		r.alloc.client.reports.flush(ctx, r.alloc)
	}
	err := r.alloc.client.collect(func(a *allocRunner, _ int) bool { return a == r.alloc })
	if err == nil && r.alloc.client.Has(r.alloc.id) {
		err = wire.Conflict("the allocation is not eligible for GC: it has not ended, the servers do not know that yet, or another is to take its data")
	}
	return struct{}{}, err
}

func usage(r allocRequest) (any, error) {
	tasks, err := r.tasks(r.Query.Get("task"))
	if err != nil {
		return nil, err
	}
	memory, cpu := &api.MemoryStats{Measured: []string{}}, &api.CpuStats{Measured: []string{}}
	all := api.AllocResourceUsage{
		ResourceUsage: &api.ResourceUsage{MemoryStats: memory, CpuStats: cpu}, Tasks: map[string]*api.TaskResourceUsage{}, Timestamp: time.Now().UnixNano(),
	}
	inMHz := func(use *api.ResourceUsage) *api.ResourceUsage {
		cpu := *use.CpuStats
		cpu.TotalTicks = cpu.Percent / 100 * r.alloc.client.meter.MHzPerCore
		return &api.ResourceUsage{MemoryStats: use.MemoryStats, CpuStats: &cpu}
	}
	for _, t := range tasks {
		var p driver.Process
		r.alloc.locked(func() { p = t.process })
		if p == nil {
			continue
		}
		own := *p.Usage()
		own.ResourceUsage = inMHz(own.ResourceUsage)
		all.Tasks[t.name] = &own
		m, u := own.ResourceUsage.MemoryStats, own.ResourceUsage.CpuStats
		memory.RSS = memory.RSS + m.RSS
		memory.Measured = m.Measured
		cpu.Measured = u.Measured
		memory.Cache = memory.Cache + m.Cache
		memory.Usage = memory.Usage + m.Usage
		cpu.ThrottledPeriods = cpu.ThrottledPeriods + u.ThrottledPeriods
		cpu.ThrottledTime = cpu.ThrottledTime + u.ThrottledTime
		cpu.UserMode = cpu.UserMode + u.UserMode
		cpu.SystemMode = cpu.SystemMode + u.SystemMode
		cpu.Percent = cpu.Percent + u.Percent
	}
	all.ResourceUsage = inMHz(all.ResourceUsage)
	return all, nil
}

// restart answers once the old runs are over.
func restart(r allocRequest) (any, error) {
	var asked api.AllocationRestartRequest
	if err := r.DecodeOptional(&asked); err != nil {
		return nil, err
	} else if asked.AllTasks && asked.TaskName != "" {
		return nil, wire.BadRequest("TaskName and AllTasks cannot both be set")
	}
	tasks, err := r.tasks(asked.TaskName)
	if err != nil {
		return nil, err
	}
	a, restarted := r.alloc, false
	// A task that is being launched may be running already, and would be passed over.
	steady := func() bool { return !a.anyTask(func(t *taskRunner) bool { return t.starting }) }
	for ordered := false; !ordered && a.await(r.Context(), steady); {
		a.update(func() {
			ordered = steady()
			switch {
			case !ordered:
			case asked.AllTasks && !a.shouldShutDown():
				restarted = true
				a.restartAll("User requested all tasks to restart")
			default:
				for _, t := range tasks {
					const reason = "User requested task to restart"
					restarted = t.orderRestart(reason, false) || t.skipDelay(reason) || restarted
				}
			}
		})
	}
	if !restarted {
		return nil, errNotRunning(tasks[0])
	}
	a.awaitOr(r.Context(), a.client.ctx.Done(), func() bool { return !a.anyTask(func(t *taskRunner) bool { return t.Restart != nil }) })
	return struct{}{}, nil
}

func signal(r allocRequest) (any, error) {
	var asked api.AllocSignalRequest
	if err := r.DecodeOptional(&asked); err != nil {
		return nil, err
	}
	tasks, err := r.tasks(asked.Task)
	if err != nil {
		return nil, err
	}
	err = errNotRunning(tasks[0])
	for _, t := range tasks {
		if !r.alloc.holds(t.running) {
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
