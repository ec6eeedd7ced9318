// Package jwt verifies the JSON Web Tokens that intentions ask of requests, as jwt-provider entries describe them.
package jwt

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/net/http/httpguts"
)

const (
	maxLocations = 16
	maxCached    = 100_000
	maxRetries   = 16
)

// A Provider is the body of a jwt-provider entry.
type Provider struct {
	JSONWebKeySet    *KeySet      `json:",omitempty"`
	Issuer           string       `json:",omitempty"`
	Audiences        []string     `json:",omitempty"`
	Locations        []Location   `json:",omitempty"`
	Forwarding       *Forwarding  `json:",omitempty"`
	ClockSkewSeconds int          `json:",omitempty"`
	CacheConfig      *CacheConfig `json:",omitempty"`
}

// A KeySet says where the provider's public keys are.
type KeySet struct {
	Local  *LocalKeys  `json:",omitempty"`
	Remote *RemoteKeys `json:",omitempty"`
}

// LocalKeys are in the entry, in base64, or in a file beside each proxy.
type LocalKeys struct {
	JWKS     string `json:",omitempty"`
	Filename string `json:",omitempty"`
}

// RemoteKeys are fetched by each proxy.
type RemoteKeys struct {
	URI                 string
	RequestTimeoutMs    int           `json:",omitempty"`
	CacheDuration       time.Duration `json:",omitempty"`
	FetchAsynchronously bool          `json:",omitempty"`
	UseSNI              bool          `json:",omitempty"`
	RetryPolicy         *RetryPolicy  `json:",omitempty"`
	JWKSCluster         *Cluster      `json:",omitempty"`
}

// A RetryPolicy says how often a fetch is repeated before it counts as failed.
type RetryPolicy struct {
	NumRetries         int      `json:",omitempty"`
	RetryPolicyBackOff *BackOff `json:",omitempty"`
}

// A BackOff bounds the pauses between retries.
type BackOff struct {
	BaseInterval time.Duration `json:",omitempty"`
	MaxInterval  time.Duration `json:",omitempty"`
}

// A Cluster says how the keys' server is reached.
type Cluster struct {
	DiscoveryType   string        `json:",omitempty"`
	TLSCertificates *Certificates `json:",omitempty"`
	ConnectTimeout  time.Duration `json:",omitempty"`
}

// Certificates take the place of the system's roots.
type Certificates struct {
	TrustedCA *TrustedCA `json:",omitempty"`
}

// A TrustedCA holds certificates in PEM, in one of three ways.
type TrustedCA struct {
	Filename            string `json:",omitempty"`
	EnvironmentVariable string `json:",omitempty"`
	InlineString        string `json:",omitempty"`
}

// A Location is one place in a request where a token may be.
type Location struct {
	Header     *HeaderLocation `json:",omitempty"`
	QueryParam *NamedLocation  `json:",omitempty"`
	Cookie     *NamedLocation  `json:",omitempty"`
}

// A HeaderLocation is a header that holds a token after a prefix.
type HeaderLocation struct {
	Name        string
	ValuePrefix string `json:",omitempty"`
	Forward     bool   `json:",omitempty"` // or else the service does not get the header
}

// A NamedLocation is a query parameter or a cookie.
type NamedLocation struct{ Name string }

// Forwarding names the header in which the service gets a verified token's payload.
type Forwarding struct {
	HeaderName              string
	PadForwardPayloadHeader bool `json:",omitempty"`
}

// CacheConfig says how many verified tokens a proxy remembers.
type CacheConfig struct {
	Size int `json:",omitempty"`
}

// Validate checks the provider.
func (p *Provider) Validate() error {
	keys := cmp.Or(p.JSONWebKeySet, new(KeySet))
	switch {
	case (keys.Local == nil) == (keys.Remote == nil):
		return errors.New("JSONWebKeySet needs exactly one of Local and Remote")
	case len(p.Locations) > maxLocations:
		return fmt.Errorf("it has %d Locations, limit %d", len(p.Locations), maxLocations)
	case p.Forwarding != nil && !httpguts.ValidHeaderFieldName(p.Forwarding.HeaderName):
		return errors.New("Forwarding.HeaderName must be a header's name")
	case p.ClockSkewSeconds < 0 || p.ClockSkewSeconds > 86_400:
		return errors.New("ClockSkewSeconds must be from 0 to 86400")
	case p.CacheConfig != nil && (p.CacheConfig.Size < 0 || p.CacheConfig.Size > maxCached):
		return fmt.Errorf("CacheConfig.Size must be from 0 to %d", maxCached)
	}
	for _, l := range p.Locations {
		if !l.valid() {
			return errors.New("each of Locations needs exactly one of Header, QueryParam and Cookie, with a Name")
		}
	}
	if keys.Local != nil {
		return keys.Local.validate()
	}
	return keys.Remote.validate()
}

func (l Location) valid() bool {
	if l.Header != nil {
		return l.QueryParam == nil && l.Cookie == nil && httpguts.ValidHeaderFieldName(l.Header.Name)
	}
	return (l.QueryParam == nil) != (l.Cookie == nil) && cmp.Or(l.QueryParam, l.Cookie).Name != ""
}

func (l *LocalKeys) validate() error {
	if (l.JWKS == "") == (l.Filename == "") {
		return errors.New("JSONWebKeySet.Local needs exactly one of JWKS and Filename")
	}
	if l.JWKS == "" {
		return nil
	}
	keys, err := l.inline()
	if err != nil {
		return fmt.Errorf("JSONWebKeySet.Local.JWKS: %w", err)
	}
	for _, key := range keys {
		if !key.IsPublic() {
			return errors.New("JSONWebKeySet.Local.JWKS holds a secret key, which every reader of the entry would get: give public keys, or use Filename")
		}
	}
	return nil
}

func (l *LocalKeys) inline() ([]jose.JSONWebKey, error) {
	text, err := base64.StdEncoding.DecodeString(strings.TrimSpace(l.JWKS))
	if err != nil {
		return nil, errors.New("it is not in base64")
	}
	return parseKeys(text)
}

// parseKeys reads a key set. As RFC 7517 asks, it leaves out the keys that it does not understand.
func parseKeys(text []byte) (keys []jose.JSONWebKey, err error) {
	var set struct{ Keys []json.RawMessage }
	if json.Unmarshal(text, &set) != nil {
		return nil, errors.New("it is not a JSON Web Key Set")
	}
	for _, encoded := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(encoded) == nil && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no key for signatures")
	}
	return keys, nil
}

func (r *RemoteKeys) validate() error {
	uri, err := url.Parse(r.URI)
	switch {
	case err != nil || uri.Host == "" || uri.Scheme != "https" && uri.Scheme != "http":
		return errors.New("JSONWebKeySet.Remote.URI must be an https or http URL")
	case r.RequestTimeoutMs < 0 || r.RequestTimeoutMs > 60_000:
		return errors.New("JSONWebKeySet.Remote.RequestTimeoutMs must be from 0 to 60000")
	case r.RetryPolicy != nil && (r.RetryPolicy.NumRetries < 0 || r.RetryPolicy.NumRetries > maxRetries):
		return fmt.Errorf("JSONWebKeySet.Remote.RetryPolicy.NumRetries must be from 0 to %d", maxRetries)
	}
	ca := r.trustedCA()
	if ca == nil {
		return nil
	}
	if given := slices.DeleteFunc([]string{ca.Filename, ca.EnvironmentVariable, ca.InlineString}, func(s string) bool { return s == "" }); len(given) != 1 {
		return errors.New("TrustedCA needs exactly one of Filename, EnvironmentVariable and InlineString")
	}
	return nil
}

func (r *RemoteKeys) trustedCA() *TrustedCA {
	if r.JWKSCluster == nil || r.JWKSCluster.TLSCertificates == nil {
		return nil
	}
	return r.JWKSCluster.TLSCertificates.TrustedCA
}
