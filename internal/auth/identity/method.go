package identity

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/store"
)

// A MethodType says what kind of issuer a Method trusts.
type MethodType string

// A Method is an auth method: an issuer whose tokens can be traded for ours.
type Method struct {
	Name                     string
	Type                     MethodType
	DisplayName, Description string        `json:",omitempty"`
	MaxTokenTTL              wire.Duration `json:",omitzero"`
	TokenLocality            string        `json:",omitempty"`
	Config                   jwtauth.Config
	Kubernetes               *kubeauth.Config `json:"-" cbor:"Kubernetes,omitempty" bexpr:"-"` // stands for Config in a method of that type
	store.Stamp
}

var (
	methods        = store.NewTable("acl-auth-methods", func(m *Method) string { return m.Name })
	tokensByMethod = store.NewIndex(tokens, func(t *Token) []string {
		if t.AuthMethod == "" {
			return nil
		}
		return []string{t.AuthMethod}
	})
)

var putMethod = store.NewCommand("acl-auth-method-put", func(tx *store.Tx, w write[Method]) (*Method, error) {
	stored := methods.Get(tx.Snapshot, w.Row.Name)
	switch {
	case stored == nil && w.Update:
		return nil, absent("auth method")
	case stored != nil && !w.Update:
		return nil, wire.BadRequest("Invalid Auth Method: one with Name %q already exists", w.Row.Name)
	case stored != nil && stored.Type != w.Row.Type:
		return nil, wire.BadRequest("Invalid Auth Method: its Type cannot be changed")
	}
	w.Row.Stamp = cmp.Or(stored, new(Method)).Next(tx)
	methods.Put(tx, &w.Row)
	return &w.Row, nil
})

// A method takes its binding rules and its tokens with it. In a secondary
// datacenter, global tokens come from the primary's method of that name, and stay.
var (
	deleteMethod          = store.NewCommand("acl-auth-method-delete", func(tx *store.Tx, name string) (bool, error) { return dropMethod(tx, name, false) })
	deleteSecondaryMethod = store.NewCommand("acl-auth-method-delete-secondary", func(tx *store.Tx, name string) (bool, error) { return dropMethod(tx, name, true) })
)

func dropMethod(tx *store.Tx, name string, secondary bool) (bool, error) {
	if methods.Delete(tx, name) == nil {
		return false, wire.NotFound("Cannot find auth method to delete")
	}
	for _, rule := range slices.Collect(bindingsByMethod.Find(tx.Snapshot, name)) {
		bindings.Delete(tx, rule.ID)
	}
	for _, t := range slices.Collect(tokensByMethod.Find(tx.Snapshot, name)) {
		if !secondary || !t.global() {
			tokens.Delete(tx, t.AccessorID)
		}
	}
	return true, nil
}

func removeMethod(r *route.Request) (any, error) {
	if r.CheckPrimary() != nil {
		return deleting(deleteSecondaryMethod)(r)
	}
	return deleting(deleteMethod)(r)
}

func writeMethod(r *route.Request) (any, error) {
	var body struct {
		Method
		Config          json.RawMessage
		NamespaceRules  []struct{}
		TokenNameFormat string
		tenancy
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	m, named := body.Method, r.PathValue("id")
	m.Name = cmp.Or(m.Name, named)
	if err := cmp.Or(body.check(), plainNames.check("auth method name", m.Name),
		checkLength("DisplayName", m.DisplayName, maxName), checkLength("Description", m.Description, maxDescription)); err != nil {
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
	case ttl < 0 || ttl > maxLifetime:
		return nil, wire.BadRequest("Invalid Auth Method: MaxTokenTTL must be between zero and 100 years")
	case err != nil:
		return nil, wire.BadRequest("Invalid Auth Method: Config: %v", err)
	}
	stored, err := putMethod.Run(r.Context(), r, write[Method]{m, named != ""})
	if err != nil {
		return nil, err
	}
	return stored.reply(true), nil
}

// reply shows the reviewing token of a Kubernetes method only if told to.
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
	return nil, absent("auth method")
}

func listMethods(r *route.Request) (any, error) {
	listed, err := route.Filter(r, slices.Collect(methods.Scan(r.State, "")))
	replies := []any{}
	for _, m := range listed {
		replies = append(replies, m.reply(false))
	}
	return replies, err
}
