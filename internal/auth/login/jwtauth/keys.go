package jwtauth

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	fetchTimeout = 10 * time.Second
	maxDocument  = 1 << 20
	// Fetched keys are trusted for keysTTL. An unknown key ID has them fetched
	// sooner, but not within minFetchInterval, since anyone may try to log in.
	keysTTL          = 5 * time.Minute
	minFetchInterval = time.Second
)

// ErrNoKeys means that the issuer's keys could not be had, which is not the token's fault.
var ErrNoKeys = errors.New("the issuer's keys could not be fetched")

// keysFor returns the keys to try on a token that names that key ID.
func (v *Verifier) keysFor(keyID string, now time.Time) ([]jose.JSONWebKey, error) {
	if len(v.JWTValidationPubKeys) > 0 {
		return v.staticKeys()
	}
	if v.SchedulerKeys {
		return v.SchedulerKey(keyID), nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	named := func() []jose.JSONWebKey {
		return slices.DeleteFunc(slices.Clone(v.keys), func(k jose.JSONWebKey) bool { return keyID != "" && k.KeyID != keyID || !k.IsPublic() })
	}
	if (now.Sub(v.fetched) > keysTTL || len(named()) == 0) && time.Since(v.tried) > minFetchInterval {
		keys, err := v.fetch()
		v.tried = time.Now()
		v.failure = err
		if err == nil {
			v.keys = keys
			v.fetched = now
		}
	}
	if v.failure != nil && (now.Sub(v.fetched) > keysTTL || len(named()) == 0) {
		return nil, fmt.Errorf("%w: %w", ErrNoKeys, v.failure)
	}
	return named(), nil
}

// fetch reads the issuer's keys. It serves every login that waits for it, and so does not end with one login's request.
func (v *Verifier) fetch() ([]jose.JSONWebKey, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	from := v.JWKSURL
	if issuer := v.OIDCDiscoveryURL; issuer != "" {
		var provider struct {
			Issuer string `json:"issuer"`
			Keys   string `json:"jwks_uri"`
		}
		if err := v.get(ctx, strings.TrimSuffix(issuer, "/")+"/.well-known/openid-configuration", &provider); err != nil {
			return nil, err
		}
		if provider.Issuer != issuer {
			return nil, fmt.Errorf("the provider calls itself %.200q, which is not OIDCDiscoveryURL", provider.Issuer)
		}
		from = provider.Keys
	}
	var set struct{ Keys []json.RawMessage }
	if err := v.get(ctx, from, &set); err != nil {
		return nil, err
	}
	return usableKeys(set.Keys)
}

// usableKeys leaves out the keys that cannot be read, as RFC 7517, section 5, asks. A set that has only such keys is an error.
func usableKeys(set []json.RawMessage) (keys []jose.JSONWebKey, unread error) {
	for _, text := range set {
		var key jose.JSONWebKey
		if err := key.UnmarshalJSON(text); err != nil {
			unread = err
			continue
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 && unread != nil {
		return nil, fmt.Errorf("none of its %d keys can be read: %w", len(set), unread)
	}
	return keys, nil
}

func (v *Verifier) get(ctx context.Context, url string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	// No redirect is followed, so none can lead from https to http.
	reply, err := v.Transport().RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %d", request.URL.Host, reply.StatusCode)
	}
	return json.NewDecoder(io.LimitReader(reply.Body, maxDocument)).Decode(into)
}

// Transport returns a transport that trusts the configured CA, or else the system's.
func (c Config) Transport() *http.Transport {
	secure := new(tls.Config)
	if ca := cmp.Or(c.JWKSCACert, c.OIDCDiscoveryCACert); ca != "" {
		secure.RootCAs = x509.NewCertPool()
		secure.RootCAs.AppendCertsFromPEM([]byte(ca))
	}
	return &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, TLSClientConfig: secure}
}
