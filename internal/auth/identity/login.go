package identity

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/store"
)

const (
	maxLoginBody = 64 << 10
	maxVerifiers = 256 // whose fetched keys are remembered
	maxReviews   = 256 // of tokens by Kubernetes, at once
	// loginTopic is touched by every change to auth methods and binding rules.
	loginTopic = "acl-logins"
)

func init() {
	methods.OnChange("10-topics", func(tx *store.Tx, _, _ *Method) { tx.Touch(loginTopic) })
	bindings.OnChange("10-topics", func(tx *store.Tx, _, _ *Binding) { tx.Touch(loginTopic) })
}

func (s *Service) loginRoutes() []route.Route {
	read := func(pattern, doc string, handle handler) route.Route {
		return route.Route{Pattern: pattern, Doc: doc, Needs: aclRead, Watch: route.Watching(store.Exactly(loginTopic)), Handle: handle}
	}
	one := read("GET /v1/acl/auth-method/{id}", "Read an auth method", readMethod)
	one.RevealsMore = []acl.Permission{acl.ACLWrite}
	return []route.Route{
		read("GET /v1/acl/auth-methods", "List auth methods", listMethods),
		writing("PUT /v1/acl/auth-method", "Create an auth method", writeMethod),
		one,
		writing("PUT /v1/acl/auth-method/{id}", "Update an auth method", writeMethod),
		writing("DELETE /v1/acl/auth-method/{id}", "Delete an auth method, with its binding rules and tokens", removeMethod),

		read("GET /v1/acl/binding-rules", "List binding rules (`?authmethod`)", listBindings),
		writing("PUT /v1/acl/binding-rule", "Create a binding rule", s.writeBinding),
		read("GET /v1/acl/binding-rule/{id}", "Read a binding rule", readBinding),
		writing("PUT /v1/acl/binding-rule/{id}", "Update a binding rule", s.writeBinding),
		writing("DELETE /v1/acl/binding-rule/{id}", "Delete a binding rule", deleting(deleteBinding)),

		{Pattern: "POST /v1/acl/login", Doc: "Trade an issuer's JWT for a token", Public: "the auth method checks the JWT", MaxBody: maxLoginBody, Handle: s.login},
		{Pattern: "POST /v1/acl/logout", Doc: "Delete the request's token, if a login made it", Public: "it deletes only the token whose secret was sent", Handle: logout},
	}
}

type loggingIn struct {
	Token Token
	AsOf  uint64 // the index of the method and rules that it was granted by
	// Workload is set if one logs in to WorkloadMethod.
	Workload *workloadLogin `cbor:",omitempty" level:"2"`
}

var logIn = store.NewCommand("acl-login", func(tx *store.Tx, c loggingIn) (*Token, error) {
	m := methods.Get(tx.Snapshot, c.Token.AuthMethod)
	if m == nil || tx.IndexOf(store.Exactly(loginTopic)) != c.AsOf {
		return nil, wire.Conflict("the auth methods or binding rules changed during the login: try again")
	}
	if err := cmp.Or(checkHolder(tx.Snapshot, c.Token.AllocID), claimTokenNames(tx, &c.Token)); err != nil {
		return nil, err
	}
	if makeRoom(tx, &c.Token); m.MaxTokenTTL != 0 {
		c.Token.ExpirationTime = tx.Now.Add(time.Duration(m.MaxTokenTTL))
	}
	t, err := insertToken(tx, c.Token)
	if err == nil && c.Workload != nil {
		workloadLogins.Put(tx, c.Workload)
	}
	return t, err
})

type verifierKey struct {
	method string
	index  uint64
}

func (s *Service) verifier(m *Method) *jwtauth.Verifier {
	key := verifierKey{m.Name, m.ModifyIndex}
	v, known := s.verifiers.Get(key)
	if !known {
		v = &jwtauth.Verifier{Config: m.Config, Own: func(keyID string) []jose.JSONWebKey { return Scheduler.Keys(s.state(), keyID) }}
		s.verifiers.Put(key, v, 1)
	}
	return v
}

// check returns what a bearer token proves to m, and sets pod if it is bound to one.
func (s *Service) check(ctx context.Context, m *Method, bearer acl.Secret, pod *kubeauth.Pod) (a jwtauth.Attributes, err error) {
	if m.Kubernetes == nil {
		return s.verifier(m).Verify(bearer, time.Now())
	}
	key := verifierKey{m.Name, m.ModifyIndex}
	k, known := s.clusters.Get(key)
	if !known {
		if k, err = m.Kubernetes.Open(); err != nil {
			return a, fmt.Errorf("%w: %w", kubeauth.ErrNoReview, err)
		}
		s.clusters.Put(key, k, 1)
	}
	select {
	case s.reviews <- struct{}{}:
		defer func() { <-s.reviews }()
	default:
		return a, fmt.Errorf("%w: %d reviews are under way", kubeauth.ErrNoReview, maxReviews)
	}
	a.ServiceAccount, *pod, err = k.Review(ctx, bearer)
	if err != nil {
		return a, err
	}
	a.ServiceAccount["name"], err = k.NameOf(ctx, a.ServiceAccount["namespace"], a.ServiceAccount["name"])
	if errors.Is(err, kubeauth.ErrAccountHidden) {
		k.Warned.Do(func() {
			s.config.Logger.Warn("logins ignore the annotation "+kubeauth.NameAnnotation, "auth_method", m.Name, "error", err)
		})
		return a, nil
	}
	return a, err
}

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
	t, bearer := newToken("token created via login"), acl.Secret(strings.TrimSpace(body.BearerToken))
	attributes, err := s.check(r.Context(), m, bearer, &t.Pod)
	for _, fault := range []error{jwtauth.ErrNoKeys, kubeauth.ErrNoReview} {
		if errors.Is(err, fault) {
			s.config.Logger.Warn("an auth method cannot check logins", "auth_method", m.Name, "error", err)
			return nil, wire.Errorf(http.StatusServiceUnavailable, "%v; the leader's log has the details", fault)
		}
	}
	if err != nil {
		return nil, s.refuseLogin(r, m, "the bearer token was not accepted: "+err.Error())
	}
	t.AllocID = Scheduler.Holder(r.State, bearer)
	if t.AllocID == "" && m.Config.SchedulerKeys {
		return nil, s.refuseLogin(r, m, "the bearer token is not the identity of an allocation")
	}
	t.AuthMethod = m.Name
	t.Local = m.TokenLocality != "global" || r.CheckPrimary() != nil
	if len(body.Meta) > 0 {
		meta, _ := json.Marshal(body.Meta)
		t.Description += ": " + string(meta)
	}
	builtin, err := m.bind(r.State, s.config.Datacenter, &t, attributes)
	if err != nil {
		return nil, s.refuseLogin(r, m, err.Error())
	}
	if t.empty() && len(t.RoleIDs) == 0 {
		return nil, s.refuseLogin(r, m, "the bearer token is valid, but no binding rule of the auth method grants it anything")
	}
	if err := checkNames(r.State, &t); err != nil {
		return nil, s.refuseLogin(r, m, err.Error())
	}
	if err := checkLength("Meta", t.Description, maxDescription); err != nil {
		return nil, err
	}
	c := loggingIn{Token: t, AsOf: r.State.IndexOf(store.Exactly(loginTopic))}
	if t.AllocID != "" && m.Name == WorkloadMethod && r.State.Level >= store.Level2 {
		c.Workload = &workloadLogin{AccessorID: t.AccessorID, Builtin: builtin, Attributes: attributes}
		// Another datacenter knows neither the job nor its submitter, so it could not limit the token.
		c.Token.Local = t.Local || builtin && hasLimitedSubmitter(r.State, t.AllocID)
	}
	made, err := logIn.Run(r.Context(), r, c)
	if errors.Is(err, errAllocEnded) {
		return nil, s.refuseLogin(r, m, "the identity's allocation has ended")
	}
	return s.written(made, err)
}

// bind gives t what the method's rules grant to a login with those attributes, and reports whether a built-in rule took part.
func (m *Method) bind(s *store.Snapshot, datacenter string, t *Token, attributes jwtauth.Attributes) (builtin bool, _ error) {
	for rule := range bindingsByMethod.Find(s, m.Name) {
		if !rule.matches(m, attributes) {
			continue
		}
		if err := rule.grant(s, datacenter, t, attributes.Text); err != nil {
			return false, fmt.Errorf("binding rule %s cannot be applied: %w", rule.ID, err)
		}
		builtin = builtin || rule.isBuiltin(m)
	}
	return builtin, nil
}

// refuseLogin records a refusal and words it. m is nil if there is no such method. because holds no part of the bearer token.
func (s *Service) refuseLogin(r *route.Request, m *Method, because string) error {
	reason := because
	if m != nil {
		reason = "auth method " + acl.Quote(m.Name) + ": " + because
	}
	s.config.Logger.Debug("login refused", "reason", reason)
	return wire.Errorf(http.StatusForbidden, "Permission denied: the login was refused\nbecause: %s\ndecision: %s", because, r.RecordRefusedLogin(reason))
}

// logout applies no slot: anyone could delete the agent's default token.
func logout(r *route.Request) (any, error) {
	t, err := liveToken(r.State, cmp.Or(r.Secret(), anonymousSecret), time.Now())
	if err != nil {
		return nil, err
	} else if t.AuthMethod == "" {
		return nil, wire.Errorf(http.StatusForbidden, "Permission denied: token wasn't created via login")
	} else if err := r.CheckPrimary(); err != nil && t.global() {
		return nil, err
	}
	return deleteToken.Run(r.Context(), r, t.AccessorID)
}
