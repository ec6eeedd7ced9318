package login

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/store"
)

func removalOfMethod(r *route.Request) store.Command[string, bool] {
	if r.CheckPrimary() != nil {
		return deleteSecondaryMethod
	}
	return deleteMethod
}

func removeMethod(r *route.Request) (any, error) {
	if m := methods.Get(r.State, r.PathValue("id")); m != nil && m.isNomads() {
		return nil, m.errTaken()
	}
	return aclapi.Deleting(removalOfMethod(r))(r)
}

func writeMethod(r *route.Request) (any, error) {
	var body struct {
		Method
		Config         json.RawMessage
		NamespaceRules []struct{}
		aclapi.Tenancy
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	m := body.Method
	named := r.PathValue("id")
	m.Name = cmp.Or(m.Name, named)
	if err := cmp.Or(body.Check(), aclapi.PlainNames.Check("auth method name", m.Name),
		aclapi.CheckLength("DisplayName", m.DisplayName, aclapi.MaxName), aclapi.CheckLength("Description", m.Description, aclapi.MaxDescription)); err != nil {
		return nil, err
	}
	err := m.ParseConfig(body.Config)
	if err == nil {
		err = m.keepClientSecret(methods.Get(r.State, m.Name))
	}
	switch ttl := time.Duration(m.MaxTokenTTL); {
	case named != "" && named != m.Name:
		return nil, wire.BadRequest("Auth method Name in URL and payload do not match")
	case m.Type != "jwt" && m.Type != typeOIDC && m.Type != "kubernetes":
		return nil, wire.BadRequest("Invalid Auth Method: Muster lacks the Type %.32q; jwt, oidc and kubernetes work", m.Type)
	case len(body.NamespaceRules) > 0:
		return nil, wire.BadRequest("Invalid Auth Method: Muster lacks NamespaceRules")
	case !slices.Contains([]string{"", "local", "global"}, m.TokenLocality):
		return nil, wire.BadRequest("Invalid Auth Method: TokenLocality must be local or global")
	case m.TokenLocality == "global" && r.CheckPrimary() != nil:
		return nil, wire.BadRequest("Invalid Auth Method: TokenLocality can be global only in the primary datacenter")
	case ttl < 0 || ttl > aclapi.MaxLifetime:
		return nil, wire.BadRequest("Invalid Auth Method: MaxTokenTTL must be between zero and 100 years")
	case ttl == 0 && m.Type == typeOIDC:
		return nil, wire.BadRequest("Invalid Auth Method: one of Type oidc needs a MaxTokenTTL")
	case err != nil:
		return nil, wire.BadRequest("Invalid Auth Method: Config: %v", err)
	}
	if err := m.checkNameFormat(); err != nil {
		return nil, wire.BadRequest("Invalid Auth Method: %v", err)
	}
	stored, err := putMethod.Run(r.Context(), r, aclapi.Write[Method]{Row: m, Update: named != ""})
	if err != nil {
		return nil, err
	}
	for _, warning := range m.warnings() {
		r.Warn(warning)
	}
	return stored.reply(true), nil
}

// reply returns the auth method as the Consul API shows it, which is without its client secret.
// The ServiceAccountJWT of a Kubernetes method is hidden unless reveal is set.
func (m *Method) reply(reveal bool) any {
	if m.Kubernetes == nil {
		return struct {
			*Method
			Config ConsulConfig
		}{m, m.ConsulConfig()}
	}
	type config struct {
		*kubeauth.Config
		ServiceAccountJWT string `json:",omitempty"`
	}
	shown := config{m.Kubernetes, m.Kubernetes.ServiceAccountJWT.Reveal()}
	if !reveal && shown.ServiceAccountJWT != "" {
		shown.ServiceAccountJWT = acl.Hidden
	}
	return struct {
		*Method
		Config config
	}{m, shown}
}

func readMethod(r *route.Request) (any, error) {
	if m := methods.Get(r.State, r.PathValue("id")); m != nil && !m.isNomads() {
		return m.reply(r.Allows(acl.ACLWrite.Need())), nil
	}
	return nil, aclapi.NotFound("auth method")
}

func listMethods(r *route.Request) (any, error) {
	listed, err := route.Filter(r, slices.DeleteFunc(slices.Collect(methods.Scan(r.State, "")), (*Method).isNomads))
	replies := []any{}
	for _, m := range listed {
		replies = append(replies, m.reply(false))
	}
	return replies, err
}

// A SignOnMethod is what anyone may know of an auth method that people log in to.
type SignOnMethod struct {
	Name        string
	Type        MethodType
	DisplayName string `json:",omitempty"`
	Default     bool   `json:",omitempty"`
}

// listSignOnMethods lists the methods of type oidc, and the default method whatever its type.
func listSignOnMethods(r *route.Request) (any, error) {
	listed := []SignOnMethod{}
	for m := range methods.Scan(r.State, "") {
		if m.Type == typeOIDC || m.Nomad.Default {
			listed = append(listed, SignOnMethod{m.Name, m.Type, m.DisplayName, m.Nomad.Default})
		}
	}
	return listed, nil
}
