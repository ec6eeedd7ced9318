// Package oidctest runs oauth2-proxy's mockoidc on loopback, as the OIDC provider of a test.
package oidctest

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/oauth2-proxy/mockoidc"
)

// Callback is a redirect URI that the configurations allow, on any port.
const Callback = "http://localhost:4649/oidc/callback"

// A Provider signs in, without a prompt, the next queued user or else jane.doe, who is in the groups engineering and design.
type Provider struct {
	*mockoidc.MockOIDC
	t testing.TB
}

// Start runs a provider until the test ends.
func Start(t testing.TB) Provider {
	t.Helper()
	m, err := mockoidc.Run()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Server.Close() })
	return Provider{m, t}
}

// Config returns an auth method's Config for either API, in JSON. It maps value.user and list.groups.
func (p Provider) Config(moreRedirects ...string) string {
	redirects := fmt.Sprintf("%q", Callback)
	for _, uri := range moreRedirects {
		redirects += fmt.Sprintf(", %q", uri)
	}
	return fmt.Sprintf(`{"OIDCDiscoveryURL": %q, "OIDCClientID": %q, "OIDCClientSecret": %q, "OIDCScopes": ["profile", "groups"], "AllowedRedirectURIs": [%s],
		"ClaimMappings": {"preferred_username": "user"}, "ListClaimMappings": {"groups": "groups"}}`, p.Issuer(), p.ClientID, p.ClientSecret, redirects)
}

// Next makes a user in those groups the next to sign in.
func (p Provider) Next(name string, groups ...string) {
	p.QueueUser(&mockoidc.MockUser{Subject: name, PreferredUsername: name, Groups: groups})
}

// SignIn visits an AuthURL as a browser would, and returns the address that the provider redirects to.
func (p Provider) SignIn(authURL string) *url.URL {
	p.t.Helper()
	browser := &http.Client{
		Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	reply, err := browser.Get(authURL)
	if err != nil {
		p.t.Fatal(err)
	}
	defer reply.Body.Close()
	back, err := reply.Location()
	if err != nil {
		p.t.Fatalf("the provider answered %s, and sent the browser nowhere", reply.Status)
	}
	return back
}
