package login

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/nameclaim"
	"muster/internal/store"
)

// issue gives t what the binding rules grant to a login with those attributes, and stores it.
func (s *Service) issue(r *route.Request, m *Method, t identity.Token, attributes jwtauth.Attributes) (*identity.Token, error) {
	builtin, err := m.bind(r.State, s.config.Datacenter, &t, attributes)
	if err != nil {
		return nil, s.refuseLogin(r, m, err.Error())
	}
	if !t.HasLinks() {
		return nil, s.refuseLogin(r, m, "the identity is valid, but no binding rule of the auth method grants it anything: "+m.whyUnbound(r.State, attributes))
	}
	m.label(r, &t, attributes)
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
	return stored, err
}

// hasLimitedSubmitter reports whether an allocation's job has a submitter that holds less than a management token.
func (s *Service) hasLimitedSubmitter(state *store.Snapshot, allocID string) bool {
	submitter := submitterOf(state, s.config.Scheduler, allocID)
	return submitter != nil && !submitter.Rights(state).ManagesACLs()
}

// label makes t a token of the API that the login came through, with the name and the reach that m gives it.
func (m *Method) label(r *route.Request, t *identity.Token, attributes jwtauth.Attributes) {
	t.AuthMethod = m.Name
	global := m.TokenLocality == "global"
	if r.API() != wire.Nomad {
		t.Name = m.tokenName(m.TokenNameFormat, attributes)
		t.Local = !global || r.CheckPrimary() != nil
		return
	}
	t.API = identity.Nomad
	t.Name = m.tokenName(cmp.Or(m.TokenNameFormat, nomadNameFormat), attributes)
	t.Nomad.Type = identity.Client
	t.Nomad.Global = global
	t.Nomad.TTL = time.Duration(m.MaxTokenTTL)
	if slices.Contains(t.PolicyIDs, identity.GlobalManagementID) { // a management token has no links
		t.Nomad.Type = identity.Management
		t.Nomad.PolicyNames = nil
		t.Grants = identity.Grants{}
		t.RoleIDs = nil
	}
}
