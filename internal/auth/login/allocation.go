package login

import (
	"net/http"
	"slices"

	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/store"
)

// maxAllocTokens bounds one allocation's tokens. It is far above one for each of a group's tasks and services.
const maxAllocTokens = 4096

var tokensByAlloc = store.NewIndex(identity.Tokens, func(t *identity.Token) []string {
	if t.AllocID == "" {
		return nil
	}
	return []string{t.AllocID}
})

var errAllocEnded = wire.Errorf(http.StatusForbidden, "the identity's allocation has ended")

// checkAllocation refuses a token for an allocation that has ended, since nothing would delete it, or that has too many.
func checkAllocation(s *store.Snapshot, allocID string, isLive func(*store.Snapshot, string) bool) error {
	switch {
	case allocID == "":
	case !isLive(s, allocID):
		return errAllocEnded
	case len(slices.Collect(tokensByAlloc.Find(s, allocID))) >= maxAllocTokens:
		return wire.Errorf(http.StatusTooManyRequests, "The allocation holds %d tokens already: log some of them out", maxAllocTokens)
	}
	return nil
}

// EndAllocation deletes the tokens that an allocation's identities have logged in for.
func EndAllocation(tx *store.Tx, allocID string) {
	for _, t := range slices.Collect(tokensByAlloc.Find(tx.Snapshot, allocID)) {
		identity.Tokens.Delete(tx, t.AccessorID)
	}
}

// RenewAllocation rewrites the tokens of an allocation that has another submitter, so that every agent that caches their rights looks them up again.
func RenewAllocation(tx *store.Tx, allocID string) {
	for _, t := range slices.Collect(tokensByAlloc.Find(tx.Snapshot, allocID)) {
		identity.SaveToken(tx, *t)
	}
}
