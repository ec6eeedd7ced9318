package identity

import (
	"cmp"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/store"
)

// Nomad is the Nomad API.
const Nomad API = "nomad"

// nomadAnonymous is the name of the policy, and the accessor, of a Nomad request without a token.
const nomadAnonymous = "anonymous"

// A WorkloadLookup turns a task's JWT into its rights, or fails with a
// *guard.UnknownTokenError. Its answers are never cached.
type WorkloadLookup func(s *store.Snapshot, jwt acl.Secret, now time.Time) (Rights, error)

func looksLikeJWT(secret acl.Secret) bool { return strings.Count(secret.Reveal(), ".") == 2 }

// nomadRights is consulRights for the Nomad API, which has an anonymous caller of its own, and workloads.
func (c *Config) nomadRights(s *store.Snapshot, secret acl.Secret, now time.Time) (Rights, error) {
	switch {
	case secret == anonymousSecret:
		rights := Rights{Accessor: nomadAnonymous, API: Nomad, Index: s.Floor()}
		rights.addNamed(s, []string{nomadAnonymous})
		return rights, nil
	case c.Workloads != nil && looksLikeJWT(secret) && tokenWithSecret(s, secret) == nil:
		rights, err := c.Workloads(s, secret, now)
		rights.Volatile = true
		return rights, err
	}
	return c.consulRights(s, secret, now)
}

// addNamed adds the Nomad policies with those names. A token may name a policy that does not exist.
func (r *Rights) addNamed(s *store.Snapshot, names []string) {
	for _, name := range names {
		if p := NomadPolicy(s, name); p != nil {
			r.Index = max(r.Index, p.ModifyIndex)
			r.Sources = append(r.Sources, p.Source())
		} else {
			r.Index = max(r.Index, s.IndexOf(Policies.Topic()))
		}
	}
}

// NomadPolicy returns the Nomad API's policy with that name, or nil.
func NomadPolicy(s *store.Snapshot, name string) *Policy {
	return policiesByName.First(s, nameKey(Nomad, name))
}

// The topics of the Nomad API's lists. Their routes wait on the rights topic, and report these indexes.
const (
	nomadPoliciesTopic = "nomad-acl/policies"
	nomadRolesTopic    = "nomad-acl/roles"
	nomadTokensTopic   = "nomad-acl/tokens"
)

func touchIfNomad[R any](topic string, api func(*R) API) func(*store.Tx, *R, *R) {
	return func(tx *store.Tx, before, after *R) {
		if api(cmp.Or(after, before)) == Nomad {
			tx.Touch(topic)
		}
	}
}

func init() {
	Policies.OnChange("30-nomad-topic", touchIfNomad(nomadPoliciesTopic, func(p *Policy) API { return p.API }))
	Roles.OnChange("30-nomad-topic", touchIfNomad(nomadRolesTopic, func(r *Role) API { return r.API }))
	Tokens.OnChange("30-nomad-topic", touchIfNomad(nomadTokensTopic, func(t *Token) API { return t.API }))
}
