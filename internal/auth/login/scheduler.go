package login

import (
	"context"

	"github.com/go-jose/go-jose/v4"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/store"
)

// A Scheduler is what logins need from the package that keeps allocations and signs their identities.
// Its answers follow from the replicated state alone, so they are the same on every server.
type Scheduler interface {
	// SigningKeys returns the public key with that ID that signs workload identities, if there is one.
	SigningKeys(s *store.Snapshot, keyID string) []jose.JSONWebKey
	// AllocationOf returns the ID of the allocation whose identity a JWT is, or "".
	AllocationOf(s *store.Snapshot, jwt acl.Secret) string
	// SubmitterOf returns the ID of the submitter of the job version that an allocation runs, or "".
	SubmitterOf(s *store.Snapshot, allocID string) string
	// WorkloadOf returns the namespace and the job that an allocation's identities name.
	WorkloadOf(s *store.Snapshot, allocID string) Workload
	// Namespaces returns the sorted names of all namespaces.
	Namespaces(s *store.Snapshot) []string
	// LogIn runs the command that calls Apply. The scheduler declares that command, because it must
	// see that the token's allocation has not ended in the same transaction that stores the token.
	LogIn(ctx context.Context, log store.Log, r Request) (*identity.Token, error)
}

// submitterOf returns the submitter of the job version that an allocation runs, or nil if that has none on record.
func submitterOf(s *store.Snapshot, scheduler Scheduler, allocID string) *identity.Submitter {
	return identity.SubmitterWithID(s, scheduler.SubmitterOf(s, allocID))
}
