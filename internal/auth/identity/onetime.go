package identity

import (
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/store"
)

const oneTimeTTL = 10 * time.Minute

// An oneTimeToken is a secret that can be exchanged once for a token. A token has one
// at most, which goes with it, so nothing need reap them.
type oneTimeToken struct {
	AccessorID string
	Digest     string // of the secret
	ExpiresAt  time.Time
	store.Stamp
}

var (
	oneTimeTokens    = store.NewTable("acl-one-time", func(o *oneTimeToken) string { return o.AccessorID })
	oneTimesBySecret = store.NewIndex(oneTimeTokens, func(o *oneTimeToken) []string { return []string{o.Digest} })
)

func init() {
	Tokens.OnChange("40-delete-one-time-token", func(tx *store.Tx, before, after *Token) {
		if after == nil {
			oneTimeTokens.Delete(tx, before.AccessorID)
		}
	})
}

var putOneTime = store.NewCommand("acl-one-time-put", func(tx *store.Tx, o oneTimeToken) (*oneTimeToken, error) {
	if Tokens.Get(tx.Snapshot, o.AccessorID) == nil {
		return nil, errNoNomadToken
	}
	o.ExpiresAt, o.Stamp = tx.Now.Add(oneTimeTTL), o.Next(tx)
	oneTimeTokens.Put(tx, &o)
	return &o, nil
})

// exchangeable returns the live token that a one-time secret with that digest stands for.
func exchangeable(s *store.Snapshot, sum string, now time.Time) (*Token, error) {
	if o := oneTimesBySecret.First(s, sum); o != nil && !expired(o.ExpiresAt, now) {
		if t := Tokens.Get(s, o.AccessorID); !expired(t.ExpirationTime, now) {
			return t, nil
		}
	}
	return nil, &guard.UnknownTokenError{Reason: "the one-time secret is unknown, used or expired"}
}

var takeOneTime = store.NewCommand("acl-one-time-take", func(tx *store.Tx, sum string) (*Token, error) {
	t, err := exchangeable(tx.Snapshot, sum, tx.Now)
	if err == nil {
		oneTimeTokens.Delete(tx, t.AccessorID)
	}
	return t, err
})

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
