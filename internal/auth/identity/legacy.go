package identity

import (
	"muster/internal/api/wire"
	"muster/internal/store"
)

// Legacy is the part of a token that the API of Consul before 1.4 writes.
type Legacy struct {
	Type  TokenType // empty for any other token
	Rules string
}

// A TokenType says whether a legacy or Nomad token is bound by its rules, or may do everything.
type TokenType string

// The types.
const (
	Client     TokenType = "client"
	Management TokenType = "management"
)

// putLegacyToken creates the token with t's secret, or replaces its description and rules.
var putLegacyToken = store.NewCommand("acl-legacy-put", func(tx *store.Tx, t Token) (*Token, error) {
	stored := tokenWithSecret(tx.Snapshot, t.SecretID)
	if stored == nil {
		return InsertToken(tx, t)
	}
	if stored.Legacy.Type == "" {
		return nil, wire.BadRequest("Cannot use legacy endpoint to modify a non-legacy token")
	}
	next := *stored
	next.Description = t.Description
	next.Legacy = t.Legacy
	return SaveToken(tx, next), nil
})
