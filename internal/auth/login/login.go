package login

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/auth/login/oidcauth"
)

func (s *Service) login(r *route.Request) (any, error) {
	var body struct {
		AuthMethod, BearerToken string
		Meta                    map[string]string
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	return s.config.Identity.TokenReply(s.logInWith(r, body.AuthMethod, body.BearerToken, metaNote(body.Meta)))
}

func (s *Service) nomadLogin(r *route.Request) (any, error) {
	var body struct{ AuthMethodName, LoginToken string }
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	return s.config.Identity.NomadTokenReply(s.logInWith(r, body.AuthMethodName, body.LoginToken, ""))
}

// metaNote returns what a login's Meta adds to its token's description.
func metaNote(meta map[string]string) string {
	if len(meta) == 0 {
		return ""
	}
	text, _ := json.Marshal(meta)
	return ": " + string(text)
}

func (s *Service) methodToLogInTo(r *route.Request, name string) (*Method, error) {
	m := methods.Get(r.State, name)
	if m == nil || r.API() == wire.Nomad && !m.servesNomad(r.State) {
		// The name is not repeated, since it could be a secret in the wrong field.
		return nil, s.refuseLogin(r, nil, "no auth method has that name")
	}
	return m, nil
}

// logInWith trades a bearer token for a token of ours. note is added to its description.
func (s *Service) logInWith(r *route.Request, method, bearerToken, note string) (*identity.Token, error) {
	m, err := s.methodToLogInTo(r, method)
	if err != nil {
		return nil, err
	}
	if m.OIDC != nil {
		return nil, s.refuseLogin(r, m, "the auth method is of type oidc, and takes no bearer token: log in through a browser")
	}
	bearer := acl.Secret(strings.TrimSpace(bearerToken))
	attributes, pod, err := s.verify(r.Context(), m, bearer)
	if err != nil {
		return nil, s.failLogin(r, m, fmt.Errorf("the bearer token was not accepted: %w", err))
	}
	t := identity.NewToken("token created via login" + note)
	t.Pod = pod
	t.AllocID = s.config.Scheduler.AllocationOf(r.State, bearer)
	if t.AllocID == "" && m.Config.SchedulerKeys {
		return nil, s.refuseLogin(r, m, "the bearer token is not the identity of an allocation")
	}
	return s.issue(r, m, t, attributes)
}

// failLogin returns a 503 for an error that is not the caller's fault, and refuses the login for any other.
func (s *Service) failLogin(r *route.Request, m *Method, err error) error {
	for _, unavailable := range []error{jwtauth.ErrNoKeys, kubeauth.ErrNoReview, oidcauth.ErrUnavailable, oidcauth.ErrBusy} {
		if errors.Is(err, unavailable) {
			s.config.Logger.Warn("an auth method cannot check logins", "auth_method", m.Name, "error", err)
			return wire.Errorf(http.StatusServiceUnavailable, "%v; the leader's log has the details", unavailable)
		}
	}
	return s.refuseLogin(r, m, err.Error())
}

// refuseLogin records a refusal in the decision log, and returns the error for the caller.
// m is nil if there is no such auth method. because must hold no part of the bearer token.
func (s *Service) refuseLogin(r *route.Request, m *Method, because string) error {
	reason := because
	if m != nil {
		reason = "auth method " + acl.Quote(m.Name) + ": " + because
	}
	s.config.Logger.Debug("login refused", "reason", reason)
	return wire.Errorf(http.StatusForbidden, "Permission denied: the login was refused\nbecause: %s\ndecision: %s", because, r.RecordRefusedLogin(reason))
}

// logout does not fall back on the agent's default token, or anyone could delete that.
func logout(r *route.Request) (any, error) {
	t, err := identity.LiveToken(r.State, cmp.Or(r.Secret(), guard.AnonymousSecret), time.Now())
	if err != nil {
		return nil, err
	}
	if t.AuthMethod == "" {
		return nil, wire.Errorf(http.StatusForbidden, "Permission denied: token wasn't created via login")
	}
	if err := r.CheckPrimary(); err != nil && t.IsGlobal() {
		return nil, err
	}
	if t.API == identity.Nomad {
		_, err := identity.DeleteNomadToken.Plain.Run(r.Context(), r, t.AccessorID)
		return true, err
	}
	return identity.DeleteToken.Plain.Run(r.Context(), r, t.AccessorID)
}
