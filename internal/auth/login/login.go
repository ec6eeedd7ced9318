package login

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/auth/nameclaim"
	"muster/internal/store"
)

func (s *Service) login(r *route.Request) (any, error) {
	var body struct {
		AuthMethod, BearerToken string
		Meta                    map[string]string
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	m := methods.Get(r.State, body.AuthMethod)
	if m == nil { // the name is not repeated, since it could be a secret in the wrong field
		return nil, s.refuseLogin(r, nil, "no auth method has that name")
	}
	bearer := acl.Secret(strings.TrimSpace(body.BearerToken))
	attributes, pod, err := s.verify(r.Context(), m, bearer)
	for _, unavailable := range []error{jwtauth.ErrNoKeys, kubeauth.ErrNoReview} {
		if errors.Is(err, unavailable) {
			s.config.Logger.Warn("an auth method cannot check logins", "auth_method", m.Name, "error", err)
			return nil, wire.Errorf(http.StatusServiceUnavailable, "%v; the leader's log has the details", unavailable)
		}
	}
	if err != nil {
		return nil, s.refuseLogin(r, m, "the bearer token was not accepted: "+err.Error())
	}

	t := identity.NewToken("token created via login")
	t.Pod = pod
	t.AllocID = s.config.Scheduler.AllocationOf(r.State, bearer)
	if t.AllocID == "" && m.Config.SchedulerKeys {
		return nil, s.refuseLogin(r, m, "the bearer token is not the identity of an allocation")
	}
	t.AuthMethod = m.Name
	t.Local = m.TokenLocality != "global" || r.CheckPrimary() != nil
	if len(body.Meta) > 0 {
		meta, _ := json.Marshal(body.Meta)
		t.Description += ": " + string(meta)
	}
	return s.issue(r, m, t, attributes)
}

// issue gives t what the binding rules grant to a login with those attributes, and stores it.
func (s *Service) issue(r *route.Request, m *Method, t identity.Token, attributes jwtauth.Attributes) (any, error) {
	builtin, err := m.bind(r.State, s.config.Datacenter, &t, attributes)
	if err != nil {
		return nil, s.refuseLogin(r, m, err.Error())
	}
	if !t.HasLinks() {
		return nil, s.refuseLogin(r, m, "the bearer token is valid, but no binding rule of the auth method grants it anything")
	}
	if err := nameclaim.CheckToken(r.State, &t); err != nil {
		return nil, s.refuseLogin(r, m, err.Error())
	}
	if err := aclapi.CheckLength("Meta", t.Description, aclapi.MaxDescription); err != nil {
		return nil, err
	}
	request := Request{Token: t, AsOf: r.State.IndexOf(store.Exactly(loginTopic))}
	if t.AllocID != "" && m.Name == WorkloadMethod && r.State.Level >= store.Level2 {
		request.Workload = &workloadLogin{AccessorID: t.AccessorID, Builtin: builtin, Attributes: attributes}
		// Another datacenter knows neither the job nor its submitter, so it could not limit the token.
		request.Token.Local = t.Local || builtin && s.hasLimitedSubmitter(r.State, t.AllocID)
	}
	stored, err := s.config.Scheduler.LogIn(r.Context(), r, request)
	if errors.Is(err, errAllocEnded) {
		return nil, s.refuseLogin(r, m, "the identity's allocation has ended")
	}
	return s.config.Identity.TokenReply(stored, err)
}

// hasLimitedSubmitter reports whether an allocation's job has a submitter that holds less than a management token.
func (s *Service) hasLimitedSubmitter(state *store.Snapshot, allocID string) bool {
	submitter := submitterOf(state, s.config.Scheduler, allocID)
	return submitter != nil && !submitter.Rights(state).ManagesACLs()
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
	return identity.DeleteToken.Run(r.Context(), r, t.AccessorID)
}
