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

func claimOf(want *nodeapi.Assignment) claim {
	return claim{want.ID, want.Load, want.AllocatedResources.Shared.Ports, append([]string{want.PreviousAllocation}, want.PreemptedAllocations...)}
}

func (c claim) collides(other claim) bool {
	return slices.Contains(c.displaces, other.id) || slices.ContainsFunc(c.ports, func(mine api.PortMapping) bool {
		return slices.ContainsFunc(other.ports, func(theirs api.PortMapping) bool { return mine.Value == theirs.Value && mine.HostIP == theirs.HostIP })
	})
}

// The room makes new allocations wait for the ones that are leaving. The servers
// give away what those hold as soon as they ask them to stop.
type room struct {
	capacity nodeapi.Load

	mu      sync.Mutex // taken after any other
	used    nodeapi.Load
	held    map[string]claim
	leaving map[string]bool
	freed   chan struct{} // closed and replaced when a claim ends
}

func newRoom(capacity nodeapi.Load) *room {
	return &room{capacity: capacity, held: map[string]claim{}, leaving: map[string]bool{}, freed: make(chan struct{})}
}

// take grants a claim that was granted before the agent restarted.
func (r *room) take(c claim, leaving bool) {
	r.held[c.id], r.used = c, r.used.Plus(c.load)
	if leaving {
		r.leaving[c.id] = true
	}
}

// enter grants c and returns nil, or returns a channel that is closed when it is worth trying again.
// It never waits for an allocation that is meant to stay.
func (r *room) enter(c claim) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range r.leaving {
		if c.collides(r.held[id]) || r.used.Plus(c.load).Exceeds(r.capacity) != "" {
			return r.freed
		}
	}
	r.take(c, false)
	return nil
}

// note follows an allocation's changes. It ignores one that holds nothing.
func (r *room) note(id string, load nodeapi.Load, leaving, ended bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, ok := r.held[id]
	if !ok {
		return
	}
	r.used = r.used.Minus(c.load)
	if c.load = load; !ended {
		r.take(c, leaving)
		return
	}
	delete(r.held, id)
	delete(r.leaving, id)
	close(r.freed)
	r.freed = make(chan struct{})
}
