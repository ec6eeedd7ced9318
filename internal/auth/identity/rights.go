package identity

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/store"
)

// A RuleSource is one text of rules, with the name that explanations give it.
type RuleSource struct {
	acl.Source
	Dialect acl.Dialect
	Rules   string
}

// Rights are all that a token is granted in one datacenter, as plain data.
type Rights struct {
	Accessor     string
	API          API `json:",omitempty"` // of the token; the last release does not send it
	Unrestricted bool
	Sources      []RuleSource // sorted, without repeats
	Expires      time.Time    // zero for never
	Index        uint64       // no older than the last change to any of this
	Volatile     bool         `json:",omitempty"` // the rights depend on other tables too, and must not be cached
	// Limit is set for a workload's token whose job has a submitter.
	Limit *Limit `json:",omitempty" level:"2"`
	Task  JobACL `json:"-"` // the task whose identity has these rights, if no token has them
}

// consulRights returns the rights of the token with that secret, or a *guard.UnknownTokenError.
func (c *Config) consulRights(s *store.Snapshot, secret acl.Secret, now time.Time) (Rights, error) {
	t, err := LiveToken(s, secret, now)
	if err != nil {
		return Rights{}, err
	}
	return c.tokenRights(s, t, c.Datacenter), nil
}

// LiveToken returns the token with that secret. If there is none or it has expired, the error holds a *guard.UnknownTokenError.
func LiveToken(s *store.Snapshot, secret acl.Secret, now time.Time) (*Token, error) {
	if t := tokenWithSecret(s, secret); t != nil {
		if expired(t.ExpirationTime, now) {
			return nil, expiredError(t.AccessorID, t.ExpirationTime)
		}
		return t, nil
	}
	unknown := &guard.UnknownTokenError{Reason: "no token has that secret"}
	switch t := Tokens.Get(s, secret.Reveal()); {
	case t != nil:
		unknown.Accessor = t.AccessorID
		unknown.Reason = "that is an AccessorID, not a SecretID"
	case secret == acl.Hidden:
		unknown.Reason = "that is the placeholder which a token without acl:write sees in place of a SecretID"
	case bootstrapOf(s).ResetIndex == 0:
		unknown.Reason = "the ACL system has not been bootstrapped"
		return nil, fmt.Errorf("ACL system must be bootstrapped before making any requests that require authorization: %w", unknown)
	}
	return nil, unknown
}

func expiredError(accessor string, at time.Time) error {
	return &guard.UnknownTokenError{Accessor: accessor, Reason: "the token expired at " + at.Format(time.RFC3339)}
}

func (t *Token) isManagement() bool { return t.Legacy.Type == Management || t.Nomad.Type == Management }

// tokenRights returns what a token holds in a datacenter and, if a workload logged in for it, what limits that.
func (c *Config) tokenRights(s *store.Snapshot, t *Token, datacenter string) Rights {
	rights := t.OwnRights(s, datacenter)
	limit, index := c.Logins.Limit(s, t, datacenter)
	rights.Limit = limit
	rights.Index = max(rights.Index, index)
	return rights
}

// OwnRights gathers what the token holds, directly and through its roles.
func (t *Token) OwnRights(s *store.Snapshot, datacenter string) Rights {
	rights := Rights{Accessor: t.AccessorID, API: t.API, Expires: t.ExpirationTime, Index: max(t.ModifyIndex, s.Floor())}
	switch {
	case t.isManagement():
		rights.Unrestricted = true
		return rights
	case t.Legacy.Type == Client:
		rights.Sources = []RuleSource{{acl.Source{Kind: "legacy token", Name: t.Description}, acl.Legacy, t.Legacy.Rules}}
	}
	rights.add(s, datacenter, t.Grants)
	rights.addNamed(s, t.Nomad.PolicyNames)
	for _, id := range t.RoleIDs {
		if role := Roles.Get(s, id); role != nil {
			rights.Index = max(rights.Index, role.ModifyIndex)
			rights.add(s, datacenter, role.Grants)
			rights.addNamed(s, role.PolicyNames)
		} else { // deleted, no later than the table's last change
			rights.Index = max(rights.Index, s.IndexOf(Roles.Topic()))
		}
	}
	rights.Sources = SortSources(rights.Sources)
	return rights
}

// SortSources sorts in place, and drops repeats.
func SortSources(sources []RuleSource) []RuleSource {
	slices.SortFunc(sources, func(a, b RuleSource) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
	return slices.Compact(sources)
}

func (r *Rights) add(s *store.Snapshot, datacenter string, grants Grants) {
	for _, id := range grants.PolicyIDs {
		p := Policies.Get(s, id)
		if p == nil {
			r.Index = max(r.Index, s.IndexOf(Policies.Topic()))
			continue
		}
		r.Index = max(r.Index, p.ModifyIndex)
		if ValidIn(datacenter, p.Datacenters...) {
			r.Sources = append(r.Sources, p.Source())
		}
	}
	r.Sources = append(r.Sources, grants.Sources(datacenter)...)
}
