package client

import (
	"slices"
	"sync"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/cpuset"
	"muster/internal/lib/wait"
	"muster/internal/nomad/nodeapi"
)

// A claim is what an allocation holds of the node while any of its tasks may run.
type claim struct {
	id        string
	load      nodeapi.Load
	ports     []api.PortMapping
	cores     []uint16
	volumes   []nodeapi.HostVolumeUse
	devices   []*api.AllocatedDeviceResource
	displaces []string // the allocations that it replaces or preempts
}

func claimOf(assignment *nodeapi.Assignment) claim {
	var cores []uint16
	var devices []*api.AllocatedDeviceResource
	for _, task := range assignment.AllocatedResources.Tasks {
		cores = append(cores, task.Cpu.ReservedCores...)
		devices = append(devices, task.Devices...)
	}
	return claim{
		cores:     cores,
		devices:   devices,
		id:        assignment.ID,
		volumes:   assignment.HostVolumes,
		load:      assignment.Load,
		ports:     assignment.AllocatedResources.Shared.Ports,
		displaces: append([]string{assignment.PreviousAllocation}, assignment.PreemptedAllocations...),
	}
}

func (c claim) collides(other claim) bool {
	if shareDevice(c.devices, other.devices) {
		return true
	}
	if slices.ContainsFunc(c.cores, func(core uint16) bool { return slices.Contains(other.cores, core) }) {
		return true
	}
	return slices.Contains(c.displaces, other.id) || slices.ContainsFunc(c.ports, func(mine api.PortMapping) bool {
		return slices.ContainsFunc(other.ports, func(theirs api.PortMapping) bool { return mine.Value == theirs.Value && mine.HostIP == theirs.HostIP })
	})
}

// A resourceTracker makes new allocations wait for the allocations that are stopping.
// The servers give an allocation's resources to another as soon as they ask it to stop.
type resourceTracker struct {
	capacity     nodeapi.Load
	kept         cpuset.Set    // client.reserved.cores
	coresChanged chan struct{} // wakes keepOffReservedCores

	mu      sync.Mutex // taken after any other
	used    nodeapi.Load
	held    map[string]claim
	leaving map[string]bool
	freed   wait.Signal // fires when a claim ends
}

func newResourceTracker(capacity nodeapi.Load, kept cpuset.Set) *resourceTracker {
	return &resourceTracker{capacity: capacity, kept: kept, coresChanged: make(chan struct{}, 1), held: map[string]claim{}, leaving: map[string]bool{}}
}

// add grants a claim without any check. It needs r.mu once the client runs.
func (r *resourceTracker) add(c claim, leaving bool) {
	r.held[c.id] = c
	r.used = r.used.Plus(c.load)
	if leaving {
		r.leaving[c.id] = true
	}
}

// tryClaim grants c and returns nil, or returns a channel that is closed when it is worth trying again.
// Only a single-writer volume makes it wait for an allocation that is not stopping, as one may be that a restored snapshot lacks.
func (r *resourceTracker) tryClaim(c claim) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hasWriter(c) {
		return r.freed.Next()
	}
	for id := range r.leaving {
		if c.collides(r.held[id]) || r.used.Plus(c.load).Exceeds(r.capacity) != "" {
			return r.freed.Next()
		}
	}
	r.add(c, false)
	if len(c.cores) > 0 {
		wake(r.coresChanged)
	}
	return nil
}

// hasWriter reports whether another allocation writes to a host volume that c cannot share with it. It needs r.mu.
func (r *resourceTracker) hasWriter(c claim) bool {
	if len(c.volumes) == 0 {
		return false
	}
	for id, other := range r.held {
		if id != c.id && nodeapi.HostVolumeConflict(c.volumes, other.volumes) != "" {
			return true
		}
	}
	return false
}

// update follows an allocation's changes. It ignores an allocation that has no claim.
func (r *resourceTracker) update(id string, load nodeapi.Load, leaving, ended bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, ok := r.held[id]
	if !ok {
		return
	}
	r.used = r.used.Minus(c.load)
	c.load = load
	if !ended {
		r.add(c, leaving)
		return
	}
	delete(r.held, id)
	delete(r.leaving, id)
	r.freed.Fire()
	if len(c.cores) > 0 {
		wake(r.coresChanged)
	}
}
