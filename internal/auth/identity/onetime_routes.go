package identity

import (
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/store"
)

func issueOneTime(r *route.Request) (any, error) {
	t := ownToken(r)
	if t == nil {
		return nil, &guard.UnknownTokenError{Reason: "a one-time secret needs a stored token to stand for"}
	}
	secret := uuid.NewString()
	o, err := putOneTime.Run(r.Context(), r, oneTimeToken{AccessorID: t.AccessorID, Digest: digest(acl.Secret(secret))})
	if err != nil {
		return nil, err
	}
	type issued struct {
		OneTimeSecretID, AccessorID string
		ExpiresAt                   time.Time
		store.Stamp
	}
	return struct {
		OneTimeToken issued
		Index        uint64
	}{issued{secret, o.AccessorID, o.ExpiresAt.UTC(), o.Stamp}, o.ModifyIndex}, nil
}

func (s *Service) exchangeOneTime(r *route.Request) (any, error) {
	var body struct{ OneTimeSecretID acl.Secret }
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	sum := digest(body.OneTimeSecretID)
	t, err := exchangeable(r.State, sum, time.Now()) // anyone may ask, so a refusal must not cost a write
	if err == nil {
		t, err = takeOneTime.Run(r.Context(), r, sum)
	}
	if err != nil {
		return nil, err
	}
	state := s.state()
	return struct {
		Token nomadToken
		Index uint64
	}{t.nomadReply(state), state.Index}, nil
}
