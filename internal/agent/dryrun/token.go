package dryrun

import (
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/ops/snapshot"
	"muster/internal/store"
)

// A tokenCheck finds out what becomes of the caller's token.
type tokenCheck struct {
	token *identity.Token // nil without ACLs
	now   time.Time
	// The token has these policies, by itself or through its roles. Nomad's tokens link them by name.
	policyIDs, policyNames []string

	valid, changed bool
}

func newTokenCheck(current *store.Snapshot, token *identity.Token, now time.Time) *tokenCheck {
	c := &tokenCheck{token: token, now: now}
	if token == nil {
		return c
	}
	c.policyIDs = slices.Clone(token.PolicyIDs)
	c.policyNames = slices.Clone(token.Nomad.PolicyNames)
	for _, id := range token.RoleIDs {
		if role := identity.Roles.Get(current, id); role != nil {
			c.policyIDs = append(c.policyIDs, role.PolicyIDs...)
			c.policyNames = append(c.policyNames, role.PolicyNames...)
		}
	}
	return c
}

func (c *tokenCheck) visit(p store.Pair) {
	if c.token == nil {
		return
	}
	if _, other := rowsOf[identity.Token](p); other != nil && other.SecretID == c.token.SecretID {
		c.valid = other.ExpirationTime.IsZero() || c.now.Before(other.ExpirationTime)
		c.changed = c.changed || !store.Equal(grantsOf(c.token), grantsOf(other))
	}
	if role, other := rowsOf[identity.Role](p); role != nil && slices.Contains(c.token.RoleIDs, role.ID) {
		c.changed = c.changed || other == nil || !sameContent(role, other)
	}
	if policy, other := rowsOf[identity.Policy](p); policy != nil && (slices.Contains(c.policyIDs, policy.ID) || slices.Contains(c.policyNames, policy.Name)) {
		c.changed = c.changed || other == nil || !sameContent(policy, other)
	}
}

// grantsOf returns the parts of a token that decide what it may do.
func grantsOf(t *identity.Token) identity.Token {
	return identity.Token{API: t.API, Grants: t.Grants, RoleIDs: t.RoleIDs, Legacy: t.Legacy, Nomad: t.Nomad}
}

func (c *tokenCheck) result(initial acl.Secret) snapshot.TokenFate {
	switch {
	case c.token == nil:
		return ""
	case !c.valid && c.token.SecretID == initial:
		return snapshot.TokenInitial
	case !c.valid:
		return snapshot.TokenLost
	case c.changed:
		return snapshot.TokenChanged
	}
	return snapshot.TokenKept
}
