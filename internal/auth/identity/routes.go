package identity

import (
	"net/http"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// maxRulesBody leaves room for the longest policy after JSON has escaped it.
const maxRulesBody = 2*acl.MaxPolicySize + 1<<16

type handler = func(*route.Request) (any, error)

// Routes returns the ACL API and the route that fills the agent's token slots.
func (s *Service) Routes() []route.Route {
	routes := slices.Concat(s.systemRoutes(), s.objectRoutes(), s.loginRoutes(), legacyRoutes(), s.importRoutes())
	if !s.config.Enabled {
		for i := range routes {
			routes[i].Runs = route.OnAgent
			routes[i].Watch = nil
			routes[i].Handle = func(*route.Request) (any, error) { return nil, errDisabled }
		}
	}
	return slices.Concat(append(routes, s.globalRightsRoute()), nameRoutes(), s.NodeRoutes())
}

var (
	errDisabled = wire.Errorf(http.StatusUnauthorized, "ACL support disabled")
	aclRead     = []acl.Need{acl.ACLRead.Need()}
	aclWrite    = []acl.Need{acl.ACLWrite.Need()}
	watchRights = route.Watching(rightsTopic)
)

func reading(pattern, doc string, handle handler) route.Route {
	return route.Route{Pattern: pattern, Doc: doc, Needs: aclRead, Watch: watchRights, Handle: handle}
}

// readingSecrets is for a handler that shows secrets to a caller with acl:write.
func readingSecrets(pattern, doc string, handle handler) route.Route {
	rt := reading(pattern, doc, handle)
	rt.RevealsMore = []acl.Permission{acl.ACLWrite}
	return rt
}

func writing(pattern, doc string, handle handler) route.Route {
	return route.Route{Pattern: pattern, Doc: doc, Needs: aclWrite, MaxBody: maxRulesBody, Handle: handle}
}

func deleting(command store.Command[string, bool]) handler {
	return func(r *route.Request) (any, error) { return command.Run(r.Context(), r, r.PathValue("id")) }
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
		Needs: []acl.Need{acl.AgentRead.On(route.AgentName)}, Runs: route.OnAgent, Handle: func(r *route.Request) (any, error) { return s.Occupants(r.Context()), nil },
	}}
}

func (s *Service) objectRoutes() []route.Route {
	return []route.Route{
		reading("GET /v1/acl/policies", "List policies", listPolicies),
		global(writing("PUT /v1/acl/policy", "Create a policy", s.writePolicy)),
		reading("GET /v1/acl/policy/{id}", "Read a policy", readPolicy),
		reading("GET /v1/acl/policy/name/{name...}", "Read a policy by name", readPolicy),
		global(writing("PUT /v1/acl/policy/{id}", "Update a policy", s.writePolicy)),
		global(writing("DELETE /v1/acl/policy/{id}", "Delete a policy", deleting(deletePolicy))),

		reading("GET /v1/acl/roles", "List roles (`?policy`)", listRoles),
		global(writing("PUT /v1/acl/role", "Create a role", writeRole)),
		reading("GET /v1/acl/role/{id}", "Read a role", readRole),
		reading("GET /v1/acl/role/name/{name...}", "Read a role by name", readRole),
		global(writing("PUT /v1/acl/role/{id}", "Update a role", writeRole)),
		global(writing("DELETE /v1/acl/role/{id}", "Delete a role", deleting(deleteRole))),

		readingSecrets("GET /v1/acl/tokens", "List tokens (`?policy`, `?role`, `?servicename`; `?redact` hides secrets)", listTokens),
		writing("PUT /v1/acl/token", "Create a token", unlessLocal(s.createToken)),
		readingSecrets("GET /v1/acl/token/{id}", "Read a token (`?expanded`, `?redact`)", s.readToken),
		writing("PUT /v1/acl/token/{id}", "Update a token", unlessLocal(s.updateToken)),
		writing("PUT /v1/acl/token/{id}/clone", "Copy a token under new IDs", unlessLocal(s.cloneToken)),
		writing("DELETE /v1/acl/token/{id}", "Delete a token", unlessLocal(removeToken)),

		{Pattern: "GET /v1/acl/templated-policies", Doc: "List the policy templates", Needs: aclRead, Handle: listTemplates},
		{Pattern: "GET /v1/acl/templated-policy/name/{name...}", Doc: "Read a policy template", Needs: aclRead, Handle: readTemplate},
		{Pattern: "POST /v1/acl/templated-policy/preview/{name...}", Doc: "Fill in a policy template", Needs: aclRead, Handle: previewTemplate},
	}
}

func legacyRoutes() []route.Route {
	return []route.Route{
		writing("PUT /v1/acl/create", "Create a legacy token", unlessLocalSecret(writeLegacy(false))),
		writing("PUT /v1/acl/update", "Create or update a legacy token", unlessLocalSecret(writeLegacy(true))),
		writing("PUT /v1/acl/clone/{secret...}", "Copy a token, named by its secret", unlessLocalSecret(cloneLegacy)),
		writing("PUT /v1/acl/destroy/{secret...}", "Delete a token, named by its secret", unlessLocalSecret(destroyLegacy)),
		{Pattern: "GET /v1/acl/list", Doc: "List legacy and management tokens", Needs: aclWrite, Watch: watchRights, Handle: listLegacy},
		{
			Pattern: "GET /v1/acl/info/{secret...}", Doc: "Read a legacy token",
			Public: "it shows only the token whose secret is in the path", Watch: watchRights, Handle: readLegacy,
		},
		{Pattern: "POST /v1/acl/rules/translate", Doc: "Rewrite legacy rules in the current syntax", Needs: aclRead, Handle: translateBody},
		reading("GET /v1/acl/rules/translate/{id}", "Rewrite a legacy token's rules in the current syntax", translateToken),
	}
}
