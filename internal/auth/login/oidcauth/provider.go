package oidcauth

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"muster/internal/auth/login/jwtauth"
)

const (
	requestTimeout = 20 * time.Second // for the discovery, and for all the calls of one exchange
	maxReply       = 1 << 20
	maxExchanges   = 256 // at once, with one provider
	// The discovery document is trusted for discoveryTTL. A failure to get it stands for retryInterval, since anyone may begin a login.
	discoveryTTL  = 5 * time.Minute
	retryInterval = time.Second
)

// These errors are not the user's fault.
var (
	ErrUnavailable = errors.New("the OIDC provider could not be asked")
	ErrBusy        = errors.New("too many logins are under way")
)

// A Provider is the OpenID provider of one version of an auth method.
type Provider struct {
	config    Config
	checks    jwtauth.Config
	client    *http.Client
	exchanges chan struct{} // holds one value for each exchange that is under way

	mu      sync.Mutex
	found   *endpoints
	failure error // of the last discovery
	staleAt time.Time
}

// endpoints are what the discovery gave.
type endpoints struct {
	*oidc.Provider
	oauth    *oauth2.Config // it remembers how the provider takes the client's secret
	verifier *oidc.IDTokenVerifier
}

// NewProvider returns the provider at checks.OIDCDiscoveryURL, and does not call it yet.
func NewProvider(config Config, checks jwtauth.Config) *Provider {
	if len(checks.BoundAudiences) == 0 {
		checks.BoundAudiences = []string{config.ClientID}
	}
	client := &http.Client{
		Transport: limitedTransport{checks.Transport()}, Timeout: requestTimeout,
		// No redirect is followed, so none can take the client's secret elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &Provider{config: config, checks: checks, client: client, exchanges: make(chan struct{}, maxExchanges)}
}

// A limitedTransport bounds replies, which go-oidc reads whole.
type limitedTransport struct{ next http.RoundTripper }

func (t limitedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	reply, err := t.next.RoundTrip(r)
	if err == nil {
		reply.Body = http.MaxBytesReader(nil, reply.Body, maxReply)
	}
	return reply, err
}

func (p *Provider) endpoints() (*endpoints, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().After(p.staleAt) {
		p.found, p.failure = p.discover()
		p.staleAt = time.Now().Add(discoveryTTL)
		if p.failure != nil {
			p.staleAt = time.Now().Add(retryInterval)
		}
	}
	if p.failure != nil {
		return nil, fmt.Errorf("%w: discovery: %.500s", ErrUnavailable, p.failure.Error())
	}
	return p.found, nil
}

// discover serves every login that waits for it, and so does not end with one login's request.
func (p *Provider) discover() (*endpoints, error) {
	issuer := p.checks.OIDCDiscoveryURL
	provider, err := oidc.NewProvider(oidc.ClientContext(context.Background(), p.client), issuer)
	if err != nil {
		return nil, err
	}
	endpoint := provider.Endpoint()
	// A browser is sent to the first address, and the client's secret to the second.
	for _, address := range []string{endpoint.AuthURL, endpoint.TokenURL} {
		at, err := url.Parse(address)
		if err != nil || at.Scheme != "https" && (at.Scheme != "http" || !strings.HasPrefix(issuer, "http:")) {
			return nil, fmt.Errorf("the provider's endpoint %.200q is not an https:// URL", address)
		}
	}
	if p.config.ClientSecret == "" {
		endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	scopes := slices.DeleteFunc(slices.Clone(p.config.Scopes), func(scope string) bool { return scope == oidc.ScopeOpenID })
	oauth := &oauth2.Config{
		ClientID: p.config.ClientID, ClientSecret: p.config.ClientSecret.Reveal(), Endpoint: endpoint,
		Scopes: slices.Insert(scopes, 0, oidc.ScopeOpenID),
	}
	// jwtauth checks the times, with the auth method's leeways.
	rules := &oidc.Config{ClientID: p.config.ClientID, SkipExpiryCheck: true}
	for _, algorithm := range p.checks.Algorithms() {
		rules.SupportedSigningAlgs = append(rules.SupportedSigningAlgs, string(algorithm))
	}
	return &endpoints{provider, oauth, provider.Verifier(rules)}, nil
}

// AuthURL returns the address at which the user signs in.
func (p *Provider) AuthURL(l Login, state string) (string, error) {
	at, err := p.endpoints()
	if err != nil {
		return "", err
	}
	options := []oauth2.AuthCodeOption{redirectOf(l), oidc.Nonce(l.nonce()), oauth2.S256ChallengeOption(l.verifier())}
	if len(p.config.ACRValues) > 0 {
		options = append(options, oauth2.SetAuthURLParam("acr_values", strings.Join(p.config.ACRValues, " ")))
	}
	return at.oauth.AuthCodeURL(state, options...), nil
}

func redirectOf(l Login) oauth2.AuthCodeOption {
	return oauth2.SetAuthURLParam("redirect_uri", l.RedirectURI)
}

// Exchange trades a code for the user's claims. Its errors hold no secret, code or token.
func (p *Provider) Exchange(ctx context.Context, l Login, code string) (jwtauth.Claims, error) {
	select {
	case p.exchanges <- struct{}{}:
		defer func() { <-p.exchanges }()
	default:
		return nil, fmt.Errorf("%w: %d with this provider", ErrBusy, maxExchanges)
	}
	ctx, cancel := context.WithTimeout(oidc.ClientContext(ctx, p.client), requestTimeout)
	defer cancel()
	at, err := p.endpoints()
	if err != nil {
		return nil, err
	}
	token, err := at.oauth.Exchange(ctx, code, redirectOf(l), oauth2.VerifierOption(l.verifier()))
	if err != nil {
		return nil, exchangeError(err)
	}
	claims, err := p.checkIDToken(ctx, at, l, token)
	if err != nil {
		return nil, fmt.Errorf("the ID token was not accepted: %w", err)
	}
	if p.config.DisableUserInfo || at.UserInfoEndpoint() == "" {
		return claims, nil
	}
	return claims, addUserInfo(ctx, at, token, claims)
}

var errorCode = regexp.MustCompile(`^[a-z_]{1,40}$`)

// exchangeError keeps only the status and the code of a provider's refusal, because its description may repeat the client's secret.
func exchangeError(err error) error {
	refusal, answered := errors.AsType[*oauth2.RetrieveError](err)
	switch {
	case !answered:
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	case refusal.Response.StatusCode >= http.StatusInternalServerError || !errorCode.MatchString(refusal.ErrorCode):
		return fmt.Errorf("%w: its token endpoint answered %d", ErrUnavailable, refusal.Response.StatusCode)
	case refusal.ErrorCode == "invalid_client":
		return errors.New("the provider refused the auth method's OIDCClientID or OIDCClientSecret (invalid_client)")
	}
	return fmt.Errorf("the provider refused the code (%s): log in again", refusal.ErrorCode)
}

// checkIDToken follows OpenID Connect Core, section 3.1.3.7.
func (p *Provider) checkIDToken(ctx context.Context, at *endpoints, l Login, token *oauth2.Token) (jwtauth.Claims, error) {
	raw, _ := token.Extra("id_token").(string)
	if raw == "" {
		return nil, errors.New("the provider sent none")
	}
	id, err := at.verifier.Verify(ctx, raw)
	if err != nil {
		return nil, fmt.Errorf("%.300s", err.Error())
	}
	var claims jwtauth.Claims
	if err := id.Claims(&claims); err != nil {
		return nil, errors.New("its claims are not well formed")
	}
	party, hasParty := claims["azp"]
	class, _ := claims["acr"].(string)
	switch {
	case subtle.ConstantTimeCompare([]byte(id.Nonce), []byte(l.nonce())) != 1:
		return nil, errors.New("its nonce is not this login's")
	case id.Subject == "" || id.Expiry.IsZero():
		return nil, errors.New("it lacks sub or exp")
	case hasParty && party != p.config.ClientID:
		return nil, errors.New("its azp is not the auth method's OIDCClientID")
	case len(p.config.ACRValues) > 0 && !slices.Contains(p.config.ACRValues, class):
		return nil, errors.New("its acr is not among the auth method's OIDCACRValues")
	}
	return claims, p.checks.CheckClaims(claims, time.Now())
}

// addUserInfo adds the claims of the UserInfo endpoint that the ID token lacks.
func addUserInfo(ctx context.Context, at *endpoints, token *oauth2.Token, claims jwtauth.Claims) error {
	var more jwtauth.Claims
	info, err := at.UserInfo(ctx, oauth2.StaticTokenSource(token))
	if err == nil {
		err = info.Claims(&more)
	}
	if err != nil { // its text may hold the reply, and so the access token
		return fmt.Errorf("%w: its UserInfo endpoint gave no claims; set OIDCDisableUserInfo if the ID token has all that are needed", ErrUnavailable)
	}
	if info.Subject != claims["sub"] {
		return errors.New("the sub of the provider's UserInfo is not the ID token's")
	}
	for name, value := range more {
		if _, has := claims[name]; !has {
			claims[name] = value
		}
	}
	return nil
}
