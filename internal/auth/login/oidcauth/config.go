// Package oidcauth is the relying party in OpenID Connect's authorization code flow, with PKCE.
//
// [Sealer.Begin] starts a login, and stores nothing: what the end needs travels in the encrypted state parameter.
// [Provider.AuthURL] gives the address for the browser. When the browser has brought back a code,
// [Sealer.Open] recovers the login, and [Provider.Exchange] trades the code for the user's claims.
package oidcauth

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
)

// Config is what an auth method of type oidc has besides a jwtauth.Config.
type Config struct {
	ClientID        string
	ClientSecret    acl.Secret `cbor:",omitempty"` // empty for a public client
	Scopes          []string   `cbor:",omitempty"` // besides openid
	ACRValues       []string   `cbor:",omitempty"`
	RedirectURIs    []string   `cbor:",omitempty"`
	DisableUserInfo bool       `cbor:",omitempty"`
	// PKCE is kept only to be shown as it was written, since every login uses PKCE.
	PKCE *bool `cbor:",omitempty"`
}

// IsZero reports whether no key is set.
func (c Config) IsZero() bool {
	return c.ClientID == "" && c.ClientSecret == "" && len(c.Scopes)+len(c.ACRValues)+len(c.RedirectURIs) == 0 &&
		!c.DisableUserInfo && (c.PKCE == nil || !*c.PKCE)
}

const maxRedirectURI = 512

// Check refuses a configuration that no login could use. Its errors name the keys as both APIs spell them.
func (c Config) Check() error {
	if c.ClientID == "" {
		return errors.New("OIDCClientID is missing")
	}
	for _, uri := range c.RedirectURIs {
		parsed, err := url.Parse(uri)
		if err != nil || !parsed.IsAbs() || strings.Contains(uri, "#") || len(uri) > maxRedirectURI {
			return fmt.Errorf("AllowedRedirectURIs: %.128q is not an absolute URI of at most %d bytes without a fragment", uri, maxRedirectURI)
		}
	}
	return nil
}

// Warnings says what in the configuration is probably not meant. issuer is the OIDCDiscoveryURL.
func (c Config) Warnings(issuer string) (warnings []string) {
	if len(c.RedirectURIs) == 0 {
		warnings = append(warnings, "nobody can log in until AllowedRedirectURIs is set")
	}
	if c.PKCE != nil && !*c.PKCE {
		warnings = append(warnings, "PKCE cannot be turned off: every login uses it, and a provider that lacks it ignores it")
	}
	if at, err := url.Parse(issuer); err == nil && at.Scheme == "http" && !isLoopback(at) {
		warnings = append(warnings, "OIDCDiscoveryURL is not https://, so the client secret and the users' claims cross the network in clear")
	}
	return warnings
}

// AllowsRedirect reports whether uri is one of the allowed ones, letter for letter.
// Only the port of a loopback address may differ, as RFC 8252, section 7.3, asks.
func (c Config) AllowsRedirect(uri string) bool {
	if len(uri) > maxRedirectURI {
		return false
	}
	wanted := withoutLoopbackPort(uri)
	return slices.ContainsFunc(c.RedirectURIs, func(allowed string) bool { return withoutLoopbackPort(allowed) == wanted })
}

func withoutLoopbackPort(uri string) string {
	parsed, err := url.Parse(uri)
	if err != nil || !isLoopback(parsed) || parsed.Port() == "" {
		return uri
	}
	origin := "http://" + parsed.Host
	rest, found := strings.CutPrefix(uri, origin)
	if !found || parsed.User != nil {
		return uri
	}
	return strings.TrimSuffix(origin, ":"+parsed.Port()) + rest
}

func isLoopback(at *url.URL) bool {
	ip, _ := netip.ParseAddr(at.Hostname())
	return at.Hostname() == "localhost" || ip.IsLoopback()
}
