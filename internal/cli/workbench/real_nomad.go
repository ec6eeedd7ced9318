package workbench

import (
	"cmp"
	"net/url"
	"time"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/cli/command"
)

// realNomad reads a Nomad.
type realNomad struct {
	*command.Endpoint

	read  memo[nomadPolicy]
	roles memo[struct{ Policies []identity.Link }]
}

type nomadPolicy struct {
	Name, Rules string
	JobACL      identity.JobACL
}

type nomadToken struct {
	AccessorID, Name, Type string
	Policies               []string
	Roles                  []identity.Link
	ExpirationTime         time.Time
}

var nomadAnonymous = nomadToken{AccessorID: "anonymous", Name: "Anonymous Token", Policies: []string{"anonymous"}}

func (*realNomad) allowsByDefault() (bool, error) { return false, nil }

func (r *realNomad) holder(accessor string) (identity.Holder, error) {
	if accessor == nomadAnonymous.AccessorID {
		return r.rights(nomadAnonymous)
	}
	var token nomadToken
	if err := r.Get("/v1/acl/token/"+url.PathEscape(cmp.Or(accessor, "self")), &token); err != nil {
		return identity.Holder{}, err
	} else if token.AccessorID == "acls-disabled" {
		return identity.Holder{}, errACLsOff
	}
	return r.rights(token)
}

func (r *realNomad) holders() (all []identity.Holder, _ error) {
	var tokens []nomadToken
	var policies []nomadPolicy
	if err := cmp.Or(r.Get("/v1/acl/tokens", &tokens), r.Get("/v1/acl/policies", &policies)); err != nil {
		return nil, err
	}
	for _, p := range policies {
		if p.JobACL == (identity.JobACL{}) {
			continue
		}
		tasks := nomadToken{Name: p.JobACL.Tasks()}
		for _, other := range policies {
			if binds(other.JobACL, p.JobACL) {
				tasks.Policies = append(tasks.Policies, other.Name)
			}
		}
		tokens = append(tokens, tasks)
	}
	for _, token := range append(tokens, nomadAnonymous) {
		if token.ExpirationTime.IsZero() || token.ExpirationTime.After(time.Now()) {
			h, err := r.rights(token)
			if all = append(all, h); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

// binds reports whether a policy that is bound to wide applies to all of tasks.
func binds(wide, tasks identity.JobACL) bool {
	return wide.Namespace == tasks.Namespace && cmp.Or(wide.JobID, tasks.JobID) == tasks.JobID &&
		cmp.Or(wide.Group, tasks.Group) == tasks.Group && cmp.Or(wide.Task, tasks.Task) == tasks.Task
}

func (r *realNomad) rights(token nomadToken) (identity.Holder, error) {
	h := identity.Holder{API: identity.Nomad, AccessorID: token.AccessorID, Description: token.Name, Unrestricted: token.Type == "management"}
	var err error
	if h.Sources, err = r.named(token.Policies); err != nil {
		return h, err
	}
	for _, servers := range token.Roles {
		role, err := r.roles.get(r.Endpoint, "/v1/acl/role/"+url.PathEscape(servers.ID))
		if err != nil {
			return h, err
		}
		var names []string
		for _, policy := range role.Policies {
			names = append(names, policy.Name)
		}
		sources, err := r.named(names)
		if err != nil {
			return h, err
		}
		h.Sources = union(h.Sources, sources...)
		h.Roles = append(h.Roles, identity.HeldRole{Name: servers.Name, Sources: sources})
	}
	return h, nil
}

func (r *realNomad) named(names []string) (all []identity.RuleSource, _ error) {
	for _, name := range names {
		sources, err := r.policies(name)
		if err != nil {
			return nil, err
		}
		all = union(all, sources...)
	}
	return all, nil
}

func (r *realNomad) policies(name string) (sources []identity.RuleSource, _ error) {
	stubs := []nomadPolicy{{Name: name}}
	if name == "" {
		if err := r.Get("/v1/acl/policies", &stubs); err != nil {
			return nil, err
		}
	}
	for _, stub := range stubs {
		if p, err := r.read.get(r.Endpoint, "/v1/acl/policy/"+url.PathEscape(stub.Name)); err != nil {
			return nil, err
		} else if p.Name != "" {
			sources = append(sources, identity.RuleSource{Source: acl.Source{Kind: acl.PolicyKind, Name: p.Name, Foreign: true}, Dialect: acl.Nomad, Rules: p.Rules})
		}
	}
	return sources, nil
}
