package identity

import (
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
// *guard.UnknownTokenError. Its answers are never remembered.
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

// addNamed adds Nomad's policies, which are linked by names that may dangle.
func (r *Rights) addNamed(s *store.Snapshot, names []string) {
	for _, name := range names {
		if p := nomadPolicy(s, name); p != nil {
			r.Index, r.Sources = max(r.Index, p.ModifyIndex), append(r.Sources, p.Source())
		} else {
			r.Index = max(r.Index, s.IndexOf(Policies.Topic()))
		}
	}
}

func nomadPolicy(s *store.Snapshot, name string) *Policy {
	return policiesByName.First(s, nameKey(Nomad, name))
}
