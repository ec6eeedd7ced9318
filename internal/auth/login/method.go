package login

import (
	"cmp"
	"slices"

	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/auth/login/oidcauth"
	"muster/internal/store"
)

// A MethodType says what kind of issuer a Method trusts.
type MethodType string

const typeOIDC MethodType = "oidc"

// A Method is an auth method: an issuer whose tokens can be traded for ours.
// The two APIs share one set of names. Only the API that made a method changes it, and both use it.
type Method struct {
	Name                     string
	Type                     MethodType
	DisplayName, Description string        `json:",omitempty"`
	MaxTokenTTL              wire.Duration `json:",omitzero"`
	TokenLocality            string        `json:",omitempty"`
	Config                   jwtauth.Config
	Kubernetes               *kubeauth.Config `json:"-" cbor:"Kubernetes,omitempty" bexpr:"-"` // stands for Config in a method of that type
	store.Stamp

	API             identity.API     `json:"-" cbor:"API,omitempty" level:"2" bexpr:"-"` // empty for the Consul API
	TokenNameFormat string           `json:",omitempty" cbor:",omitempty" level:"2"`
	OIDC            *oidcauth.Config `json:"-" cbor:"OIDC,omitempty" level:"2" bexpr:"-"`    // set in a method of that type
	Verbose         bool             `json:"-" cbor:"Verbose,omitempty" level:"2" bexpr:"-"` // each login's claims go to the debug log
	Nomad           nomadFields      `json:"-" cbor:"Nomad,omitzero" level:"2" bexpr:"-"`
}

var methods = store.NewTable("acl-auth-methods", func(m *Method) string { return m.Name })

var putMethod = store.NewCommand("acl-auth-method-put", func(tx *store.Tx, w aclapi.Write[Method]) (*Method, error) {
	stored := methods.Get(tx.Snapshot, w.Row.Name)
	switch {
	case stored != nil && stored.isNomads():
		return nil, stored.errTaken()
	case stored == nil && w.Update:
		return nil, aclapi.NotFound("auth method")
	case stored != nil && !w.Update:
		return nil, wire.BadRequest("Invalid Auth Method: one with Name %q already exists", w.Row.Name)
	case stored != nil && stored.Type != w.Row.Type:
		return nil, wire.BadRequest("Invalid Auth Method: its Type cannot be changed")
	}
	w.Row.Stamp = cmp.Or(stored, new(Method)).Next(tx)
	methods.Put(tx, &w.Row)
	return &w.Row, nil
})

// Deleting an auth method deletes its binding rules and its tokens. In a secondary
// datacenter, global tokens come from the primary's method of that name, and stay.
var (
	deleteMethod          = store.NewCommand("acl-auth-method-delete", func(tx *store.Tx, name string) (bool, error) { return dropMethod(tx, name, false) })
	deleteSecondaryMethod = store.NewCommand("acl-auth-method-delete-secondary", func(tx *store.Tx, name string) (bool, error) { return dropMethod(tx, name, true) })
)

func dropMethod(tx *store.Tx, name string, secondary bool) (bool, error) {
	if methods.Delete(tx, name) == nil {
		return false, wire.NotFound("Cannot find auth method to delete")
	}
	for _, rule := range slices.Collect(rulesByMethod.Find(tx.Snapshot, name)) {
		bindingRules.Delete(tx, rule.ID)
	}
	for _, t := range slices.Collect(identity.TokensByMethod.Find(tx.Snapshot, name)) {
		if !secondary || !t.IsGlobal() {
			identity.Tokens.Delete(tx, t.AccessorID)
		}
	}
	return true, nil
}
