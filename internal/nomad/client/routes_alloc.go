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
		p := t.currentProcess()
		if p == nil {
			continue
		}
		own := *p.Usage()
		own.ResourceUsage = inMHz(own.ResourceUsage)
		all.Tasks[t.name] = &own
		m, u := own.ResourceUsage.MemoryStats, own.ResourceUsage.CpuStats
		memory.RSS += m.RSS
		memory.Measured = m.Measured
		cpu.Measured = u.Measured
		memory.Cache += m.Cache
		memory.Usage += m.Usage
		cpu.ThrottledPeriods += u.ThrottledPeriods
		cpu.ThrottledTime += u.ThrottledTime
		cpu.UserMode += u.UserMode
		cpu.SystemMode += u.SystemMode
		cpu.Percent += u.Percent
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
	a := r.alloc
	// A task that is starting may be running already, and would be passed over.
	noneStarting := func() bool { return !a.anyTask(func(t *taskRunner) bool { return t.starting }) }
	var ordered, restarted bool
	for !ordered && a.await(r.Context(), noneStarting) {
		a.update(func() {
			ordered = noneStarting()
			if ordered {
				restarted = a.restartTasks(tasks, asked.AllTasks)
			}
		})
	}
	if !restarted {
		return nil, errNotRunning(tasks[0])
	}
	a.awaitOr(r.Context(), a.client.ctx.Done(), func() bool { return !a.anyTask(func(t *taskRunner) bool { return t.Restart != nil }) })
	return struct{}{}, nil
}

// restartTasks restarts those tasks or, with allTasks, every task. It reports whether any was restarted. It needs a.mu.
func (a *allocRunner) restartTasks(tasks []*taskRunner, allTasks bool) (restarted bool) {
	if allTasks && !a.shouldShutDown() {
		a.restartAll("User requested all tasks to restart")
		return true
	}
	for _, t := range tasks {
		accepted := t.restartNow("User requested task to restart")
		restarted = restarted || accepted
	}
	return restarted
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
		err = t.signal(cmp.Or(strings.ToUpper(asked.Signal), "SIGINT"), "requested through the API")
		if errors.Is(err, driver.ErrNoSuchSignal) {
			return nil, wire.BadRequest("%v", err)
		} else if err != nil {
			break
		}
	}
	return struct{}{}, err
}
