package jwt

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	josejwt "github.com/go-jose/go-jose/v4/jwt"

	"muster/internal/lib/lru"
	"muster/internal/mesh/match"
)

const defaultClockSkew = 30 // seconds

var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA, jose.HS256, jose.HS384, jose.HS512,
}

var defaultLocations = []Location{{Header: &HeaderLocation{Name: "Authorization", ValuePrefix: "Bearer "}}, {QueryParam: &NamedLocation{"access_token"}}}

// A Verifier checks tokens against one provider.
type Verifier struct {
	Provider
	keys     keyCache
	verified *lru.Cache[[sha256.Size]byte, *Token] // nil without a CacheConfig
}

// A Token is one whose signature has been verified.
type Token struct {
	payload    []byte
	registered josejwt.Claims
	claims     map[string]any
	verified   time.Time
}

// NewVerifier returns a verifier for a valid provider. Its fetches end with alive.
func NewVerifier(alive context.Context, p Provider) *Verifier {
	v := &Verifier{Provider: p, keys: keyCache{set: p.JSONWebKeySet, alive: alive}}
	if p.CacheConfig != nil && p.CacheConfig.Size > 0 {
		v.verified = lru.New[[sha256.Size]byte, *Token](p.CacheConfig.Size)
	}
	if remote := p.JSONWebKeySet.Remote; remote != nil && !remote.FetchAsynchronously {
		v.keys.refresh(false)
	}
	return v
}

func (v *Verifier) locations() []Location {
	if len(v.Locations) == 0 {
		return defaultLocations
	}
	return v.Locations
}

// Verify returns the request's token. Its errors quote nothing of the token.
func (v *Verifier) Verify(ctx context.Context, r *match.Request) (*Token, error) {
	var found []string
	for _, l := range v.locations() {
		found = append(found, l.find(r)...)
	}
	if len(found) == 0 {
		return nil, errors.New("the request has no token")
	}
	for _, other := range found {
		if other != found[0] { // the service might read the one that was not verified
			return nil, errors.New("the request has several tokens")
		}
	}
	token, err := v.checkSignature(ctx, found[0])
	if err != nil {
		return nil, err
	}
	skew := time.Duration(cmp.Or(v.ClockSkewSeconds, defaultClockSkew)) * time.Second
	err = token.registered.ValidateWithLeeway(josejwt.Expected{Issuer: v.Issuer, AnyAudience: v.Audiences}, skew)
	if err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "go-jose/go-jose/jwt: "))
	}
	return token, nil
}

func (l Location) find(r *match.Request) (tokens []string) {
	switch {
	case l.Header != nil:
		prefix := l.Header.ValuePrefix
		for _, value := range r.Header.Values(l.Header.Name) {
			if len(value) >= len(prefix) && strings.EqualFold(value[:len(prefix)], prefix) {
				tokens = append(tokens, strings.TrimSpace(value[len(prefix):]))
			}
		}
	case l.QueryParam != nil:
		query, _ := url.ParseQuery(r.RawQuery) // a pair that is not valid is left out
		return query[l.QueryParam.Name]
	default:
		for _, cookie := range (&http.Request{Header: r.Header}).CookiesNamed(l.Cookie.Name) {
			tokens = append(tokens, cookie.Value)
		}
	}
	return tokens
}

func (v *Verifier) checkSignature(ctx context.Context, text string) (*Token, error) {
	digest := sha256.Sum256([]byte(text))
	if v.verified != nil {
		if token, ok := v.verified.Get(digest); ok && time.Since(token.verified) < defaultCacheDuration { // its key may have been withdrawn since
			return token, nil
		}
	}
	signed, err := jose.ParseSignedCompact(text, algorithms)
	if err != nil {
		return nil, errors.New("the token is not a signed JWT")
	}
	token := &Token{verified: time.Now()}
	for _, lacking := range []bool{false, true} {
		keys, err := v.keys.get(ctx, lacking)
		if err != nil {
			return nil, err
		}
		if token.payload = payloadOf(signed, keys); token.payload != nil {
			break
		}
	}
	if token.payload == nil {
		return nil, errors.New("none of the provider's keys has signed the token")
	}
	if json.Unmarshal(token.payload, &token.claims) != nil || json.Unmarshal(token.payload, &token.registered) != nil {
		return nil, errors.New("the token's claims are not valid")
	}
	if v.verified != nil {
		v.verified.Put(digest, token, 1)
	}
	return token, nil
}

// payloadOf returns nil unless one of the keys has made the signature.
func payloadOf(signed *jose.JSONWebSignature, keys []jose.JSONWebKey) []byte {
	header := signed.Signatures[0].Header
	for _, key := range keys {
		otherKey := header.KeyID != "" && key.KeyID != "" && key.KeyID != header.KeyID
		if otherKey || key.Algorithm != "" && key.Algorithm != header.Algorithm {
			continue
		}
		if payload, err := signed.Verify(key); err == nil {
			return payload
		}
	}
	return nil
}

// DropForged removes the header that only Forward may set, in each spelling that a service might take for it.
func (v *Verifier) DropForged(header http.Header) {
	if v.Forwarding == nil {
		return
	}
	dashed := strings.ReplaceAll(v.Forwarding.HeaderName, "_", "-")
	for name := range header {
		if strings.EqualFold(strings.ReplaceAll(name, "_", "-"), dashed) {
			delete(header, name)
		}
	}
}

// Forward readies the headers of a request whose token is verified for the service.
func (v *Verifier) Forward(header http.Header, token *Token) {
	for _, l := range v.locations() {
		if l.Header != nil && !l.Header.Forward {
			header.Del(l.Header.Name)
		}
	}
	if v.Forwarding == nil {
		return
	}
	encoding := base64.RawURLEncoding
	if v.Forwarding.PadForwardPayloadHeader {
		encoding = base64.URLEncoding
	}
	header.Set(v.Forwarding.HeaderName, encoding.EncodeToString(token.payload))
}
