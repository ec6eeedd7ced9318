package identity

import (
	"context"
	"errors"

	"muster/internal/acl"
	"muster/internal/api/guard"
)

// A SlotStatus is what fills one of an agent's slots. It holds no secret.
type SlotStatus struct {
	Slot       Slot
	From       string `json:",omitempty"` // "config" or "API"; empty if the slot is
	AccessorID string `json:",omitempty"`
	// Dead says why the secret in the slot does not work. Unchecked says why that could not be found out.
	Dead, Unchecked string `json:",omitempty"`

	Authorizer *acl.Authorizer `json:"-"` // nil unless there is a live token
}

// SlotStatuses describes each slot that has a use. Looking does not count as using the tokens.
func (s *Service) SlotStatuses(ctx context.Context) (all []SlotStatus) {
	for _, slot := range []Slot{DefaultSlot, DNSSlot, RegistrationSlot, RecoverySlot, AgentSlot} {
		o := SlotStatus{Slot: slot}
		if secret := s.Slots.Get(slot); secret != "" {
			o = s.statusOf(ctx, secret)
			o.Slot, o.From = slot, s.Slots.origin(slot)
		}
		all = append(all, o)
	}
	return all
}

// Anonymous describes whom a request runs as when it has no token, and no slot stands in.
func (r *Resolver) Anonymous(ctx context.Context) SlotStatus { return r.statusOf(ctx, anonymousSecret) }

func (r *Resolver) statusOf(ctx context.Context, secret acl.Secret) SlotStatus {
	caller, err := r.identify(ctx, secret)
	if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
		return SlotStatus{AccessorID: unknown.Accessor, Dead: unknown.Reason}
	} else if err != nil {
		return SlotStatus{Unchecked: err.Error()}
	}
	return SlotStatus{AccessorID: caller.Accessor, Authorizer: caller.Authorizer}
}

func (s *Slots) origin(slot Slot) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, set := s.set[slot]; set {
		return "API"
	}
	return "config"
}
