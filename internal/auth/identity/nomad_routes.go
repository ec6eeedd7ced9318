package identity

import (
	"slices"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

const ownTokenPattern = "GET /v1/acl/token/self"

// NomadRoutes returns Nomad's ACL API.
func (s *Service) NomadRoutes() []route.Route {
	// These routes show everything to a management token, and to any other token what it holds.
	held := func(pattern, doc string, handle aclapi.Handler) route.Route {
		return route.Route{Pattern: pattern, Doc: doc, RevealsMore: []acl.Permission{acl.ACLWrite}, Watch: watchRights, Handle: handle}
	}
	routes := []route.Route{
		{
			Pattern: "PUT /v1/acl/bootstrap", Doc: "Create the first management token",
			Public: "no token exists yet; it works from the agent's machine or with a client certificate, once, and again only after a reset on the leader's disk", MaxBody: 4 << 10, Handle: s.bootstrapNomad,
		},
		held("GET /v1/acl/policies", "List the policies, or those that the token holds", s.listNomadPolicies),
		held("GET /v1/acl/policy/self", "List the policies that apply to the request's token", s.listNomadPolicies),
		held("GET /v1/acl/policy/{name}", "Read a policy; a token may read those that it holds", s.readNomadPolicy),
		writingWithCAS("PUT /v1/acl/policy/{name}", "Create or replace a policy", s.writeNomadPolicy),
		writingWithCAS("DELETE /v1/acl/policy/{name}", "Delete a policy", removeNomadPolicy),

		held("GET /v1/acl/roles", "List the roles, or those that the token holds", listNomadRoles),
		held("GET /v1/acl/role/{id}", "Read a role; a token may read those that it holds", readNomadRole),
		held("GET /v1/acl/role/name/{name}", "Read a role by name", readNomadRole),
		writingWithCAS("PUT /v1/acl/role", "Create a role", writeNomadRole),
		writingWithCAS("PUT /v1/acl/role/{id}", "Update a role", writeNomadRole),
		writingWithCAS("DELETE /v1/acl/role/{id}", "Delete a role", removeNomadRole),

		{Pattern: "GET /v1/acl/tokens", Doc: "List tokens (`?global`)", Needs: aclapi.NeedsWrite, Watch: watchRights, Handle: listNomadTokens},
		{
			Pattern: ownTokenPattern, Doc: "Read the request's own token",
			Public: "it shows only the token whose secret was sent", Watch: watchRights, Handle: readOwnNomadToken,
		},
		held("GET /v1/acl/token/{id}", "Read a token (`?redact` hides its secret); a token may read itself", readNomadToken),
		writingWithCAS("PUT /v1/acl/token", "Create a token", s.writeNomadToken),
		writingWithCAS("PUT /v1/acl/token/{id}", "Update a token, or create a client token with chosen IDs", s.writeNomadToken),
		writingWithCAS("DELETE /v1/acl/token/{id}", "Delete a token", removeNomadToken),
		{
			Pattern: "PUT /v1/acl/token/onetime", Doc: "Make a secret that can be exchanged once for the request's token",
			Public: "it needs a token, and gives away only that one", Handle: issueOneTime,
		},
		{
			Pattern: "PUT /v1/acl/token/onetime/exchange", Doc: "Exchange a one-time secret for its token",
			Public: "the secret in the body is the credential", MaxBody: 4 << 10, Handle: s.exchangeOneTime,
		},
	}
	routes = append(routes, s.nomadImportRoutes()...)
	if !s.config.Enabled {
		aclapi.Disable(routes, aclapi.ErrNomadDisabled)
		self := slices.IndexFunc(routes, func(rt route.Route) bool { return rt.Pattern == ownTokenPattern })
		routes[self].Handle = readDisabledToken
	}
	routes = append(routes, s.validityRoute())
	return append(routes, s.NodeRoutes()...)
}

// readDisabledToken gives the answer by which Nomad's clients learn that ACLs are off.
func readDisabledToken(r *route.Request) (any, error) {
	r.SetQueryHeaders(0)
	return nomadToken{nomadTokenStub: nomadTokenStub{AccessorID: "acls-disabled", Name: "ACLs disabled token", Type: Client}}, nil
}

// listsAll reports whether the caller of a list manages ACLs, and sets the reply's
// index. Any other caller is told that the list is filtered, and gets an index that reveals no change to other objects.
func listsAll(r *route.Request, topic string) bool {
	_ = r.Require()
	if r.Uses(acl.ACLWrite.Need()) {
		r.SetIndex(r.State.IndexOf(store.Exactly(topic)))
		return true
	}
	r.SetIndex(r.Caller.Index)
	r.FilterRequestedName(acl.ACLWrite.Need())
	if !r.Caller.Anonymous {
		r.ReplyHeader().Set(wire.MissingHeader, string(acl.ACLWrite))
	}
	return false
}

// requireHeld lets through a caller that holds the object that it asks for, or manages ACLs.
func requireHeld(r *route.Request, holds bool, topic string) error {
	if holds {
		r.SetIndex(r.Caller.Index)
		return r.Require()
	}
	r.SetIndex(r.State.IndexOf(store.Exactly(topic)))
	return r.Require(acl.ACLWrite.Need())
}

func hasIDPrefix(r *route.Request, id string) bool {
	return strings.HasPrefix(id, strings.ToLower(r.Query.Get("prefix")))
}

// ownToken returns the row of the request's token, or nil if it is a workload's or there is none.
func ownToken(r *route.Request) *Token {
	if secret := r.Secret(); secret != "" && secret != anonymousSecret {
		t, _ := LiveToken(r.State, secret, time.Now())
		return t
	}
	return nil
}
