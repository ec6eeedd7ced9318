package workbench

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/cli/command"
)

// realConsul reads a Consul of version 1.4 or later.
type realConsul struct {
	*command.Endpoint
	defaultPolicy string

	datacenter string
	read       memo[consulPolicy]
	roles      memo[consulGrants]
}

type consulPolicy struct {
	ID, Name, Rules string
	Datacenters     []string
}

type consulGrants struct {
	Policies []identity.Link
	identity.Identities
}

type consulToken struct {
	AccessorID, Description string
	consulGrants
	Roles          []identity.Link
	Legacy         bool // in a list, which leaves out Rules
	Rules          string
	ExpirationTime time.Time
}

// A memo holds what has been read, by path. A row that is gone is zero.
type memo[T any] map[string]T

func (m *memo[T]) get(e *command.Endpoint, path string) (T, error) {
	row, known := (*m)[path]
	if known {
		return row, nil
	} else if err := e.Get(path, &row); err != nil && command.Status(err) != http.StatusNotFound {
		return row, err
	} else if *m == nil {
		*m = memo[T]{}
	}
	(*m)[path] = row
	return row, nil
}

func (r *realConsul) allowsByDefault() (bool, error) {
	if r.defaultPolicy == "" {
		header, err := r.Call(http.MethodGet, "/v1/status/leader", nil, new(string))
		if err != nil {
			return false, err
		}
		r.defaultPolicy = header.Get("X-Consul-Default-ACL-Policy") // since 1.9
	}
	if r.defaultPolicy == "" {
		var self struct {
			DebugConfig struct{ ACLDefaultPolicy string }
		}
		err := r.Get("/v1/agent/self", &self)
		if r.defaultPolicy = self.DebugConfig.ACLDefaultPolicy; r.defaultPolicy == "" {
			return false, errors.Join(errors.New("this Consul tells its default policy only with agent:read: give -default-policy"), err)
		}
	}
	return r.defaultPolicy == "allow", nil
}

func (r *realConsul) holder(accessor string) (identity.Holder, error) {
	var token consulToken
	if err := r.Get("/v1/acl/token/"+url.PathEscape(cmp.Or(accessor, "self")), &token); err != nil {
		return identity.Holder{}, err
	}
	return r.rights(token)
}

func (r *realConsul) holders() (all []identity.Holder, _ error) {
	var tokens []consulToken
	if err := r.Get("/v1/acl/tokens", &tokens); err != nil {
		return nil, err
	}
	for _, token := range tokens {
		if !token.ExpirationTime.IsZero() && token.ExpirationTime.Before(time.Now()) {
			continue
		} else if token.Legacy && token.AccessorID != "" {
			if err := r.Get("/v1/acl/token/"+url.PathEscape(token.AccessorID), &token); err != nil {
				return nil, err
			}
		}
		h, err := r.rights(token)
		if err != nil {
			return nil, err
		}
		all = append(all, h)
	}
	return all, nil
}

func (r *realConsul) rights(token consulToken) (h identity.Holder, err error) {
	h = identity.Holder{API: identity.Consul, AccessorID: token.AccessorID, Description: token.Description}
	if h.AllowByDefault, err = r.allowsByDefault(); err != nil {
		return h, err
	}
	if r.datacenter = cmp.Or(r.datacenter, r.Datacenter); r.datacenter == "" {
		var nearestFirst []string
		if err := r.Get("/v1/catalog/datacenters", &nearestFirst); err != nil {
			return h, err
		}
		r.datacenter = cmp.Or(nearestFirst...)
	}
	if token.Rules != "" {
		h.Sources = []identity.RuleSource{{Source: acl.Source{Kind: "legacy token", Name: token.Description}, Dialect: acl.Legacy, Rules: token.Rules}}
	}
	grants := []consulGrants{token.consulGrants}
	for _, servers := range token.Roles {
		role, err := r.roles.get(r.Endpoint, "/v1/acl/role/"+url.PathEscape(servers.ID))
		if grants = append(grants, role); err != nil {
			return h, err
		}
	}
	for i, g := range grants {
		sources := g.Sources(r.datacenter)
		for _, servers := range g.Policies {
			p, err := r.policy(servers.ID)
			if err != nil {
				return h, err
			} else if len(p.Datacenters) == 0 || slices.Contains(p.Datacenters, r.datacenter) {
				sources = append(sources, p.source())
			}
		}
		h.Sources = union(h.Sources, sources...)
		if i > 0 { // the first is the token's own
			h.Roles = append(h.Roles, identity.HeldRole{Name: token.Roles[i-1].Name, Sources: sources})
		}
	}
	return h, nil
}

func union(sources []identity.RuleSource, more ...identity.RuleSource) []identity.RuleSource {
	for _, source := range more {
		if !slices.Contains(sources, source) {
			sources = append(sources, source)
		}
	}
	return sources
}

func (r *realConsul) policy(id string) (consulPolicy, error) {
	return r.read.get(r.Endpoint, "/v1/acl/policy/"+url.PathEscape(id))
}

func (p consulPolicy) source() identity.RuleSource {
	source := acl.Source{Kind: acl.PolicyKind, Name: p.Name, Builtin: identity.IsBuiltin(p.ID), Foreign: true}
	return identity.RuleSource{Source: source, Dialect: acl.Consul, Rules: p.Rules}
}

func (r *realConsul) policies(name string) (sources []identity.RuleSource, _ error) {
	var stubs []consulPolicy
	if err := r.Get("/v1/acl/policies", &stubs); err != nil {
		return nil, err
	}
	for _, stub := range stubs {
		if name == "" || strings.EqualFold(name, stub.Name) {
			p, err := r.policy(stub.ID)
			if sources = append(sources, p.source()); err != nil {
				return nil, err
			}
		}
	}
	return sources, nil
}
