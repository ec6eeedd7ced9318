package login

import (
	"muster/internal/api/route"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// NomadRoutes returns the Nomad API's routes for auth methods, binding rules and logins.
func (s *Service) NomadRoutes() []route.Route {
	watch := route.Watching(store.Exactly(loginTopic))
	reading := func(pattern, doc string, handle aclapi.Handler) route.Route {
		return route.Route{Pattern: pattern, Doc: doc, Needs: aclapi.NeedsWrite, Watch: watch, Handle: handle}
	}
	routes := []route.Route{
		{
			Pattern: "GET /v1/acl/auth-methods", Doc: "List the names and types of auth methods",
			Public: "a user who has no token yet chooses among them", Watch: watch, Handle: listNomadMethods,
		},
		aclapi.Writing("PUT /v1/acl/auth-method", "Create or update an auth method", s.writeNomadMethod),
		reading("GET /v1/acl/auth-method/{id}", "Read an auth method", readNomadMethod),
		aclapi.Writing("PUT /v1/acl/auth-method/{id}", "Create or update an auth method", s.writeNomadMethod),
		aclapi.Writing("DELETE /v1/acl/auth-method/{id}", "Delete an auth method, with its binding rules and tokens", removeNomadMethod),

		reading("GET /v1/acl/binding-rules", "List binding rules", listNomadRules),
		aclapi.Writing("PUT /v1/acl/binding-rule", "Create a binding rule", writeNomadRule),
		reading("GET /v1/acl/binding-rule/{id}", "Read a binding rule", readNomadRule),
		aclapi.Writing("PUT /v1/acl/binding-rule/{id}", "Update a binding rule", writeNomadRule),
		aclapi.Writing("DELETE /v1/acl/binding-rule/{id}", "Delete a binding rule", removeNomadRule),
		aclapi.Writing("PUT /v1/muster/import/binding-rule/{imported}", "Create a binding rule with a chosen ID", s.config.Identity.Importing(writeNomadRule)),

		{Pattern: "PUT /v1/acl/login", Doc: "Trade an issuer's JWT for a token", Public: "the auth method checks the JWT", MaxBody: maxLoginBody, Handle: s.nomadLogin},
		{Pattern: "PUT /v1/acl/oidc/auth-url", Doc: authURLDoc, Public: authURLReason, MaxBody: maxLoginBody, Handle: s.nomadAuthURL},
		{Pattern: "PUT /v1/acl/oidc/complete-auth", Doc: callbackDoc, Public: callbackReason, MaxBody: maxLoginBody, Handle: s.nomadCompleteAuth},
		{Pattern: "PUT /v1/muster/logout", Doc: logoutDoc, Public: logoutReason, Handle: logout},
		signOnRoute,
	}
	if !s.config.Enabled {
		aclapi.Disable(routes, aclapi.ErrNomadDisabled)
	}
	return routes
}

// Observed are the tables whose changes the event stream may report.
var Observed = []store.Observable{methods, bindingRules}
