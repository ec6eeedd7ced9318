package login

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/identity"
)

type nomadMethodRequest struct {
	Name, Type                     string
	TokenLocality, TokenNameFormat string
	MaxTokenTTL                    wire.Duration
	Default                        bool
	Config                         json.RawMessage
}

var nomadTypes = map[string]MethodType{"JWT": "jwt", "OIDC": typeOIDC}

// method returns what the request makes of stored, which may be nil. As in Nomad, a field that is left out keeps its value, except for Default.
func (body nomadMethodRequest) method(stored *Method) (Method, error) {
	m := *cmp.Or(stored, &Method{API: identity.Nomad, Name: body.Name})
	if body.Type != "" {
		m.Type = nomadTypes[body.Type]
	}
	m.TokenLocality = cmp.Or(body.TokenLocality, m.TokenLocality)
	m.TokenNameFormat = cmp.Or(body.TokenNameFormat, m.TokenNameFormat, nomadNameFormat)
	m.MaxTokenTTL = cmp.Or(body.MaxTokenTTL, m.MaxTokenTTL)
	m.Nomad.Default = body.Default
	hasConfig := len(body.Config) > 0 && string(body.Config) != "null"
	switch {
	case m.Name == WorkloadMethod:
		return m, fmt.Errorf("the name %s is kept for the Consul API's method for workloads", WorkloadMethod)
	case m.Type == "":
		return m, fmt.Errorf("invalid token type %.32q: use JWT or OIDC", body.Type)
	case m.TokenLocality != "local" && m.TokenLocality != "global":
		return m, fmt.Errorf("invalid token locality %.32q: use local or global", m.TokenLocality)
	case !hasConfig && (stored == nil || stored.Type != m.Type):
		return m, errors.New("missing auth method Config")
	}
	if hasConfig {
		if err := m.ParseNomadConfig(body.Config); err != nil {
			return m, fmt.Errorf("invalid config: %w", err)
		}
		if err := m.keepClientSecret(stored); err != nil {
			return m, fmt.Errorf("invalid config: %w", err)
		}
	}
	return m, m.checkNameFormat()
}

func (s *Service) writeNomadMethod(r *route.Request) (any, error) {
	var body nomadMethodRequest
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	if named := r.PathValue("id"); named != "" && named != body.Name {
		return nil, wire.BadRequest("ACL auth-method name does not match request path")
	}
	if err := aclapi.PlainNames.Check("auth method name", body.Name); err != nil {
		return nil, err
	}
	stored := methods.Get(r.State, body.Name)
	if stored != nil && !stored.isNomads() {
		return nil, stored.errTaken()
	}
	m, err := body.method(stored)
	if err != nil {
		return nil, wire.BadRequest("Invalid auth method: %v", err)
	}
	if ttl := time.Duration(m.MaxTokenTTL); ttl <= 0 || ttl < s.config.MinTTL || ttl > s.config.MaxTTL {
		return nil, wire.BadRequest("Invalid auth method: MaxTokenTTL %s should be between %s and %s (acl.token_min_expiration_ttl and token_max_expiration_ttl)", ttl, s.config.MinTTL, s.config.MaxTTL)
	}
	written, err := putNomadMethod.Run(r.Context(), r, m)
	if err != nil {
		return nil, err
	}
	for _, warning := range m.warnings() {
		r.Warn(warning)
	}
	return written.NomadReply(), nil
}

var errNoNomadMethod = wire.NotFound("ACL auth-method not found")

func readNomadMethod(r *route.Request) (any, error) {
	if m := methods.Get(r.State, r.PathValue("id")); m != nil && m.servesNomad(r.State) {
		return m.NomadReply(), nil
	}
	return nil, errNoNomadMethod
}

func removeNomadMethod(r *route.Request) (any, error) {
	m := methods.Get(r.State, r.PathValue("id"))
	switch {
	case m == nil:
		return nil, errNoNomadMethod
	case !m.isNomads():
		return nil, m.errTaken()
	}
	_, err := removalOfMethod(r).Run(r.Context(), r, m.Name)
	return nil, err
}

func listNomadMethods(r *route.Request) (any, error) {
	var stubs []nomadMethodStub
	for m := range methods.Scan(r.State, r.Query.Get("prefix")) {
		if m.servesNomad(r.State) {
			stubs = append(stubs, m.nomadStub())
		}
	}
	return route.FilteredPage(r, stubs, func(m nomadMethodStub) string { return m.Name })
}
