package identity

import (
	"net/http"
	"slices"

	"github.com/go-jose/go-jose/v4"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// maxAllocTokens is above one for each of a group's tasks and services.
const maxAllocTokens = 4096

// Scheduler is what a login must know of workloads. Like a table's hook, it is
// set once, at start-up, by the package that signs their identities.
var Scheduler = struct {
	// Keys returns the signing key with that ID, if there is one.
	Keys func(s *store.Snapshot, keyID string) []jose.JSONWebKey
	// Holder returns the allocation whose identity a JWT is, or "".
	Holder func(s *store.Snapshot, jwt acl.Secret) string
	Live   func(s *store.Snapshot, allocID string) bool
	// Submitter returns the ID of the Submitter of the version that an allocation runs, or "".
	Submitter func(s *store.Snapshot, allocID string) string
	// Workload returns the namespace and the job that an allocation's identities name.
	Workload   func(s *store.Snapshot, allocID string) Workload
	Namespaces func(s *store.Snapshot) []string
}{
	Keys:      func(*store.Snapshot, string) []jose.JSONWebKey { return nil },
	Holder:    func(*store.Snapshot, acl.Secret) string { return "" },
	Submitter: func(*store.Snapshot, string) string { return "" },
}

var tokensByAlloc = store.NewIndex(tokens, func(t *Token) []string {
	if t.AllocID == "" {
		return nil
	}
	return []string{t.AllocID}
})

var errAllocEnded = wire.Errorf(http.StatusForbidden, "the identity's allocation has ended")

// checkHolder refuses a token for an allocation that would never end it.
func checkHolder(s *store.Snapshot, allocID string) error {
	switch {
	case allocID == "":
	case !Scheduler.Live(s, allocID):
		return errAllocEnded
	case len(slices.Collect(tokensByAlloc.Find(s, allocID))) >= maxAllocTokens:
		return wire.Errorf(http.StatusTooManyRequests, "The allocation holds %d tokens already: log some of them out", maxAllocTokens)
	}
	return nil
}

// EndAllocation deletes the tokens that an allocation's identities have logged in for.
func EndAllocation(tx *store.Tx, allocID string) {
	for _, t := range slices.Collect(tokensByAlloc.Find(tx.Snapshot, allocID)) {
		tokens.Delete(tx, t.AccessorID)
	}
}

// RenewAllocation tells all who remember the rights of an allocation's tokens that it has another submitter.
func RenewAllocation(tx *store.Tx, allocID string) {
	for _, t := range slices.Collect(tokensByAlloc.Find(tx.Snapshot, allocID)) {
		saveToken(tx, *t)
	}
}
