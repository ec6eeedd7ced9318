package identity

import (
	"context"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/cluster"
	"muster/internal/ops/replica"
	"muster/internal/store"
)

const (
	globalRightsPath = "/v1/muster/server/rights"
	primaryTimeout   = 2 * time.Second
	catchUpTimeout   = 10 * time.Second
	catchUpInterval  = 10 * time.Millisecond
)

// The Consul API's policies, roles and tokens hold in every datacenter, except for Local tokens.
func init() {
	replica.ShareBeside(Policies, 0, func(p *Policy) *Policy { return rowIf(p, p.API == Consul) }, replica.Local[Policy]{
		Builtin: func(p *Policy) bool { return IsBuiltin(p.ID) },
	})
	replica.Share(Roles, 1, func(r *Role) *Role { return rowIf(r, r.API == Consul) })
	replica.ShareBeside(Tokens, 2, func(t *Token) *Token { return rowIf(t, t.IsGlobal()) }, replica.Local[Token]{
		Builtin: func(t *Token) bool { return t.AccessorID == AnonymousAccessor && !t.HasLinks() },
		Clashes: clashesWithLocal,
	})
}

// clashesWithLocal reports whether a local token has t's secret, or either has as its secret the other's accessor.
func clashesWithLocal(s *store.Snapshot, t *Token) bool {
	others := []*Token{tokenWithSecret(s, t.SecretID), tokenWithSecret(s, acl.Secret(t.AccessorID)), Tokens.Get(s, t.SecretID.Reveal())}
	return slices.ContainsFunc(others, func(other *Token) bool { return other != nil && !other.IsGlobal() })
}

func rowIf[R any](row *R, wanted bool) *R {
	if wanted {
		return row
	}
	return nil
}

func (t *Token) IsGlobal() bool { return t.API == Consul && !t.Local }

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
		select {
		case <-time.After(catchUpInterval):
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// inPrimary marks a route as writing what the primary datacenter owns.
func inPrimary(rt route.Route) route.Route {
	rt.Runs = route.InPrimary
	return rt
}

// unlessLocal sends a write to the primary, unless the token that it names or makes is a local one.
func unlessLocal(handle aclapi.Handler) aclapi.Handler {
	return func(r *route.Request) (any, error) {
		var asked struct{ Local bool }
		if t := Tokens.Get(r.State, r.PathValue("id")); t != nil {
			asked.Local = !t.IsGlobal()
		} else if r.PathValue("id") == "" {
			_ = r.DecodeOptional(&asked) // the handler, here or there, names the fault
		}
		if err := r.CheckPrimary(); err != nil && !asked.Local {
			return nil, err
		}
		return handle(r)
	}
}

// unlessLocalSecret is unlessLocal for the legacy API, which names a token by its secret and makes only global ones.
func unlessLocalSecret(handle aclapi.Handler) aclapi.Handler {
	return func(r *route.Request) (any, error) {
		named := struct{ ID string }{r.PathValue("secret")}
		if named.ID == "" {
			_ = r.DecodeOptional(&named) // the handler names the fault
		}
		if t, err := tokenWithSecret(r.State, acl.Secret(named.ID)), r.CheckPrimary(); err != nil && (t == nil || t.IsGlobal()) {
			return nil, err
		}
		return handle(r)
	}
}

// closeBootstrap keeps anyone from making themselves a manager of a secondary, as Nomad's API would allow.
var closeBootstrap = store.NewCommand("acl-close-bootstrap", func(tx *store.Tx, _ struct{}) (struct{}, error) {
	if state := bootstrapOf(tx.Snapshot); state.ResetIndex == 0 {
		state.ResetIndex = tx.Index
		bootstraps.Put(tx, &state)
	}
	return struct{}{}, nil
})

func (s *Service) globalRightsRoute() route.Route {
	return route.Route{
		Pattern: "GET " + globalRightsPath, Doc: "Read the rules that the request's global token has in the datacenter `?in`", For: route.NodesAndWAN,
		Handle: func(r *route.Request) (any, error) { return s.compiler.readableAt(r.SenderLevel(), s.findGlobal(r)) },
	}
}

func (s *Service) findGlobal(r *route.Request) lookupResult {
	// Anyone can bootstrap a primary that has started anew, so its tokens count only once it is adopted.
	if copied := r.Query.Get("lineage"); copied != "" && copied != replica.Lineage(r.State) {
		return lookupResult{Unknown: &guard.UnknownTokenError{Reason: "no token here has that secret, and the primary datacenter has lost the data that they were copied from"}}
	}
	t, err := LiveToken(r.State, r.Secret(), time.Now())
	if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
		return lookupResult{Unknown: unknown}
	} else if !t.IsGlobal() {
		return lookupResult{Unknown: &guard.UnknownTokenError{Accessor: t.AccessorID, Reason: "the token is local to the primary datacenter"}}
	}
	return lookupResult{Rights: s.config.tokenRights(r.State, t, r.Query.Get("in"))}
}

// askPrimary has the last word on a secret that a secondary does not know: its token
// may be newer than the copy. Without the primary, the copy's word stands if there is one.
func (r *Resolver) askPrimary(ctx context.Context, state *store.Snapshot, secret acl.Secret, unknown *guard.UnknownTokenError) (found lookupResult, _ error) {
	// With an accessor, the copy has the token and knows its fault. A workload's JWT is of this datacenter.
	if r.primary == nil || unknown.Accessor != "" || looksLikeJWT(secret) {
		return lookupResult{Unknown: unknown}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, primaryTimeout)
	defer cancel()
	servers, err := r.primary()
	if !r.server.Leading() { // it may be a local token's that has not reached this server
		err = cluster.ErrNoLeader
	}
	if err == nil {
		query := url.Values{"in": {r.datacenter}, "lineage": {replica.Lineage(state)}}
		_, err = servers.Call(ctx, link.Call{Method: http.MethodGet, Path: globalRightsPath + "?" + query.Encode(), Token: secret}, &found)
	}
	switch {
	case err == nil:
		found.Rights.Index, found.Rights.Volatile = state.Floor(), true // the primary's indexes mean nothing here
		return found, nil
	case replica.Begun(state):
		return lookupResult{Unknown: unknown}, nil
	}
	return found, wire.Errorf(http.StatusInternalServerError, "The token could not be checked: this datacenter has no copy of the primary's tokens yet, and cannot ask it (%v)", err)
}
