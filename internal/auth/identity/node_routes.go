package identity

import (
	"errors"
	"time"

	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/ops/replica"
)

const (
	rightsPath       = "/v1/muster/node/rights"
	rightsIndexPath  = "/v1/muster/node/rights-index"
	globalRightsPath = "/v1/muster/server/rights"
)

// A lookupResult is the leader's answer about a secret: its token's rights, or why it does not work.
type lookupResult struct {
	Rights  Rights
	Unknown *guard.UnknownTokenError `json:",omitempty"`
}

// NodeRoutes returns the routes by which other agents resolve tokens. They work on either API.
func (s *Service) NodeRoutes() []route.Route {
	return []route.Route{{
		Pattern: "GET " + rightsPath, Doc: "Read the rules of the request's token", For: route.Nodes, Handle: s.readRights,
	}, {
		Pattern: "GET " + rightsIndexPath, Doc: "Wait for a change to any token, role or policy", For: route.Nodes,
		Watch: watchRights, Handle: func(*route.Request) (any, error) { return nil, nil },
	}}
}

func (s *Service) readRights(r *route.Request) (any, error) {
	if !s.config.Enabled {
		return nil, aclapi.ErrDisabled
	}
	resolver := s.Resolver
	if r.API() == wire.Nomad || r.Query.Get("api") == string(Nomad) {
		resolver = s.Nomad
	}
	rights, err := resolver.find(r.State, r.Secret(), time.Now())
	found := lookupResult{Rights: rights}
	if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
		found, err = resolver.askPrimary(r.Context(), r.State, r.Secret(), unknown)
	}
	if err != nil {
		return nil, err
	}
	return s.compiler.readableAt(r.SenderLevel(), found)
}

func (s *Service) globalRightsRoute() route.Route {
	return route.Route{
		Pattern: "GET " + globalRightsPath, Doc: "Read the rules that the request's global token has in the datacenter `?in`", For: route.NodesAndWAN,
		Handle: func(r *route.Request) (any, error) { return s.compiler.readableAt(r.SenderLevel(), s.findGlobal(r)) },
	}
}

func (s *Service) findGlobal(r *route.Request) lookupResult {
	// Anyone can bootstrap a primary that has started anew, so its tokens count only once the secondary has adopted it.
	if copied := r.Query.Get("lineage"); copied != "" && copied != replica.Lineage(r.State) {
		return lookupResult{Unknown: &guard.UnknownTokenError{Reason: "no token here has that secret, and the primary datacenter has lost the data that they were copied from"}}
	}
	t, err := LiveToken(r.State, r.Secret(), time.Now())
	if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
		return lookupResult{Unknown: unknown}
	}
	if !t.IsGlobal() {
		return lookupResult{Unknown: &guard.UnknownTokenError{Accessor: t.AccessorID, Reason: "the token is local to the primary datacenter"}}
	}
	shared := *t.shared()
	shared.RoleIDs = t.roleIDsOf(r.State, Consul) // the Nomad API's roles are not replicated
	return lookupResult{Rights: s.config.tokenRights(r.State, &shared, r.Query.Get("in"))}
}
