package identity

import (
	"cmp"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// The import routes create objects under the IDs that they had in another cluster, since users' files and state hold those.

func (s *Service) importRoutes() []route.Route {
	return []route.Route{
		global(writing("PUT /v1/muster/import/policy/{imported}", "Create a policy with a chosen ID", importing(s.writePolicy))),
		global(writing("PUT /v1/muster/import/role/{imported}", "Create a role with a chosen ID", importing(writeRole))),
		writing("PUT /v1/muster/import/binding-rule/{imported}", "Create a binding rule with a chosen ID", importing(s.writeBinding)),
		writing("PUT /v1/muster/import/token", "Create a token with chosen IDs, whose secret and `Rules` may be a legacy token's", unlessLocal(s.importToken)),
	}
}

func (s *Service) nomadImportRoutes() []route.Route {
	return []route.Route{
		writing("PUT /v1/muster/import/role/{imported}", "Create a role with a chosen ID", importing(writeNomadRole)),
		writing("PUT /v1/muster/import/token", "Create a token of either type with chosen IDs, and any expiry", s.importNomadToken),
	}
}

// importedID is empty on any other route.
func importedID(r *route.Request) string { return r.PathValue("imported") }

// importing lets create run only with an ID that no row of either API has.
func importing(create handler) handler {
	return func(r *route.Request) (any, error) {
		id := importedID(r)
		if err := checkChosenID("ID", id); err != nil {
			return nil, err
		}
		if policies.Get(r.State, id) != nil || roles.Get(r.State, id) != nil || bindings.Get(r.State, id) != nil {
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
	if err := cmp.Or(checkChosenID("AccessorID", t.AccessorID), checkNewSecret(t.SecretID), checkRules(r, acl.Legacy, t.Legacy.Rules)); err != nil {
		return nil, err
	}
	return s.written(createToken.Run(r.Context(), r, tokenCreation{Token: t}))
}

func (s *Service) importNomadToken(r *route.Request) (any, error) {
	t, err := decodeNomadToken(r)
	if err == nil && t.Nomad.TTL != 0 && t.ExpirationTime.IsZero() {
		err = wire.BadRequest("Invalid token: an imported one expires by its ExpirationTime")
	}
	err = cmp.Or(err, checkChosenID("AccessorID", t.AccessorID), checkChosenID("SecretID", t.SecretID.Reveal()), checkExpirationTime(t.ExpirationTime))
	if err != nil {
		return nil, err
	}
	return s.nomadWritten(createToken.Run(r.Context(), r, tokenCreation{Token: t}))
}

// CheckNames refuses a rule whose selector or names use what m does not map, as writing it would.
func (b *Binding) CheckNames(m *Method) error {
	_, badSelector := b.selector(m)
	_, badName := fill(b.BindName+cmp.Or(b.BindVars, new(Variables)).Name, m.sample)
	return cmp.Or(badSelector, badName)
}
