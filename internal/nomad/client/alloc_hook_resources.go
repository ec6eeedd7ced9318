package client

import "context"

// A resourcesHook claims the allocation's resources and ports on the node. It makes
// the allocation wait while a stopping allocation still holds them, or its sticky data.
type resourcesHook struct {
	noopHook
	alloc *allocRunner
}

func (h *resourcesHook) restore() error {
	if a := h.alloc; a.SetUp && !a.ended() {
		a.client.resources.add(claimOf(a.assignment), a.leaving())
	}
	return nil
}

func (h *resourcesHook) prestart(ctx context.Context, scope *hookScope) error {
	a := h.alloc
	previous := a.previousAllocs()
	for first := true; ; first = false {
		freed, err := h.tryClaim(previous)
		if freed == nil {
			return err
		}
		if first {
			scope.waiting("Waiting for stopping allocations to free their ports, resources or data")
		}
		if !a.awaitOr(ctx, freed, a.stopped) {
			return ctx.Err()
		}
	}
}

// tryClaim returns a channel if the claim must wait. The channel is closed when it is worth trying again.
func (h *resourcesHook) tryClaim(previous []string) (<-chan struct{}, error) {
	a := h.alloc
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped() {
		return nil, errAllocStopped
	}
	c := claimOf(a.assignment)
	c.displaces = append(c.displaces, previous...)
	freed := a.client.resources.tryClaim(c)
	a.awaitsResources = freed != nil
	return freed, nil
}

// update follows in-place updates, and releases the claim once the allocation has ended.
// That is later than poststop, since a replacement takes sticky data only from an allocation that has ended.
func (h *resourcesHook) update() {
	a := h.alloc
	a.client.resources.update(a.id, a.assignment.Load, a.leaving(), a.ended())
}
