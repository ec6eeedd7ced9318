package remoteacl

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/auth/identity"
)

// A Policy is a Consul policy. In a list it lacks its Rules.
type Policy struct {
	ID, Name, Description, Rules string
	Datacenters                  []string
}

// Grants are the policies and identities of a Consul token or role.
type Grants struct {
	Policies []identity.Link
	identity.Identities
}

// A Role is a Consul role.
type Role struct {
	ID, Name, Description string
	Grants
}

// A Token is a Consul token. In a list, a Legacy one lacks its Rules.
type Token struct {
	AccessorID, SecretID, Name, Description, Rules, AuthMethod string
	Grants
	Roles          []identity.Link
	Local, Legacy  bool
	ExpirationTime time.Time `json:",omitzero"`
}

// A Consul reads the API of Consul 1.4 or later. It reads each role and policy once.
type Consul struct {
	Get Getter
	// Foreign says that the agent is Consul itself and not Muster, so that it ignores Nomad's rules in a policy.
	Foreign bool
	// Datacenter and DefaultPolicy are read from the agent when they are first needed, if they are empty.
	Datacenter, DefaultPolicy string

	policies cache[Policy]
	roles    cache[Role]
}

// ReadDatacenter sets Datacenter to the agent's, unless it is set already.
func (c *Consul) ReadDatacenter() error {
	if c.Datacenter != "" {
		return nil
	}
	var nearestFirst []string
	_, err := c.Get("/v1/catalog/datacenters", &nearestFirst)
	c.Datacenter = cmp.Or(nearestFirst...)
	return err
}

// AllowsByDefault reports whether the default policy is allow, and sets DefaultPolicy.
// Consul sends that in a header since version 1.9. Before that, reading it takes agent:read.
func (c *Consul) AllowsByDefault() (bool, error) {
	var leaderErr, selfErr error
	if c.DefaultPolicy == "" {
		var header http.Header
		header, leaderErr = c.Get("/v1/status/leader", new(string))
		c.DefaultPolicy = header.Get("X-Consul-Default-ACL-Policy")
	}
	if c.DefaultPolicy == "" {
		var self struct {
			DebugConfig struct{ ACLDefaultPolicy string }
		}
		_, selfErr = c.Get("/v1/agent/self", &self)
		c.DefaultPolicy = self.DebugConfig.ACLDefaultPolicy
	}
	switch {
	case c.DefaultPolicy != "":
		return c.DefaultPolicy == "allow", nil
	case leaderErr != nil:
		return false, leaderErr
	}
	return false, errors.Join(errors.New("this Consul tells its default policy only with agent:read: give -default-policy"), selfErr)
}

// Token reads the token with an AccessorID or, if that is empty, the token in use.
func (c *Consul) Token(accessor string) (Token, error) {
	var token Token
	_, err := c.Get(Path("token", cmp.Or(accessor, "self")), &token)
	return token, err
}

// Holder returns the rights of the token that Token reads.
func (c *Consul) Holder(accessor string) (identity.Holder, error) {
	token, err := c.Token(accessor)
	if err != nil {
		return identity.Holder{}, err
	}
	return c.holder(token)
}

// Holders returns the rights of every token that has not expired.
func (c *Consul) Holders() ([]identity.Holder, error) {
	var tokens []Token
	if _, err := c.Get("/v1/acl/tokens", &tokens); err != nil {
		return nil, err
	}
	var all []identity.Holder
	for _, token := range tokens {
		if Expired(token.ExpirationTime) {
			continue
		}
		if token.Legacy && token.AccessorID != "" {
			if _, err := c.Get(Path("token", token.AccessorID), &token); err != nil {
				return nil, err
			}
		}
		h, err := c.holder(token)
		if err != nil {
			return nil, err
		}
		all = append(all, h)
	}
	return all, nil
}

func (c *Consul) holder(token Token) (h identity.Holder, err error) {
	h = identity.Holder{API: identity.Consul, AccessorID: token.AccessorID, Description: token.Description}
	if h.AllowByDefault, err = c.AllowsByDefault(); err != nil {
		return h, err
	}
	h.Sources, h.Roles, err = c.Sources(token)
	return h, err
}

// Sources returns all the rules that a token holds in the datacenter, and which of them come from each of its roles.
func (c *Consul) Sources(token Token) (all []identity.RuleSource, roles []identity.HeldRole, _ error) {
	if err := c.ReadDatacenter(); err != nil {
		return nil, nil, err
	}
	if token.Rules != "" {
		source := acl.Source{Kind: "legacy token", Name: token.Description}
		all = []identity.RuleSource{{Source: source, Dialect: acl.Legacy, Rules: token.Rules}}
	}
	own, err := c.granted(token.Grants)
	if err != nil {
		return nil, nil, err
	}
	all = Union(all, own...)
	for _, link := range token.Roles {
		role, err := c.roles.read(c.Get, Path("role", link.ID))
		if err != nil {
			return nil, nil, err
		}
		sources, err := c.granted(role.Grants)
		if err != nil {
			return nil, nil, err
		}
		all = Union(all, sources...)
		roles = append(roles, identity.HeldRole{Name: link.Name, Sources: sources})
	}
	return all, roles, nil
}

// granted returns the rules of the identities and policies that hold in the datacenter.
func (c *Consul) granted(grants Grants) ([]identity.RuleSource, error) {
	sources := grants.SourcesWhere(c.Applies)
	for _, link := range grants.Policies {
		policy, err := c.policies.read(c.Get, Path("policy", link.ID))
		if err != nil {
			return nil, err
		}
		if c.Applies(policy.Datacenters) {
			sources = append(sources, c.source(policy))
		}
	}
	return sources, nil
}

// Applies reports whether a policy or an identity that is limited to those datacenters, if any, holds in Datacenter.
// Consul matches their names exactly, and Muster in any letter case.
func (c *Consul) Applies(datacenters []string) bool {
	if c.Foreign {
		return len(datacenters) == 0 || slices.Contains(datacenters, c.Datacenter)
	}
	return identity.ValidIn(c.Datacenter, datacenters...)
}

func (c *Consul) source(p Policy) identity.RuleSource {
	source := acl.Source{Kind: acl.PolicyKind, Name: p.Name, Builtin: identity.IsBuiltin(p.ID), Foreign: c.Foreign}
	return identity.RuleSource{Source: source, Dialect: acl.Consul, Rules: p.Rules}
}

// Policies returns the policies with a name or, if that is empty, all of them.
func (c *Consul) Policies(name string) ([]identity.RuleSource, error) {
	var stubs []Policy
	if _, err := c.Get("/v1/acl/policies", &stubs); err != nil {
		return nil, err
	}
	var sources []identity.RuleSource
	for _, stub := range stubs {
		if name != "" && !strings.EqualFold(name, stub.Name) {
			continue
		}
		policy, err := c.policies.read(c.Get, Path("policy", stub.ID))
		if err != nil {
			return nil, err
		}
		sources = append(sources, c.source(policy))
	}
	return sources, nil
}
