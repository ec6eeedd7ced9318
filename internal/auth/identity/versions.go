package identity

import (
	"muster/internal/api/cas"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// These functions find what ?cas is compared with. A write that creates a policy or role is compared with the one of its name.

func policyVersion(api API, p *Policy) cas.Version {
	if p == nil {
		return cas.Version{Shared: api == Consul}
	}
	return cas.Version{Index: p.ModifyIndex, Shared: api == Consul, Content: []any{p.CreateIndex, p.Name, p.Description, p.Rules, p.Datacenters}}
}

func roleVersion(api API, role *Role) cas.Version {
	if role == nil {
		return cas.Version{Shared: api == Consul}
	}
	return cas.Version{Index: role.ModifyIndex, Shared: api == Consul, Content: []any{role.CreateIndex, role.Name, role.Description, role.Grants}}
}

// tokenVersion is for the API's token with that accessor. An expired one counts until it is reaped, and the command then decides.
func tokenVersion(s *store.Snapshot, api API, accessor string) cas.Version {
	t := Tokens.Get(s, accessor)
	if t == nil || t.API != api {
		return cas.Version{Shared: api == Consul}
	}
	return cas.Version{Index: t.ModifyIndex, Shared: t.IsGlobal(), Content: []any{t.CreateIndex, t.Name, t.Description, t.Grants, t.RoleIDs, t.Legacy}}
}

func writtenPolicy(s *store.Snapshot, w aclapi.Write[Policy]) cas.Version {
	if w.Update {
		return policyWithID(s, w.Row.ID)
	}
	return policyVersion(Consul, ConsulPolicy(s, Link{Name: w.Row.Name}))
}

func policyWithID(s *store.Snapshot, id string) cas.Version {
	return policyVersion(Consul, ConsulPolicy(s, Link{ID: id}))
}

func writtenNomadPolicy(s *store.Snapshot, p Policy) cas.Version { return namedNomadPolicy(s, p.Name) }

func namedNomadPolicy(s *store.Snapshot, name string) cas.Version {
	return policyVersion(Nomad, NomadPolicy(s, name))
}

func writtenRole(s *store.Snapshot, w aclapi.Write[Role]) cas.Version {
	link := Link{Name: w.Row.Name}
	if w.Update {
		link = Link{ID: w.Row.ID}
	}
	return roleVersion(w.Row.API, findRole(s, w.Row.API, link))
}

func roleWithID(api API) func(*store.Snapshot, string) cas.Version {
	return func(s *store.Snapshot, id string) cas.Version {
		return roleVersion(api, findRole(s, api, Link{ID: id}))
	}
}

func findRole(s *store.Snapshot, api API, link Link) *Role {
	if api == Nomad {
		return NomadRole(s, link)
	}
	return ConsulRole(s, link)
}

func createdToken(s *store.Snapshot, c createTokenRequest) cas.Version {
	version := writtenToken(s, c.Token)
	version.Shared = c.Token.IsGlobal()
	return version
}

func writtenToken(s *store.Snapshot, t Token) cas.Version {
	return tokenVersion(s, t.API, t.AccessorID)
}

func tokenWithAccessor(api API) func(*store.Snapshot, string) cas.Version {
	return func(s *store.Snapshot, accessor string) cas.Version { return tokenVersion(s, api, accessor) }
}
