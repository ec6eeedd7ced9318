package identity

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/cas"
	"muster/internal/api/route"
	"muster/internal/auth/aclapi"
)

// Routes returns the ACL API and the route that fills the agent's token slots.
func (s *Service) Routes() []route.Route {
	routes := slices.Concat(s.systemRoutes(), s.objectRoutes(), legacyRoutes(), s.importRoutes())
	if !s.config.Enabled {
		aclapi.Disable(routes, aclapi.ErrDisabled)
	}
	return slices.Concat(append(routes, s.globalRightsRoute()), s.NodeRoutes())
}

var watchRights = route.Watching(rightsTopic)

func reading(pattern, doc string, handle aclapi.Handler) route.Route {
	return route.Route{Pattern: pattern, Doc: doc, Needs: aclapi.NeedsRead, Watch: watchRights, Handle: handle}
}

func writingWithCAS(pattern, doc string, handle aclapi.Handler) route.Route {
	return cas.Route(aclapi.Writing(pattern, doc, handle))
}

// readingSecrets is for a handler that shows secrets to a caller with acl:write.
func readingSecrets(pattern, doc string, handle aclapi.Handler) route.Route {
	rt := reading(pattern, doc, handle)
	rt.RevealsMore = []acl.Permission{acl.ACLWrite}
	return rt
}

func (s *Service) systemRoutes() []route.Route {
	return []route.Route{{
		Pattern: "PUT /v1/acl/bootstrap", Doc: "Create the first management token",
		Public: "no token exists yet; it works from the agent's machine or with a client certificate, once, and again only after a reset on the leader's disk", Runs: route.InPrimary, MaxBody: 4 << 10, Handle: s.bootstrap,
	}, {
		Pattern: "GET /v1/acl/token/self", Doc: "Read the request's own token",
		Public: "it shows only the token whose secret was sent", Watch: watchRights, Handle: readOwnToken,
	}, {
		Pattern: "POST /v1/internal/acl/authorize", Doc: "Ask which of some permissions the caller holds",
		Public: "it tells the caller only what its own requests would", Handle: authorize,
	}, {
		Pattern: "PUT /v1/agent/token/{slot}", Doc: "Fill one of this agent's token slots",
		Needs: []acl.Need{acl.AgentWrite.On(route.AgentName)}, Runs: route.OnAgent, Handle: s.Slots.update,
	}, {
		Pattern: "GET /v1/muster/agent/slots", Doc: "Show which token is in each of this agent's slots, by its accessor",
		Needs: []acl.Need{acl.AgentRead.On(route.AgentName)}, Runs: route.OnAgent, Handle: func(r *route.Request) (any, error) { return s.SlotStatuses(r.Context()), nil },
	}}
}

func (s *Service) objectRoutes() []route.Route {
	return []route.Route{
		reading("GET /v1/acl/policies", "List policies", listPolicies),
		inPrimary(writingWithCAS("PUT /v1/acl/policy", "Create a policy", s.writePolicy)),
		reading("GET /v1/acl/policy/{id}", "Read a policy", readPolicy),
		reading("GET /v1/acl/policy/name/{name...}", "Read a policy by name", readPolicy),
		inPrimary(writingWithCAS("PUT /v1/acl/policy/{id}", "Update a policy", s.writePolicy)),
		inPrimary(writingWithCAS("DELETE /v1/acl/policy/{id}", "Delete a policy", removePolicy)),

		reading("GET /v1/acl/roles", "List roles (`?policy`)", listRoles),
		inPrimary(writingWithCAS("PUT /v1/acl/role", "Create a role", writeRole)),
		reading("GET /v1/acl/role/{id}", "Read a role", readRole),
		reading("GET /v1/acl/role/name/{name...}", "Read a role by name", readRole),
		inPrimary(writingWithCAS("PUT /v1/acl/role/{id}", "Update a role", writeRole)),
		inPrimary(writingWithCAS("DELETE /v1/acl/role/{id}", "Delete a role", removeRole)),

		readingSecrets("GET /v1/acl/tokens", "List tokens (`?policy`, `?role`, `?servicename`; `?redact` hides secrets)", listTokens),
		writingWithCAS("PUT /v1/acl/token", "Create a token", unlessLocal(s.createToken)),
		readingSecrets("GET /v1/acl/token/{id}", "Read a token (`?expanded`, `?redact`)", s.readToken),
		writingWithCAS("PUT /v1/acl/token/{id}", "Update a token", unlessLocal(s.updateToken)),
		aclapi.Writing("PUT /v1/acl/token/{id}/clone", "Copy a token under new IDs", unlessLocal(s.cloneToken)),
		writingWithCAS("DELETE /v1/acl/token/{id}", "Delete a token", unlessLocal(removeToken)),

		{Pattern: "GET /v1/acl/templated-policies", Doc: "List the policy templates", Needs: aclapi.NeedsRead, Handle: listTemplates},
		{Pattern: "GET /v1/acl/templated-policy/name/{name...}", Doc: "Read a policy template", Needs: aclapi.NeedsRead, Handle: readTemplate},
		{Pattern: "POST /v1/acl/templated-policy/preview/{name...}", Doc: "Fill in a policy template", Needs: aclapi.NeedsRead, Handle: previewTemplate},
	}
}

func legacyRoutes() []route.Route {
	return []route.Route{
		aclapi.Writing("PUT /v1/acl/create", "Create a legacy token", unlessLocalSecret(writeLegacy(false))),
		aclapi.Writing("PUT /v1/acl/update", "Create or update a legacy token", unlessLocalSecret(writeLegacy(true))),
		aclapi.Writing("PUT /v1/acl/clone/{secret...}", "Copy a token, named by its secret", unlessLocalSecret(cloneLegacy)),
		aclapi.Writing("PUT /v1/acl/destroy/{secret...}", "Delete a token, named by its secret", unlessLocalSecret(destroyLegacy)),
		{Pattern: "GET /v1/acl/list", Doc: "List legacy and management tokens", Needs: aclapi.NeedsWrite, Watch: watchRights, Handle: listLegacy},
		{
			Pattern: "GET /v1/acl/info/{secret...}", Doc: "Read a legacy token",
			Public: "it shows only the token whose secret is in the path", Watch: watchRights, Handle: readLegacy,
		},
		{Pattern: "POST /v1/acl/rules/translate", Doc: "Rewrite legacy rules in the current syntax", Needs: aclapi.NeedsRead, Handle: translateBody},
		reading("GET /v1/acl/rules/translate/{id}", "Rewrite a legacy token's rules in the current syntax", translateToken),
	}
}
