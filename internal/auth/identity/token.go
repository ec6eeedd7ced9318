package identity

import (
	"slices"
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/cas"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// A Token is a secret and what it grants. It works on every API.
type Token struct {
	API         API
	AccessorID  string
	SecretID    acl.Secret
	Name        string `cbor:",omitempty"`
	Description string
	Grants
	RoleIDs        []string    `cbor:",omitempty"`
	Legacy         Legacy      `cbor:",omitzero"`
	Nomad          NomadFields `cbor:",omitzero"`
	Local          bool        `cbor:",omitempty"`
	AuthMethod     string      `cbor:",omitempty"` // the auth method of the login that made it
	AllocID        string      `cbor:",omitempty"` // the allocation whose identity logged in; the token ends with it
	Pod            Pod         `cbor:",omitzero"`  // the pod that logged in; the token ends with it
	CreateTime     time.Time
	ExpirationTime time.Time `cbor:",omitzero"`
	store.Stamp
}

// A Pod is the Kubernetes pod that logged in for a token. A login that is bound to no pod has only the Namespace.
type Pod struct{ Namespace, Name, UID string }

var (
	// Tokens holds the tokens of both APIs, by accessor.
	Tokens = store.NewTable("acl-tokens", func(t *Token) string { return t.AccessorID })
	// tokensBySecret holds digests, so that the time that a search takes says nothing about stored secrets.
	tokensBySecret = store.NewIndex(Tokens, func(t *Token) []string { return []string{digest(t.SecretID)} })
	// TokensByMethod finds the tokens that logins made, by the name of their auth method.
	TokensByMethod = store.NewIndex(Tokens, func(t *Token) []string {
		if t.AuthMethod == "" {
			return nil
		}
		return []string{t.AuthMethod}
	})
	// TokensByPod finds the tokens of pods, by the store.Key of their auth method's name and the pod's UID.
	TokensByPod = store.NewIndex(Tokens, func(t *Token) []string {
		if t.Pod.UID == "" {
			return nil
		}
		return []string{store.Key(t.AuthMethod, t.Pod.UID)}
	})
)

// NewToken returns a token that grants nothing, with fresh IDs.
func NewToken(description string) Token {
	return Token{API: Consul, AccessorID: uuid.NewString(), SecretID: acl.Secret(uuid.NewString()), Description: description}
}

// HasLinks reports whether the token has any policy, role or identity.
func (t *Token) HasLinks() bool {
	return len(t.PolicyIDs) > 0 || len(t.RoleIDs) > 0 || len(t.templateUses()) > 0 || len(t.Nomad.PolicyNames) > 0
}

// roleIDsOf returns those of the token's roles that belong to an API. Only a login gives a token roles of the other API.
func (t *Token) roleIDsOf(s *store.Snapshot, api API) (ids []string) {
	for _, link := range t.roleLinks(s, api) {
		ids = append(ids, link.ID)
	}
	return ids
}

func (t *Token) roleLinks(s *store.Snapshot, api API) (links []Link) {
	for _, role := range t.roles(s) {
		if role.API == api {
			links = append(links, Link{role.ID, role.Name})
		}
	}
	return links
}

func expired(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

// consulToken returns the Consul API's live token with that accessor, or nil.
func consulToken(s *store.Snapshot, accessor string, now time.Time) *Token {
	if t := Tokens.Get(s, accessor); t != nil && t.API == Consul && !expired(t.ExpirationTime, now) {
		return t
	}
	return nil
}

// consulTokens returns the Consul API's live tokens, in the order of their accessors.
func consulTokens(s *store.Snapshot, now time.Time) []*Token {
	return slices.DeleteFunc(slices.Collect(Tokens.Scan(s, "")), func(t *Token) bool { return t.API != Consul || expired(t.ExpirationTime, now) })
}

func tokenWithSecret(s *store.Snapshot, secret acl.Secret) *Token {
	return tokensBySecret.First(s, digest(secret))
}

// inUse reports whether id is any token's accessor or secret. Accessors are
// not kept secret, so no accessor may equal a secret.
func inUse(s *store.Snapshot, id string) bool {
	return Tokens.Get(s, id) != nil || tokenWithSecret(s, acl.Secret(id)) != nil
}

// InsertToken stores a new token, which may take over the IDs of an expired one.
func InsertToken(tx *store.Tx, t Token) (*Token, error) {
	for _, old := range []*Token{Tokens.Get(tx.Snapshot, t.AccessorID), tokenWithSecret(tx.Snapshot, t.SecretID)} {
		if old != nil && expired(old.ExpirationTime, tx.Now) {
			Tokens.Delete(tx, old.AccessorID)
		}
	}
	switch {
	case inUse(tx.Snapshot, t.AccessorID):
		return nil, wire.BadRequest("Invalid Token: AccessorID is already in use")
	case inUse(tx.Snapshot, t.SecretID.Reveal()) || t.SecretID.Reveal() == t.AccessorID:
		return nil, wire.BadRequest("Invalid Token: SecretID is already in use")
	case expired(t.ExpirationTime, tx.Now):
		return nil, wire.BadRequest("Invalid Token: its ExpirationTime is in the past")
	}
	t.CreateTime = tx.Now
	t.Stamp = store.Stamp{}
	return SaveToken(tx, t), nil
}

// SaveToken stores a token with a new ModifyIndex.
func SaveToken(tx *store.Tx, t Token) *Token {
	t.Stamp = t.Next(tx)
	Tokens.Put(tx, &t)
	return &t
}

type createTokenRequest struct {
	Token Token
	TTL   time.Duration
}

var createToken = cas.NewCommand("acl-token-create", "token", createdToken, func(tx *store.Tx, c createTokenRequest) (*Token, error) {
	if c.TTL != 0 {
		c.Token.ExpirationTime = tx.Now.Add(c.TTL)
	}
	return InsertToken(tx, c.Token)
})

// updateToken replaces a token's name, description, grants and roles. Its other
// fields may be left out or repeated.
var updateToken = cas.NewCommand("acl-token-update", "token", writtenToken, applyTokenUpdate)

func applyTokenUpdate(tx *store.Tx, t Token) (*Token, error) {
	stored := consulToken(tx.Snapshot, t.AccessorID, tx.Now)
	switch {
	case stored == nil:
		return nil, aclapi.NotFound("token")
	case t.SecretID != "" && t.SecretID != stored.SecretID:
		return nil, wire.BadRequest("Changing a token's SecretID is not permitted")
	case t.AuthMethod != "" && t.AuthMethod != stored.AuthMethod:
		return nil, wire.BadRequest("Changing a token's AuthMethod is not permitted")
	case t.Local != stored.Local:
		return nil, wire.BadRequest("Changing whether a token is Local is not permitted")
	case !t.ExpirationTime.IsZero() && !t.ExpirationTime.Equal(stored.ExpirationTime):
		return nil, wire.BadRequest("Changing a token's ExpirationTime is not permitted")
	case t.Legacy.Rules != "" && t.Legacy.Rules != stored.Legacy.Rules:
		return nil, wire.BadRequest("A token's Rules can be changed only through /v1/acl/update")
	}
	next := *stored
	next.Name = t.Name
	next.Description = t.Description
	next.Grants = t.Grants
	next.RoleIDs = append(t.RoleIDs, stored.roleIDsOf(tx.Snapshot, Nomad)...)
	// Current clients cannot send Rules back, so leaving them out is not enough
	// to upgrade a legacy token: something must take their place.
	if t.Legacy.Rules == "" && t.HasLinks() {
		next.Legacy = Legacy{}
	}
	return SaveToken(tx, next), nil
}

type cloneTokenRequest struct {
	Original string // its accessor
	Clone    Token  // the new IDs, and a description if it is to differ
}

var cloneToken = store.NewCommand("acl-token-clone", func(tx *store.Tx, c cloneTokenRequest) (*Token, error) {
	original := consulToken(tx.Snapshot, c.Original, tx.Now)
	if original == nil {
		return nil, aclapi.NotFound("token")
	}
	if original.AuthMethod != "" {
		return nil, wire.BadRequest("Cannot clone a token that a login made")
	}
	t := *original
	t.AccessorID, t.SecretID = c.Clone.AccessorID, c.Clone.SecretID
	if c.Clone.Description != "" {
		t.Description = c.Clone.Description
	}
	return InsertToken(tx, t)
})

// DeleteToken deletes the Consul API's token with an accessor.
var DeleteToken = cas.NewCommand("acl-token-delete", "token", tokenWithAccessor(Consul), func(tx *store.Tx, accessor string) (bool, error) {
	switch {
	case accessor == AnonymousAccessor:
		return false, wire.BadRequest("Delete operation not permitted on the anonymous token")
	case consulToken(tx.Snapshot, accessor, tx.Now) == nil:
		return false, wire.NotFound("Cannot find token to delete")
	}
	Tokens.Delete(tx, accessor)
	return true, nil
})
