package keys

import (
	"context"
	"crypto/x509"
	"slices"

	"github.com/go-jose/go-jose/v4"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/auth/login"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// Workloads tells logins what they must know of allocations and their identities. It implements login.Scheduler.
type Workloads struct{}

// logIn is declared here because it reads allocations, which the package login cannot import.
// Every login runs it, and every server applies it, whether or not that server runs the scheduler.
var logIn = store.NewCommand("acl-login", func(tx *store.Tx, r login.Request) (*identity.Token, error) {
	return login.Apply(tx, r, func(s *store.Snapshot, allocID string) bool { return isLive(state.Allocs.Get(s, allocID)) })
})

func isLive(a *state.Alloc) bool { return a != nil && !a.Ended() }

// LogIn implements login.Scheduler.
func (Workloads) LogIn(ctx context.Context, log store.Log, r login.Request) (*identity.Token, error) {
	return logIn.Run(ctx, log, r)
}

// SigningKeys implements login.Scheduler.
func (Workloads) SigningKeys(s *store.Snapshot, keyID string) []jose.JSONWebKey {
	k := Table.Get(s, keyID)
	if k == nil {
		return nil
	}
	public, err := x509.ParsePKCS1PublicKey(k.Public)
	if err != nil {
		return nil
	}
	return []jose.JSONWebKey{{Key: public}}
}

// AllocationOf implements login.Scheduler.
func (Workloads) AllocationOf(s *store.Snapshot, jwt acl.Secret) string {
	c, err := verify(s, jwt)
	if err != nil {
		return ""
	}
	return c.AllocID
}

// SubmitterOf implements login.Scheduler.
func (Workloads) SubmitterOf(s *store.Snapshot, allocID string) string {
	a := state.Allocs.Get(s, allocID)
	if a == nil {
		return ""
	}
	return submitterOf(s, a)
}

// WorkloadOf implements login.Scheduler.
func (Workloads) WorkloadOf(s *store.Snapshot, allocID string) login.Workload {
	a := state.Allocs.Get(s, allocID)
	if a == nil {
		return login.Workload{}
	}
	return login.Workload{Namespace: a.Job.Namespace, JobID: state.ClaimedJobID(a.Spec(s))}
}

// Namespaces implements login.Scheduler.
func (Workloads) Namespaces(s *store.Snapshot) (names []string) {
	for _, n := range state.ListNamespaces(s) {
		names = append(names, n.Name)
	}
	slices.Sort(names)
	return names
}
