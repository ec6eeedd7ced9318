package identity

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// A legacyEntry is a token on the legacy API, whose ID is the secret.
type legacyEntry struct {
	ID, Name string
	Legacy
	store.Stamp
}

// legacyEntries returns those of the tokens that the legacy API can describe.
func legacyEntries(all ...*Token) []legacyEntry {
	entries := []legacyEntry{}
	for _, t := range all {
		entry := legacyEntry{t.SecretID.Reveal(), t.Description, t.Legacy, t.Stamp}
		if entry.Type == "" && slices.Contains(t.PolicyIDs, GlobalManagementID) {
			entry.Type = Management
		}
		if entry.Type != "" {
			entries = append(entries, entry)
		}
	}
	return entries
}

// legacyID is the reply to a legacy command that stored a token.
func legacyID(t *Token, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return struct{ ID string }{t.SecretID.Reveal()}, nil
}

func writeLegacy(needsID bool) aclapi.Handler {
	return func(r *route.Request) (any, error) {
		var body legacyEntry
		if err := r.DecodeOptional(&body); err != nil {
			return nil, err
		}
		t := NewToken(body.Name)
		t.SecretID = cmp.Or(acl.Secret(body.ID), t.SecretID)
		t.Legacy = Legacy{Type: cmp.Or(body.Type, Client), Rules: body.Rules}
		switch {
		case needsID && body.ID == "":
			return nil, wire.BadRequest("ACL ID must be set")
		case t.Legacy.Type != Client && t.Legacy.Type != Management:
			return nil, wire.BadRequest("Invalid ACL Type %.64s: use client or management", acl.Quote(string(body.Type)))
		case t.Legacy.Type == Management && body.Rules != "":
			r.Warn("the Rules of a management token have no effect")
		}
		rulesErr := checkRules(r, acl.Legacy, body.Rules)
		if err := cmp.Or(checkSecret(t.SecretID), aclapi.CheckLength("Name", body.Name, aclapi.MaxDescription), rulesErr); err != nil {
			return nil, err
		}
		return legacyID(putLegacyToken.Run(r.Context(), r, t))
	}
}

// pathToken returns the live token whose secret is in the path, or nil.
func pathToken(r *route.Request) *Token {
	if t := tokenWithSecret(r.State, acl.Secret(r.PathValue("secret"))); t != nil {
		return consulToken(r.State, t.AccessorID, time.Now())
	}
	return nil
}

func readLegacy(r *route.Request) (any, error) {
	if t := pathToken(r); t != nil {
		return legacyEntries(t), nil
	}
	return legacyEntries(), nil
}

func listLegacy(r *route.Request) (any, error) {
	return legacyEntries(consulTokens(r.State, time.Now())...), nil
}

func cloneLegacy(r *route.Request) (any, error) {
	t := pathToken(r)
	if t == nil {
		return nil, aclapi.NotFound("token")
	}
	return legacyID(cloneToken.Run(r.Context(), r, cloneTokenRequest{t.AccessorID, NewToken("")}))
}

// destroyLegacy succeeds for a token that is gone already.
func destroyLegacy(r *route.Request) (any, error) {
	t := pathToken(r)
	if t == nil {
		return true, nil
	}
	_, err := DeleteToken.Plain.Run(r.Context(), r, t.AccessorID)
	if gone, ok := errors.AsType[*wire.Error](err); ok && gone.Status == http.StatusNotFound {
		return true, nil
	}
	return true, err
}

func translateBody(r *route.Request) (any, error) {
	rules, err := r.Document()
	if err != nil {
		return nil, err
	}
	return translate(string(rules))
}

func translateToken(r *route.Request) (any, error) {
	t := consulToken(r.State, r.PathValue("id"), time.Now())
	switch {
	case t == nil:
		return nil, aclapi.NotFound("token")
	case t.Legacy.Type != Client:
		return nil, wire.BadRequest("The token has no legacy rules to translate")
	}
	return translate(t.Legacy.Rules)
}

func translate(legacy string) (any, error) {
	rules, err := acl.Translate(legacy)
	if err != nil {
		return nil, wire.BadRequest("Failed to parse ACL rules: %v", err)
	}
	return route.Text(http.StatusOK, rules), nil
}
