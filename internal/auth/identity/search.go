package identity

import (
	"cmp"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/ops/search"
)

// SearchSources find the Consul API's tokens, roles and policies.
func (s *Service) SearchSources() []search.Source { return s.searchSources(Consul, acl.ACLRead) }

// NomadSearchSources find the Nomad API's tokens, roles and policies.
func (s *Service) NomadSearchSources() []search.Source { return s.searchSources(Nomad, acl.ACLWrite) }

// searchSources takes the permission that lists all of an API's rows. As in its lists, the Nomad API also shows a token the roles and policies that it holds.
func (s *Service) searchSources(api API, toList acl.Permission) []search.Source {
	source := func(kind string, find func(r *route.Request, found *search.Search, all bool)) search.Source {
		return search.Source{Kind: kind, Filters: []acl.Permission{toList}, Find: func(r *route.Request, found *search.Search) {
			if all := r.Allows(toList.Need()); s.config.Enabled && (all || api == Nomad) {
				find(r, found, all)
			}
		}}
	}
	return []search.Source{
		source("tokens", func(r *route.Request, found *search.Search, all bool) {
			if all {
				searchTokens(r, found, api)
			}
		}),
		source("roles", func(r *route.Request, found *search.Search, all bool) {
			own := ownToken(r)
			for role := range rolesByName.Scan(r.State, nameKey(api, "")) {
				if all || own.holds(role) {
					compareNamed(found, role.ID, role.Name, role.Description)
				}
			}
		}),
		source("policies", func(r *route.Request, found *search.Search, all bool) {
			shown := func(*Policy) bool { return true }
			if !all {
				shown = s.heldPolicies(r)
			}
			for p := range policiesByName.Scan(r.State, nameKey(api, "")) {
				if !shown(p) {
					continue
				}
				id := p.ID
				if api == Nomad { // that API knows a policy by its name alone
					id = ""
				}
				compareNamed(found, id, p.Name, p.Description)
			}
		}),
	}
}

// searchTokens never looks at a secret.
func searchTokens(r *route.Request, found *search.Search, api API) {
	now := time.Now()
	for t := range Tokens.Scan(r.State, "") {
		if t.API == api && !expired(t.ExpirationTime, now) {
			compareNamed(found, t.AccessorID, cmp.Or(t.Name, t.Description), t.Description)
		}
	}
}

func compareNamed(found *search.Search, id, name, description string) {
	found.Name(name)
	found.ID(id)
	found.Text(description)
	found.EndRow(func() search.Result { return search.Result{Name: name, ID: id} })
}
