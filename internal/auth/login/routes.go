package login

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

const maxLoginBody = 64 << 10

// Both APIs have these routes, under paths of their own.
const (
	authURLDoc     = "Begin an OIDC login, and get the address for the browser"
	authURLReason  = "it stores nothing, and the provider decides who logs in"
	callbackDoc    = "Trade an OIDC provider's code for a token"
	callbackReason = "the provider checks the code"
	logoutDoc      = "Delete the request's token, if a login made it"
	logoutReason   = "it deletes only the token whose secret was sent"
)

var signOnRoute = route.Route{
	Pattern: "GET /v1/muster/sign-on", Doc: "List the names of the OIDC auth methods and of the default method",
	Public: "a user who has no token yet chooses among them", Handle: listSignOnMethods,
}

func (s *Service) routes() []route.Route {
	reading := func(pattern, doc string, handle aclapi.Handler) route.Route {
		return route.Route{Pattern: pattern, Doc: doc, Needs: aclapi.NeedsRead, Watch: route.Watching(store.Exactly(loginTopic)), Handle: handle}
	}
	oneMethod := reading("GET /v1/acl/auth-method/{id}", "Read an auth method", readMethod)
	oneMethod.RevealsMore = []acl.Permission{acl.ACLWrite}
	routes := []route.Route{
		reading("GET /v1/acl/auth-methods", "List auth methods", listMethods),
		aclapi.Writing("PUT /v1/acl/auth-method", "Create an auth method", writeMethod),
		oneMethod,
		aclapi.Writing("PUT /v1/acl/auth-method/{id}", "Update an auth method", writeMethod),
		aclapi.Writing("DELETE /v1/acl/auth-method/{id}", "Delete an auth method, with its binding rules and tokens", removeMethod),

		reading("GET /v1/acl/binding-rules", "List binding rules (`?authmethod`)", listBindingRules),
		aclapi.Writing("PUT /v1/acl/binding-rule", "Create a binding rule", s.writeBindingRule),
		reading("GET /v1/acl/binding-rule/{id}", "Read a binding rule", readBindingRule),
		aclapi.Writing("PUT /v1/acl/binding-rule/{id}", "Update a binding rule", s.writeBindingRule),
		aclapi.Writing("DELETE /v1/acl/binding-rule/{id}", "Delete a binding rule", removeBindingRule),
		aclapi.Writing("PUT /v1/muster/import/binding-rule/{imported}", "Create a binding rule with a chosen ID", s.config.Identity.Importing(s.writeBindingRule)),

		{Pattern: "POST /v1/acl/login", Doc: "Trade an issuer's JWT for a token", Public: "the auth method checks the JWT", MaxBody: maxLoginBody, Handle: s.login},
		{Pattern: "POST /v1/acl/logout", Doc: logoutDoc, Public: logoutReason, Handle: logout},
		{Pattern: "POST /v1/acl/oidc/auth-url", Doc: authURLDoc, Public: authURLReason, MaxBody: maxLoginBody, Handle: s.authURL},
		{Pattern: "POST /v1/acl/oidc/callback", Doc: callbackDoc, Public: callbackReason, MaxBody: maxLoginBody, Handle: s.callback},
		signOnRoute,
	}
	if !s.config.Enabled {
		aclapi.Disable(routes, aclapi.ErrDisabled)
	}
	return routes
}
