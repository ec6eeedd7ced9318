package identity

import (
	"cmp"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
)

// The import routes create objects under the IDs that they had in another cluster, since users' files and state hold those.

func (s *Service) importRoutes() []route.Route {
	return []route.Route{
		inPrimary(writingWithCAS("PUT /v1/muster/import/policy/{imported}", "Create a policy with a chosen ID", s.Importing(s.writePolicy))),
		inPrimary(writingWithCAS("PUT /v1/muster/import/role/{imported}", "Create a role with a chosen ID", s.Importing(writeRole))),
		writingWithCAS("PUT /v1/muster/import/token", "Create a token with chosen IDs, whose secret and `Rules` may be a legacy token's", unlessLocal(s.importToken)),
	}
}

func (s *Service) nomadImportRoutes() []route.Route {
	return []route.Route{
		writingWithCAS("PUT /v1/muster/import/role/{imported}", "Create a role with a chosen ID", s.Importing(writeNomadRole)),
		writingWithCAS("PUT /v1/muster/import/token", "Create a token of either type with chosen IDs, and any expiry", s.importNomadToken),
	}
}

// Importing wraps the handler of an import route, so that it runs only with an ID that no policy, role or binding rule has.
func (s *Service) Importing(create aclapi.Handler) aclapi.Handler {
	return func(r *route.Request) (any, error) {
		id := aclapi.ImportedID(r)
		if err := aclapi.CheckChosenID("ID", id); err != nil {
			return nil, err
		}
		if Policies.Get(r.State, id) != nil || Roles.Get(r.State, id) != nil || s.config.Logins.HasBindingRule(r.State, id) {
			return nil, wire.Conflict("The ID %s is already in use", id)
		}
		return create(r)
	}
}

func (s *Service) importToken(r *route.Request) (any, error) {
	t, ttl, err := decodeToken(r, r.Decode)
	switch {
	case err != nil:
		return nil, err
	case t.SecretID == "" || t.AuthMethod != "" || ttl != 0:
		return nil, wire.BadRequest("Invalid Token: an imported one has a SecretID, and neither an AuthMethod nor an ExpirationTTL")
	case t.Legacy.Rules != "":
		t.Legacy.Type = Client
	}
	rulesErr := checkRules(r, acl.Legacy, t.Legacy.Rules)
	if err := cmp.Or(aclapi.CheckChosenID("AccessorID", t.AccessorID), checkNewSecret(t.SecretID), rulesErr); err != nil {
		return nil, err
	}
	return s.TokenReply(createToken.Run(r, createTokenRequest{Token: t}))
}

func (s *Service) importNomadToken(r *route.Request) (any, error) {
	t, err := decodeNomadToken(r)
	if err == nil && t.Nomad.TTL != 0 && t.ExpirationTime.IsZero() {
		err = wire.BadRequest("Invalid token: an imported one expires by its ExpirationTime")
	}
	err = cmp.Or(err, aclapi.CheckChosenID("AccessorID", t.AccessorID), aclapi.CheckChosenID("SecretID", t.SecretID.Reveal()), checkExpirationTime(t.ExpirationTime))
	if err != nil {
		return nil, err
	}
	return s.NomadTokenReply(createToken.Run(r, createTokenRequest{Token: t}))
}
