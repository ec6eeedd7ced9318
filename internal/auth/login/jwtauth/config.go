// Package jwtauth checks a JSON Web Token against an auth method's configuration, and maps its claims.
package jwtauth

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"github.com/go-jose/go-jose/v4"

	"muster/internal/api/wire"
	"muster/internal/lib/pattern"
)

// Config is the configuration of an auth method of type jwt. Its keys come from exactly one of the first four fields.
type Config struct {
	JWTValidationPubKeys []string `json:",omitempty"` // in PEM
	JWKSURL              string   `json:",omitempty"`
	OIDCDiscoveryURL     string   `json:",omitempty"`
	SchedulerKeys        bool     `json:",omitempty"` // those that sign this cluster's workload identities
	JWKSCACert           string   `json:",omitempty"`
	OIDCDiscoveryCACert  string   `json:",omitempty"`

	JWTSupportedAlgs []jose.SignatureAlgorithm `json:",omitempty"` // RS256 if empty
	BoundAudiences   []string                  `json:",omitempty"`
	BoundIssuer      string                    `json:",omitempty"`
	// BoundIssuers is the Nomad API's BoundIssuer, which is a list.
	BoundIssuers []string `json:"-" cbor:"BoundIssuers,omitempty" level:"2" bexpr:"-"`
	// Each leeway is its default if zero, and none if negative.
	ExpirationLeeway, NotBeforeLeeway, ClockSkewLeeway wire.Duration `json:",omitzero"`

	// The mappings lead from a claim's name, or a JSON pointer, to the name that binding rules use.
	ClaimMappings     map[string]string `json:",omitempty"`
	ListClaimMappings map[string]string `json:",omitempty"`
}

// algorithms are the asymmetric ones. With a symmetric one, anybody who has a public key could sign with it.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

var mappedName = pattern.New(`^[a-zA-Z]\w{0,127}$`)

// Algorithms returns those that a token may be signed with.
func (c Config) Algorithms() []jose.SignatureAlgorithm {
	if len(c.JWTSupportedAlgs) == 0 {
		return []jose.SignatureAlgorithm{jose.RS256}
	}
	return c.JWTSupportedAlgs
}

// Issuers returns the bound issuers, whichever API set them.
func (c Config) Issuers() []string {
	if c.BoundIssuer != "" {
		return []string{c.BoundIssuer}
	}
	return c.BoundIssuers
}

// Check refuses a configuration that cannot be used.
func (c Config) Check() error {
	sources := min(len(c.JWTValidationPubKeys), 1)
	if c.SchedulerKeys {
		sources++
	}
	for _, source := range []struct{ url, caCert string }{{c.JWKSURL, c.JWKSCACert}, {c.OIDCDiscoveryURL, c.OIDCDiscoveryCACert}} {
		if source.url == "" && source.caCert == "" {
			continue
		}
		at, err := url.Parse(source.url)
		if err != nil || at.Scheme != "http" && at.Scheme != "https" || at.Host == "" {
			return errors.New("JWKSURL or OIDCDiscoveryURL must be an http:// or https:// URL, and its CACert needs it")
		}
		if source.caCert != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(source.caCert)) {
			return errors.New("a CACert holds no certificate in PEM")
		}
		sources++
	}
	if sources != 1 {
		return errors.New("exactly one of JWTValidationPubKeys, JWKSURL, OIDCDiscoveryURL and SchedulerKeys must be set")
	}
	for _, algorithm := range c.JWTSupportedAlgs {
		if !slices.Contains(algorithms, algorithm) {
			return fmt.Errorf("the signing algorithm %.32q is not one of %v", algorithm, algorithms)
		}
	}
	for _, mappings := range []map[string]string{c.ClaimMappings, c.ListClaimMappings} {
		names := slices.Sorted(maps.Values(mappings))
		for i, name := range names {
			if !mappedName.MatchString(name) || i > 0 && names[i-1] == name {
				return fmt.Errorf("claims are mapped to %.64q: each needs a name of its own, of letters, digits and underscores", name)
			}
		}
	}
	_, err := c.staticKeys()
	return err
}

func (c Config) staticKeys() (keys []jose.JSONWebKey, _ error) {
	for i, text := range c.JWTValidationPubKeys {
		block, _ := pem.Decode([]byte(text))
		if block == nil {
			block = new(pem.Block)
		}
		key, err := x509.ParsePKIXPublicKey(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("JWTValidationPubKeys: number %d is not a PUBLIC KEY in PEM", i+1)
		}
		keys = append(keys, jose.JSONWebKey{Key: key})
	}
	return keys, nil
}
