package identity

import (
	"time"

	"muster/internal/api/guard"
	"muster/internal/store"
)

const oneTimeTTL = 10 * time.Minute

// A oneTimeToken is a secret that can be exchanged once for a token. A token has one
// at most, which is deleted with the token, so nothing has to reap them.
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
	o.ExpiresAt = tx.Now.Add(oneTimeTTL)
	o.Stamp = o.Next(tx)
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
