package identity

import (
	"time"

	"muster/internal/api/cas"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// NomadFields is the part of a token that only the Nomad API and its binding rules write.
type NomadFields struct {
	Type        TokenType
	PolicyNames []string      `cbor:",omitempty"`
	Global      bool          `cbor:",omitempty"` // with one region, it changes nothing but lists
	TTL         time.Duration `cbor:",omitempty"`
}

// liveNomadToken returns the Nomad API's live token with that accessor, or nil.
func liveNomadToken(s *store.Snapshot, accessor string, now time.Time) *Token {
	if t := Tokens.Get(s, accessor); t != nil && t.API == Nomad && !expired(t.ExpirationTime, now) {
		return t
	}
	return nil
}

var errNoNomadToken = wire.NotFound("ACL token not found")

// updateNomadToken replaces a token's name, type, policies and roles. Its other fields may be left out or repeated.
var updateNomadToken = cas.NewCommand("acl-nomad-token-update", "token", writtenToken, applyNomadTokenUpdate)

func applyNomadTokenUpdate(tx *store.Tx, t Token) (*Token, error) {
	stored := liveNomadToken(tx.Snapshot, t.AccessorID, tx.Now)
	switch {
	case stored == nil:
		return nil, errNoNomadToken
	case t.SecretID != "" && t.SecretID != stored.SecretID:
		return nil, wire.BadRequest("Invalid token: cannot update SecretID")
	case t.Nomad.Global != stored.Nomad.Global:
		return nil, wire.BadRequest("Invalid token: cannot toggle global mode")
	case t.Nomad.TTL != 0 && t.Nomad.TTL != stored.Nomad.TTL:
		return nil, wire.BadRequest("Invalid token: cannot update expiration TTL")
	case !t.ExpirationTime.IsZero() && !t.ExpirationTime.Equal(stored.ExpirationTime):
		return nil, wire.BadRequest("Invalid token: cannot update expiration time")
	}
	next := *stored
	next.Name = t.Name
	next.RoleIDs = append(t.RoleIDs, stored.roleIDsOf(tx.Snapshot, Consul)...)
	next.Nomad.Type = t.Nomad.Type
	next.Nomad.PolicyNames = t.Nomad.PolicyNames
	return SaveToken(tx, next), nil
}

// DeleteNomadToken deletes the Nomad API's token with an accessor.
var DeleteNomadToken = cas.NewCommand("acl-nomad-token-delete", "token", tokenWithAccessor(Nomad), func(tx *store.Tx, accessor string) (struct{}, error) {
	if t := Tokens.Get(tx.Snapshot, accessor); t == nil || t.API != Nomad {
		return struct{}{}, wire.BadRequest("Cannot delete nonexistent tokens") // the path may hold a secret by mistake
	}
	Tokens.Delete(tx, accessor)
	return struct{}{}, nil
})
