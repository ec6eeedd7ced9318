package identity

import (
	"context"
	"errors"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// A SlotStatus describes the token in one of an agent's slots. It holds no secret.
type SlotStatus struct {
	Slot       Slot
	From       string `json:",omitempty"` // "config" or "API"; empty for an empty slot
	AccessorID string `json:",omitempty"`
	// Dead says why the secret in the slot does not work. Unchecked says why that could not be found out.
	Dead, Unchecked string `json:",omitempty"`

	Authorizer *acl.Authorizer `json:"-"` // nil unless there is a live token
}

// SlotStatuses describes each slot but the replication one. Looking does not count as using the tokens.
func (s *Service) SlotStatuses(ctx context.Context) (all []SlotStatus) {
	for _, slot := range []Slot{DefaultSlot, DNSSlot, RegistrationSlot, RecoverySlot, AgentSlot} {
		status := SlotStatus{Slot: slot}
		if secret := s.Slots.Get(slot); secret != "" {
			status = s.statusOf(ctx, secret)
			status.Slot = slot
			status.From = s.Slots.origin(slot)
		}
		all = append(all, status)
	}
	return all
}

// Anonymous describes the token that a request runs as when it sends none, and the default slot is empty.
func (r *Resolver) Anonymous(ctx context.Context) SlotStatus { return r.statusOf(ctx, anonymousSecret) }

func (r *Resolver) statusOf(ctx context.Context, secret acl.Secret) SlotStatus {
	caller, err := r.identify(ctx, secret)
	if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
		return SlotStatus{AccessorID: unknown.Accessor, Dead: unknown.Reason}
	}
	if err != nil {
		return SlotStatus{Unchecked: err.Error()}
	}
	return SlotStatus{AccessorID: caller.Accessor, Authorizer: caller.Authorizer}
}

func (s *Slots) update(r *route.Request) (any, error) {
	slot, known := slotNames[r.PathValue("slot")]
	if !known {
		return nil, wire.NotFound("Unknown token slot: use default, agent, agent_recovery, config_file_service_registration, dns or replication")
	}
	var body struct{ Token *acl.Secret }
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	if body.Token == nil {
		return nil, wire.BadRequest(`Missing Token: send "" to empty the slot`)
	}
	if err := s.Set(slot, *body.Token); err != nil {
		return nil, err
	}
	s.logger.Info("updated the agent's ACL token", "slot", slot)
	return nil, nil
}
