package remoteacl

import (
	"cmp"
	"time"

	"muster/internal/acl"
	"muster/internal/auth/identity"
)

// A NomadPolicy is a Nomad policy. In a list it lacks its Rules.
type NomadPolicy struct {
	Name, Description, Rules string
	JobACL                   identity.JobACL
}

// A NomadRole is a Nomad role.
type NomadRole struct {
	ID, Name, Description string
	Policies              []NomadPolicyLink
}

// A NomadPolicyLink names a policy of a role.
type NomadPolicyLink struct{ Name string }

// PolicyNames returns the names of the role's policies.
func (r NomadRole) PolicyNames() (names []string) {
	for _, link := range r.Policies {
		names = append(names, link.Name)
	}
	return names
}

// A NomadToken is a Nomad token. In a list it lacks its SecretID.
type NomadToken struct {
	AccessorID, SecretID, Name, Type string
	Policies                         []string
	Roles                            []identity.Link
	Global                           bool
	ExpirationTime                   time.Time `json:",omitzero"`
	AuthMethod                       string    `json:",omitempty"`
}

// IsManagement reports whether the token may do everything.
func (t NomadToken) IsManagement() bool { return t.Type == "management" }

// ACLsDisabled reports whether this is the made-up token that a Nomad without ACLs returns as the token in use.
func (t NomadToken) ACLsDisabled() bool { return t.AccessorID == "acls-disabled" }

var nomadAnonymous = NomadToken{AccessorID: "anonymous", Name: "Anonymous Token", Policies: []string{"anonymous"}}

// A Nomad reads Nomad's API. It reads each role and policy once.
type Nomad struct {
	Get Getter

	policies cache[NomadPolicy]
	roles    cache[NomadRole]
}

// AllowsByDefault returns false, since Nomad always denies by default.
func (*Nomad) AllowsByDefault() (bool, error) { return false, nil }

// Token reads the token with an AccessorID or, if that is empty, the token in use.
func (n *Nomad) Token(accessor string) (NomadToken, error) {
	var token NomadToken
	_, err := n.Get(Path("token", cmp.Or(accessor, "self")), &token)
	return token, err
}

// Holder returns the rights of the token that Token reads, or for "anonymous" those of a request without a token.
func (n *Nomad) Holder(accessor string) (identity.Holder, error) {
	if accessor == nomadAnonymous.AccessorID {
		return n.holder(nomadAnonymous)
	}
	token, err := n.Token(accessor)
	if err != nil {
		return identity.Holder{}, err
	}
	if token.ACLsDisabled() {
		return identity.Holder{}, ErrDisabled
	}
	return n.holder(token)
}

// Holders returns the rights of every token that has not expired, of the tasks that a policy is bound to, and of anonymous requests.
func (n *Nomad) Holders() ([]identity.Holder, error) {
	var tokens []NomadToken
	if _, err := n.Get("/v1/acl/tokens", &tokens); err != nil {
		return nil, err
	}
	var policies []NomadPolicy
	if _, err := n.Get("/v1/acl/policies", &policies); err != nil {
		return nil, err
	}
	tokens = append(tokens, workloadTokens(policies)...)
	tokens = append(tokens, nomadAnonymous)
	var all []identity.Holder
	for _, token := range tokens {
		if Expired(token.ExpirationTime) {
			continue
		}
		h, err := n.holder(token)
		if err != nil {
			return nil, err
		}
		all = append(all, h)
	}
	return all, nil
}

// workloadTokens returns, for each policy that is bound to tasks, a token with all the policies that those tasks have.
func workloadTokens(policies []NomadPolicy) (tokens []NomadToken) {
	for _, p := range policies {
		if p.JobACL == (identity.JobACL{}) {
			continue
		}
		tasks := NomadToken{Name: p.JobACL.Tasks()}
		for _, other := range policies {
			if covers(other.JobACL, p.JobACL) {
				tasks.Policies = append(tasks.Policies, other.Name)
			}
		}
		tokens = append(tokens, tasks)
	}
	return tokens
}

// covers reports whether a policy that is bound to wide applies to all of tasks.
func covers(wide, tasks identity.JobACL) bool {
	return wide.Namespace == tasks.Namespace && cmp.Or(wide.JobID, tasks.JobID) == tasks.JobID &&
		cmp.Or(wide.Group, tasks.Group) == tasks.Group && cmp.Or(wide.Task, tasks.Task) == tasks.Task
}

func (n *Nomad) holder(token NomadToken) (h identity.Holder, err error) {
	h = identity.Holder{API: identity.Nomad, AccessorID: token.AccessorID, Description: token.Name, Unrestricted: token.IsManagement()}
	if h.Sources, err = n.named(token.Policies); err != nil {
		return h, err
	}
	for _, link := range token.Roles {
		role, err := n.roles.read(n.Get, Path("role", link.ID))
		if err != nil {
			return h, err
		}
		sources, err := n.named(role.PolicyNames())
		if err != nil {
			return h, err
		}
		h.Sources = Union(h.Sources, sources...)
		h.Roles = append(h.Roles, identity.HeldRole{Name: link.Name, Sources: sources})
	}
	return h, nil
}

// named returns the policies with those names that exist.
func (n *Nomad) named(names []string) (all []identity.RuleSource, _ error) {
	for _, name := range names {
		sources, err := n.Policies(name)
		if err != nil {
			return nil, err
		}
		all = Union(all, sources...)
	}
	return all, nil
}

// Policies returns the policy with a name or, if that is empty, all policies.
func (n *Nomad) Policies(name string) ([]identity.RuleSource, error) {
	stubs := []NomadPolicy{{Name: name}}
	if name == "" {
		if _, err := n.Get("/v1/acl/policies", &stubs); err != nil {
			return nil, err
		}
	}
	var sources []identity.RuleSource
	for _, stub := range stubs {
		p, err := n.policies.read(n.Get, Path("policy", stub.Name))
		if err != nil {
			return nil, err
		}
		if p.Name != "" {
			source := acl.Source{Kind: acl.PolicyKind, Name: p.Name, Foreign: true}
			sources = append(sources, identity.RuleSource{Source: source, Dialect: acl.Nomad, Rules: p.Rules})
		}
	}
	return sources, nil
}
