package identity

import (
	"context"
	"time"

	"muster/internal/lib/wait"
	"muster/internal/store"
)

const (
	// reapDelay is how long an expired token is kept, so that a refusal can still give
	// the expiry as its cause. Meanwhile the token does not work, and no list shows it.
	reapDelay    = 10 * time.Minute
	reapInterval = time.Minute
	maxReaped    = 1024 // by one command
)

var tokensByExpiry = store.NewIndex(Tokens, func(t *Token) []string {
	if t.ExpirationTime.IsZero() {
		return nil
	}
	return []string{t.ExpirationTime.UTC().Format("2006-01-02T15:04:05.000000000")}
})

// expiredBy returns the first few tokens that had expired at that time.
func expiredBy(s *store.Snapshot, at time.Time) []*Token {
	var due []*Token
	for t := range tokensByExpiry.Scan(s, "") {
		if !expired(t.ExpirationTime, at) || len(due) == maxReaped {
			break
		}
		due = append(due, t)
	}
	return due
}

var reapTokens = store.NewCommand("acl-token-reap", func(tx *store.Tx, by time.Time) (struct{}, error) {
	for _, t := range expiredBy(tx.Snapshot, by) {
		Tokens.Delete(tx, t.AccessorID)
	}
	return struct{}{}, nil
})

func (s *Service) reap(ctx context.Context) error {
	for {
		if err := s.reapBy(ctx, time.Now().Add(-reapDelay)); err != nil {
			return err
		}
		if !wait.Sleep(ctx, reapInterval) {
			return nil
		}
	}
}

func (s *Service) reapBy(ctx context.Context, by time.Time) error {
	for len(expiredBy(s.state(), by)) > 0 {
		if _, err := reapTokens.Run(ctx, s.server, by); err != nil {
			return err
		}
	}
	return nil
}
