package identity

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/ops/replica"
	"muster/internal/store"
)

// The Consul API's policies, roles and tokens hold in every datacenter, except for Local tokens.
func init() {
	replica.ShareBeside(Policies, 0, func(p *Policy) *Policy { return rowIf(p, p.API == Consul) }, replica.Local[Policy]{
		Builtin: func(p *Policy) bool { return IsBuiltin(p.ID) },
	})
	replica.Share(Roles, 1, func(r *Role) *Role { return rowIf(r, r.API == Consul) })
	replica.ShareBeside(Tokens, 2, (*Token).shared, replica.Local[Token]{
		Builtin: func(t *Token) bool { return t.AccessorID == AnonymousAccessor && !t.HasLinks() },
		Clashes: clashesWithLocal,
	})
}

// shared returns the token as other datacenters get it, or nil if they do not.
// Nomad policies are left out, because a policy of the same name there is another policy.
func (t *Token) shared() *Token {
	if !t.IsGlobal() || len(t.Nomad.PolicyNames) == 0 {
		return rowIf(t, t.IsGlobal())
	}
	shared := *t
	shared.Nomad = NomadFields{}
	return &shared
}

// clashesWithLocal reports whether a local token has t's secret, or whether the secret of one of the two is the other's accessor.
func clashesWithLocal(s *store.Snapshot, t *Token) bool {
	others := []*Token{tokenWithSecret(s, t.SecretID), tokenWithSecret(s, acl.Secret(t.AccessorID)), Tokens.Get(s, t.SecretID.Reveal())}
	return slices.ContainsFunc(others, func(other *Token) bool { return other != nil && !other.IsGlobal() })
}

// rowIf returns row if it is wanted, or else nil.
func rowIf[R any](row *R, wanted bool) *R {
	if wanted {
		return row
	}
	return nil
}

// IsGlobal reports whether the token is replicated from the primary datacenter to the others.
func (t *Token) IsGlobal() bool { return t.API == Consul && !t.Local }
