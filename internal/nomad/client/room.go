package client

import (
	"slices"
	"sync"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
)

// A claim is what an allocation holds of the node while any of its tasks may run.
type claim struct {
	id        string
	load      nodeapi.Load
	ports     []api.PortMapping
	displaces []string
}

func claimOf(assignment *nodeapi.Assignment) claim {
	return claim{assignment.ID, assignment.Load, assignment.AllocatedResources.Shared.Ports, append([]string{assignment.PreviousAllocation}, assignment.PreemptedAllocations...)}
}

func (c claim) collides(other claim) bool {
	return slices.Contains(c.displaces, other.id) || slices.ContainsFunc(c.ports, func(mine api.PortMapping) bool {
		return slices.ContainsFunc(other.ports, func(theirs api.PortMapping) bool { return mine.Value == theirs.Value && mine.HostIP == theirs.HostIP })
	})
}

// The resourceTracker makes new allocations wait for the ones that are leaving. The servers
// give away what those hold as soon as they ask them to stop.
type resourceTracker struct {
	capacity nodeapi.Load

	mu      sync.Mutex // taken after any other
	used    nodeapi.Load
	held    map[string]claim
	leaving map[string]bool
	freed   chan struct{} // closed and replaced when a claim ends
}

func newResourceTracker(capacity nodeapi.Load) *resourceTracker {
	return &resourceTracker{capacity: capacity, held: map[string]claim{}, leaving: map[string]bool{}, freed: make(chan struct{})}
}

// add grants a claim that was granted before the agent restarted.
func (r *resourceTracker) add(c claim, leaving bool) {
	r.held[c.id] = c
	r.used = r.used.Plus(c.load)
	if leaving {
		r.leaving[c.id] = true
	}
}

// tryClaim grants c and returns nil, or returns a channel that is closed when it is worth trying again.
// It never waits for an allocation that is meant to stay.
func (r *resourceTracker) tryClaim(c claim) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range r.leaving {
		if c.collides(r.held[id]) || r.used.Plus(c.load).Exceeds(r.capacity) != "" {
			return r.freed
		}
	}
	r.add(c, false)
	return nil
}

// update follows an allocation's changes. It ignores one that holds nothing.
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
	close(r.freed)
	r.freed = make(chan struct{})
}
