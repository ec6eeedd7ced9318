package identity

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/auth/aclapi"
)

// inPrimary marks a route as writing what the primary datacenter owns.
func inPrimary(rt route.Route) route.Route {
	rt.Runs = route.InPrimary
	return rt
}

// unlessLocal sends a write to the primary, unless the token that it names or makes is a local one.
// With ?cas the handler's command does that, once it has compared this datacenter's copy.
func unlessLocal(handle aclapi.Handler) aclapi.Handler {
	return func(r *route.Request) (any, error) {
		if r.Query.Has("cas") {
			return handle(r)
		}
		var asked struct{ Local bool }
		if t := Tokens.Get(r.State, r.PathValue("id")); t != nil {
			asked.Local = !t.IsGlobal()
		} else if r.PathValue("id") == "" {
			_ = r.DecodeOptional(&asked) // the handler reports a bad body, here or in the primary
		}
		if err := r.CheckPrimary(); err != nil && !asked.Local {
			return nil, err
		}
		return handle(r)
	}
}

// unlessLocalSecret is unlessLocal for the legacy API, which names a token by its secret and makes only global ones.
func unlessLocalSecret(handle aclapi.Handler) aclapi.Handler {
	return func(r *route.Request) (any, error) {
		named := struct{ ID string }{r.PathValue("secret")}
		if named.ID == "" {
			_ = r.DecodeOptional(&named) // the handler reports a bad body
		}
		t := tokenWithSecret(r.State, acl.Secret(named.ID))
		if err := r.CheckPrimary(); err != nil && (t == nil || t.IsGlobal()) {
			return nil, err
		}
		return handle(r)
	}
}
