package client

import (
	"context"
	"slices"
	"time"

	"muster/internal/lib/cpuset"
	"muster/internal/nomad/client/driver"
)

// A run is moved twice, movePause apart, because the first move can miss a process that is forked meanwhile.
const (
	movesPerChange = 2
	movePause      = 2 * time.Second
)

// A move is the progress of moving one run off some cores.
type move struct {
	process  driver.Process
	reserved cpuset.Set
	done     int
	warned   bool
}

// reservedCores returns the cores that the node's allocations hold, and those that it keeps for itself, in order.
func (r *resourceTracker) reservedCores() cpuset.Set {
	r.mu.Lock()
	defer r.mu.Unlock()
	cores := slices.Clone(r.kept)
	for _, c := range r.held {
		cores = append(cores, c.cores...)
	}
	slices.Sort(cores)
	return slices.Compact(cores)
}

// keepOffReservedCores moves the tasks that have reserved no cores off those that others have, and back when those are free again.
func (c *Client) keepOffReservedCores(ctx context.Context) {
	for ctx.Err() == nil {
		var again <-chan time.Time
		reserved := c.resources.reservedCores()
		for _, a := range c.all() {
			for _, t := range a.tasks {
				unfinished := t.moveOff(reserved)
				if unfinished && again == nil {
					again = time.After(movePause)
				}
			}
		}
		select {
		case <-c.resources.coresChanged:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// moveOff moves the present run if it needs that, and reports whether to call it again. Only it uses t.move.
func (t *taskRunner) moveOff(reserved cpuset.Set) (again bool) {
	a := t.alloc
	var p driver.Process
	a.locked(func() {
		given := a.assignment.AllocatedResources.Tasks[t.name]
		if given != nil && len(given.Cpu.ReservedCores) == 0 && (len(reserved) > 0 || t.AvoidsCores) && t.hasLiveProcess() {
			p = t.process
		}
	})
	if t.move.process != p || !slices.Equal(t.move.reserved, reserved) {
		t.move = move{process: p, reserved: reserved}
	}
	if p == nil || t.move.done == movesPerChange {
		return false
	}
	if err := p.AvoidCores(reserved); err != nil {
		if !t.move.warned && !isClosed(p.Done()) {
			a.client.logger.Warn("a task could not be moved to the cores that no other has reserved", "alloc", a.id, "task", t.name, "error", err)
		}
		t.move.warned = true
		return true
	}
	t.move.done++
	again = t.move.done < movesPerChange
	a.locked(func() {
		if t.process == p {
			t.AvoidsCores = len(reserved) > 0 || again
			a.client.saves.mark(a)
		}
	})
	return again
}

// noteCores records which cores a run that has just started was told to avoid. It needs the allocation's lock.
func (t *taskRunner) noteCores(d driver.Driver, avoided cpuset.Set) {
	_, movedLater := d.(driver.Remote)
	t.AvoidsCores = len(avoided) > 0 && !movedLater
	if resources := t.alloc.client.resources; t.AvoidsCores || len(resources.reservedCores()) > 0 {
		wake(resources.coresChanged)
	}
}
