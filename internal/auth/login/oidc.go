package login

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/oidcauth"
)

// maxOIDCMeta bounds the Meta of an OIDC login, which travels through the browser in the state parameter.
const maxOIDCMeta = 512

type authURLReply struct{ AuthURL string }

func (s *Service) authURL(r *route.Request) (any, error) {
	var body struct {
		AuthMethod, RedirectURI, ClientNonce string
		Meta                                 map[string]string
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	note := metaNote(body.Meta)
	if err := aclapi.CheckLength("Meta", note, maxOIDCMeta); err != nil {
		return nil, err
	}
	return s.beginOIDC(r, body.AuthMethod, body.ClientNonce, oidcauth.Login{RedirectURI: body.RedirectURI, Note: note})
}

func (s *Service) nomadAuthURL(r *route.Request) (any, error) {
	var body struct{ AuthMethodName, RedirectURI, ClientNonce string }
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	if body.ClientNonce == "" {
		return nil, wire.BadRequest("Invalid OIDC request: missing ClientNonce")
	}
	return s.beginOIDC(r, body.AuthMethodName, body.ClientNonce, oidcauth.Login{RedirectURI: body.RedirectURI})
}

func (s *Service) beginOIDC(r *route.Request, method, clientNonce string, l oidcauth.Login) (any, error) {
	m, err := s.oidcMethod(r, method)
	if err != nil {
		return nil, err
	}
	if !m.OIDC.AllowsRedirect(l.RedirectURI) {
		return nil, s.refuseLogin(r, m, fmt.Sprintf("the redirect URI %.200q is not among the auth method's AllowedRedirectURIs", l.RedirectURI))
	}
	l.Method = m.ModifyIndex
	l, state, err := s.sealer.Begin(l, clientNonce, time.Now())
	if err != nil {
		return nil, err
	}
	address, err := s.provider(m).AuthURL(l, state)
	if err != nil {
		return nil, s.failLogin(r, m, err)
	}
	return authURLReply{address}, nil
}

func (s *Service) oidcMethod(r *route.Request, name string) (*Method, error) {
	m, err := s.methodToLogInTo(r, name)
	if err == nil && m.OIDC == nil {
		return nil, s.refuseLogin(r, m, "the auth method is not of type oidc: it takes a JWT, as `login -bearer-token-file` or `nomad login -login-token` sends")
	}
	return m, err
}

// A callback is what the provider sent to the redirect URI, with what the client kept.
type callback struct {
	State, Code, ClientNonce string
	// These two are checked if they are sent. Only Nomad's clients send them.
	RedirectURI, Iss string
}

func (s *Service) callback(r *route.Request) (any, error) {
	var body struct {
		AuthMethod string
		callback
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	return s.config.Identity.TokenReply(s.finishOIDC(r, body.AuthMethod, body.callback))
}

func (s *Service) nomadCompleteAuth(r *route.Request) (any, error) {
	var body struct {
		AuthMethodName string
		callback
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	return s.config.Identity.NomadTokenReply(s.finishOIDC(r, body.AuthMethodName, body.callback))
}

func (s *Service) finishOIDC(r *route.Request, method string, c callback) (*identity.Token, error) {
	m, err := s.oidcMethod(r, method)
	if err != nil {
		return nil, err
	}
	l, err := s.sealer.Open(c.State, c.ClientNonce, time.Now())
	if err = cmp.Or(err, c.check(m, l)); err != nil {
		return nil, s.refuseLogin(r, m, err.Error())
	}
	claims, err := s.provider(m).Exchange(r.Context(), l, c.Code)
	if err == nil {
		err = s.sealer.Finish(l, time.Now())
	}
	if err != nil {
		return nil, s.failLogin(r, m, err)
	}
	attributes, err := s.mapClaims(m, claims)
	if err != nil {
		return nil, s.refuseLogin(r, m, "the ID token was not accepted: "+err.Error())
	}
	description := fmt.Sprintf("token created via OIDC login of %.255q%s", claims["sub"], l.Note)
	return s.issue(r, m, identity.NewToken(description), attributes)
}

// check refuses a callback that is not the end of the login l to m.
func (c callback) check(m *Method, l oidcauth.Login) error {
	switch {
	case l.Method != m.ModifyIndex:
		return errors.New("the login began with another auth method, or this one has changed since: log in again")
	case c.RedirectURI != "" && c.RedirectURI != l.RedirectURI:
		return errors.New("the RedirectURI is not the one that began the login")
	case c.Iss != "" && c.Iss != m.Config.OIDCDiscoveryURL: // RFC 9207
		return errors.New("the callback's iss is not the auth method's OIDCDiscoveryURL")
	case c.Code == "":
		return errors.New("the callback has no code")
	}
	return nil
}

func (s *Service) provider(m *Method) *oidcauth.Provider {
	key := methodVersion{m.Name, m.ModifyIndex}
	p, known := s.providers.Get(key)
	if !known {
		p = oidcauth.NewProvider(*m.OIDC, m.Config)
		s.providers.Put(key, p, 1)
	}
	return p
}
