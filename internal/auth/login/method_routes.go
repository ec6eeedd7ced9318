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
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
)

func removeMethod(r *route.Request) (any, error) {
	if r.CheckPrimary() != nil {
		return aclapi.Deleting(deleteSecondaryMethod)(r)
	}
	return aclapi.Deleting(deleteMethod)(r)
}

func writeMethod(r *route.Request) (any, error) {
	var body struct {
		Method
		Config          json.RawMessage
		NamespaceRules  []struct{}
		TokenNameFormat string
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
	var err error
	if m.Type == "kubernetes" {
		m.Kubernetes, err = kubeauth.ParseConfig(body.Config)
	} else {
		m.Config, err = jwtauth.ParseConfig(body.Config)
	}
	switch ttl := time.Duration(m.MaxTokenTTL); {
	case named != "" && named != m.Name:
		return nil, wire.BadRequest("Auth method Name in URL and payload do not match")
	case m.Type != "jwt" && m.Type != "kubernetes":
		return nil, wire.BadRequest("Invalid Auth Method: Muster lacks the Type %.32q; jwt and kubernetes work", m.Type)
	case len(body.NamespaceRules) > 0 || body.TokenNameFormat != "":
		return nil, wire.BadRequest("Invalid Auth Method: Muster lacks NamespaceRules and TokenNameFormat")
	case !slices.Contains([]string{"", "local", "global"}, m.TokenLocality):
		return nil, wire.BadRequest("Invalid Auth Method: TokenLocality must be local or global")
	case m.TokenLocality == "global" && r.CheckPrimary() != nil:
		return nil, wire.BadRequest("Invalid Auth Method: TokenLocality can be global only in the primary datacenter")
	case ttl < 0 || ttl > aclapi.MaxLifetime:
		return nil, wire.BadRequest("Invalid Auth Method: MaxTokenTTL must be between zero and 100 years")
	case err != nil:
		return nil, wire.BadRequest("Invalid Auth Method: Config: %v", err)
	}
	stored, err := putMethod.Run(r.Context(), r, aclapi.Write[Method]{Row: m, Update: named != ""})
	if err != nil {
		return nil, err
	}
	return stored.reply(true), nil
}

// reply returns the auth method as clients see it. The ServiceAccountJWT of a Kubernetes method is hidden unless reveal is set.
func (m *Method) reply(reveal bool) any {
	if m.Kubernetes == nil {
		return m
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
	if m := methods.Get(r.State, r.PathValue("id")); m != nil {
		return m.reply(r.Allows(acl.ACLWrite.Need())), nil
	}
	return nil, aclapi.NotFound("auth method")
}

func listMethods(r *route.Request) (any, error) {
	listed, err := route.Filter(r, slices.Collect(methods.Scan(r.State, "")))
	replies := []any{}
	for _, m := range listed {
		replies = append(replies, m.reply(false))
	}
	return replies, err
}
