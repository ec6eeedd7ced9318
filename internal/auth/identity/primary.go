package identity

import (
	"context"
	"crypto/subtle"
	"net/http"
	"net/url"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/ops/replica"
	"muster/internal/store"
)

const (
	primaryTimeout  = 2 * time.Second
	catchUpTimeout  = 10 * time.Second
	catchUpInterval = 10 * time.Millisecond
)

// IsLocal reports whether secret works in this datacenter only. It is for a server, which may
// lag: before it takes an unknown secret for another datacenter's, it catches up with the leader.
func (s *Service) IsLocal(ctx context.Context, secret acl.Secret) (bool, error) {
	if subtle.ConstantTimeCompare([]byte(secret), []byte(s.Slots.Get(RecoverySlot))) == 1 {
		return true, nil
	}
	t := tokenWithSecret(s.state(), secret)
	if t == nil && s.config.Enabled && secret != anonymousSecret {
		if err := s.catchUp(ctx); err != nil {
			return false, err
		}
		t = tokenWithSecret(s.state(), secret)
	}
	return t != nil && !t.IsGlobal(), nil
}

// catchUp returns once this server's state has every write that was acknowledged before the call.
func (s *Service) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	index, err := s.link.LeaderIndex(ctx)
	for err == nil && s.state().Index < index {
		if !wait.Sleep(ctx, catchUpInterval) {
			err = ctx.Err()
		}
	}
	return err
}

// askPrimary asks the primary datacenter about a secret that a secondary does not know, since its token may not be replicated yet.
// If the primary cannot be reached, the secret stays unknown, unless nothing at all has been replicated.
func (r *Resolver) askPrimary(ctx context.Context, state *store.Snapshot, secret acl.Secret, unknown *guard.UnknownTokenError) (found lookupResult, _ error) {
	// An accessor means that the replicated copy has the token, and knows why it does not work.
	// A workload's JWT is always of this datacenter.
	if r.primary == nil || unknown.Accessor != "" || looksLikeJWT(secret) {
		return lookupResult{Unknown: unknown}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, primaryTimeout)
	defer cancel()
	servers, err := r.primary()
	if !r.server.Leading() { // the secret may be that of a local token which has not reached this follower
		err = cluster.ErrNoLeader
	}
	if err == nil {
		query := url.Values{"in": {r.datacenter}, "lineage": {replica.Lineage(state)}}
		_, err = servers.Call(ctx, link.Call{Method: http.MethodGet, Path: globalRightsPath + "?" + query.Encode(), Token: secret}, &found)
	}
	switch {
	case err == nil:
		found.Rights.Index = state.Floor() // the primary's indexes mean nothing here
		found.Rights.Volatile = true
		return found, nil
	case replica.Begun(state):
		return lookupResult{Unknown: unknown}, nil
	}
	return found, wire.Errorf(http.StatusInternalServerError, "The token could not be checked: this datacenter has no copy of the primary's tokens yet, and cannot ask it (%v)", err)
}
