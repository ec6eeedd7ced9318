package jwtauth

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"muster/internal/acl"
	"muster/internal/api/wire"
)

// A Verifier checks tokens against one Config, and remembers the keys that it has fetched.
type Verifier struct {
	Config
	// SchedulerKey returns the scheduler's key with that ID, if there is one.
	SchedulerKey func(keyID string) []jose.JSONWebKey

	mu             sync.Mutex
	keys           []jose.JSONWebKey
	fetched, tried time.Time
	failure        error // of the last try
}

// Attributes are a token's claims under their mapped names, as a binding rule's selector sees them.
type Attributes struct {
	Value map[string]string   `bexpr:"value"`
	List  map[string][]string `bexpr:"list"`
	// ServiceAccount is for a method of type kubernetes.
	ServiceAccount map[string]string `bexpr:"serviceaccount"`
}

// Text returns an attribute that is not a list, such as value.team, or "".
func (a Attributes) Text(attribute string) string {
	kind, name, _ := strings.Cut(attribute, ".")
	return map[string]map[string]string{"value": a.Value, "serviceaccount": a.ServiceAccount}[kind][name]
}

// Claims are what an issuer says of a user or a workload.
type Claims map[string]any

// UnmarshalJSON keeps numbers as they were written, since a float would round a long ID.
func (c *Claims) UnmarshalJSON(text []byte) error {
	in := json.NewDecoder(bytes.NewReader(text))
	in.UseNumber()
	return in.Decode((*map[string]any)(c))
}

var errMalformed = errors.New("its claims are not well formed")

// Verify returns the claims of a token that the method accepts. Its errors hold no part of the token.
func (v *Verifier) Verify(token acl.Secret, now time.Time) (Claims, error) {
	signed, err := jose.ParseSignedCompact(strings.TrimSpace(token.Reveal()), v.Algorithms())
	if err != nil {
		return nil, fmt.Errorf("it is not a JWT signed with one of %v", v.Algorithms())
	}
	keys, err := v.keysFor(signed.Signatures[0].Header.KeyID, now)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		payload, err := signed.Verify(key)
		if err != nil {
			continue
		}
		var claims Claims
		if err := json.Unmarshal(payload, &claims); err != nil {
			return nil, errMalformed
		}
		return claims, v.CheckClaims(claims, now)
	}
	return nil, errors.New("none of the auth method's keys signed it")
}

func leeway(given wire.Duration, usual time.Duration) time.Duration {
	return max(cmp.Or(time.Duration(given), usual), 0)
}

// CheckClaims checks the times, the issuer and the audience of a token whose signature is good.
func (c Config) CheckClaims(claims Claims, now time.Time) error {
	var standard jwt.Claims
	payload, _ := json.Marshal(claims) // they were decoded from JSON
	if err := json.Unmarshal(payload, &standard); err != nil {
		return errMalformed
	}
	// A token that does not say when it ends or begins gets the leeway from its other times.
	issued := standard.IssuedAt.Time()
	begins := standard.NotBefore.Time()
	ends := standard.Expiry.Time()
	if ends.IsZero() {
		ends = slices.MaxFunc([]time.Time{issued, begins}, time.Time.Compare).Add(leeway(c.ExpirationLeeway, 150*time.Second))
	}
	begins = cmp.Or(begins, issued)
	if begins.IsZero() {
		begins = ends.Add(-leeway(c.NotBeforeLeeway, 150*time.Second))
	}
	skew := leeway(c.ClockSkewLeeway, time.Minute)
	issuers := c.Issuers()
	if len(issuers) == 0 && c.OIDCDiscoveryURL != "" {
		issuers = []string{c.OIDCDiscoveryURL}
	}
	switch {
	case now.Add(-skew).After(ends):
		return errors.New("it has expired, or has none of exp, nbf and iat")
	case now.Add(skew).Before(begins):
		return errors.New("it is not valid yet")
	case len(issuers) > 0 && !slices.Contains(issuers, standard.Issuer):
		return errors.New("its iss is not the auth method's issuer")
	case len(c.BoundAudiences)+len(standard.Audience) > 0 && !slices.ContainsFunc(c.BoundAudiences, standard.Audience.Contains):
		return errors.New("its aud is not among the auth method's BoundAudiences")
	}
	return nil
}

// Attributes maps claims to the names that binding rules use.
func (c Config) Attributes(claims Claims) (Attributes, error) {
	a := Attributes{Value: map[string]string{}, List: map[string][]string{}}
	for claim, name := range c.ClaimMappings {
		text, ok := scalar(find(claims, claim))
		if !ok {
			return a, fmt.Errorf("its claim %q is not a single value", claim)
		}
		if text != "" { // an empty claim is left out, since a selector may ask whether a name is in value
			a.Value[name] = text
		}
	}
	for claim, name := range c.ListClaimMappings {
		found := find(claims, claim)
		items, isList := found.([]any)
		if !isList && found != nil {
			items = []any{found}
		}
		for _, item := range items {
			text, ok := scalar(item)
			if !ok {
				return a, fmt.Errorf("its claim %q is not a list of single values", claim)
			}
			a.List[name] = append(a.List[name], text)
		}
	}
	return a, nil
}

var unescape = strings.NewReplacer("~1", "/", "~0", "~")

// find returns the claim with a name, or at a JSON pointer through objects; or nil.
func find(claims map[string]any, name string) any {
	pointer, isPointer := strings.CutPrefix(name, "/")
	if !isPointer {
		return claims[name]
	}
	var at any = claims
	for step := range strings.SplitSeq(pointer, "/") {
		object, _ := at.(map[string]any)
		at = object[unescape.Replace(step)]
	}
	return at
}

func scalar(value any) (string, bool) {
	switch value.(type) {
	case nil:
		return "", true
	case string, bool, json.Number:
		return fmt.Sprint(value), true
	}
	return "", false
}
