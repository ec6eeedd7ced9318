package client

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
)

// An allocDirHook builds the allocation's directory, with the sticky data of the allocation that it replaces.
// The directory stays after the allocation's end, until garbage collection.
type allocDirHook struct {
	noopHook
	alloc *allocRunner
}

func (h *allocDirHook) prestart(context.Context, *hookScope) error {
	h.moveStickyData()
	return h.alloc.dir.Build()
}

func (h *allocDirHook) destroy() error { return h.alloc.dir.Remove() }

// moveStickyData takes over a sticky ephemeral disk. As in Nomad, the allocation starts without the data if that fails.
func (h *allocDirHook) moveStickyData() {
	a := h.alloc
	if !a.holds(func() bool { return *a.group().EphemeralDisk.Sticky && !jobspec.MigratesDisk(a.group()) }) {
		return
	}
	ids := a.previousAllocs()
	if len(ids) == 0 {
		return
	}
	previous := a.client.find(ids[len(ids)-1])
	if previous == nil || !previous.holds(previous.ended) { // a canary runs beside the allocation that it replaces
		return
	}
	if err := a.dir.Inherit(previous.dir, a.taskNames()); err != nil {
		a.emit(event(api.TaskSetup, fmt.Sprintf("The data of allocation %.8s could not be moved here: %v", previous.id, err)))
	}
}

// previousAllocs returns the IDs of the allocation that this one replaces and of those before that,
// as far as they are on this node. The list ends with the first allocation that has run.
func (a *allocRunner) previousAllocs() (ids []string) {
	for current := a; ; {
		var id string
		current.locked(func() { id = current.assignment.PreviousAllocation })
		current = a.client.find(id)
		if current == nil || slices.Contains(ids, id) {
			return ids
		}
		ids = append(ids, id)
		if current.holds(current.isSetUp) {
			return ids
		}
	}
}
