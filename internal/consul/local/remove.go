package local

import "context"

// Remove takes away a service for this agent's own scheduler, whose task has ended. That is housekeeping, and needs no token.
func (r *Registry) Remove(ctx context.Context, id string) error {
	return r.edit(ctx, func(next *entries) error {
		next.dropService(id)
		return nil
	})
}
