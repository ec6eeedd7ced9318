package workbench

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/auth/usage"
	"muster/internal/cli/command"
)

// A cluster is a live Muster, Consul or Nomad.
type cluster struct {
	*command.Endpoint
	directory
	foreign foreign    // nil on Muster
	self    usage.Self // on Muster
}

// A directory is where tokens and policies are read from.
type directory interface {
	// holder returns the token in use for an empty accessor.
	holder(accessor string) (identity.Holder, error)
	// policies returns those with that name or, if it is empty, all.
	policies(name string) ([]identity.RuleSource, error)
}

// A foreign directory is a real Consul's or Nomad's, read through its standard API.
type foreign interface {
	directory
	holders() ([]identity.Holder, error)
	allowsByDefault() (bool, error)
}

var errACLsOff = errors.New("ACLs are off in this cluster, so every request is allowed")

// connect finds out what the agent is. how.defaultPolicy stands in for a Consul's that cannot be read.
func connect(c *command.Call, aboutNomad bool, how reading) (*cluster, error) {
	endpoint, err := c.Endpoint(aboutNomad)
	if err != nil {
		return nil, err
	}
	cl := &cluster{Endpoint: endpoint}
	switch err := cl.Get(usage.Prefix+"self", &cl.self); {
	case command.Status(err) == http.StatusNotFound && cl.Nomad:
		cl.foreign = &realNomad{Endpoint: endpoint}
	case command.Status(err) == http.StatusNotFound:
		cl.foreign = &realConsul{Endpoint: endpoint, defaultPolicy: how.defaultPolicy}
	case err != nil:
		return nil, err
	default:
		cl.directory = muster{endpoint, cl.self.AccessorID}
		return cl, nil
	}
	cl.directory = cl.foreign
	return cl, nil
}

// connectMuster is connect for what Consul and Nomad do not record.
func connectMuster(c *command.Call, aboutNomad bool, what string) (*cluster, error) {
	cl, err := connect(c, aboutNomad, reading{})
	if err == nil && cl.foreign != nil {
		return nil, fmt.Errorf("the agent is a %s, which keeps no record of %s; Muster does", cl.product(), what)
	}
	return cl, err
}

func (cl *cluster) product() string {
	if cl.Nomad {
		return "Nomad"
	}
	return "Consul"
}

// knows refuses a permission that the cluster has no use for.
func (cl *cluster) knows(permission acl.Permission) error {
	if resource := permission.Resource(); cl.foreign != nil && resource.IsNomad() != cl.Nomad && resource != acl.ACL {
		return fmt.Errorf("the agent is a %s, which has no %s: -http-addr names a Consul, and -address a Nomad", cl.product(), permission)
	}
	return nil
}

// accessor completes the start of an AccessorID, or the word anonymous.
func (cl *cluster) accessor(given string) (string, error) {
	if given == "anonymous" && !cl.Nomad {
		return identity.AnonymousAccessor, nil
	} else if given == "" || given == "anonymous" || len(given) >= len(identity.AnonymousAccessor) {
		return given, nil
	}
	type stub struct{ AccessorID string }
	var tokens []stub
	if err := cl.Get("/v1/acl/tokens", &tokens); err != nil {
		return "", err
	}
	tokens = slices.DeleteFunc(tokens, func(t stub) bool { return !strings.HasPrefix(t.AccessorID, given) })
	if len(tokens) != 1 { // not repeated, since it may be a secret
		return "", fmt.Errorf("%d tokens have an AccessorID that starts so", len(tokens))
	}
	return tokens[0].AccessorID, nil
}

func (cl *cluster) token(given string) (identity.Holder, error) {
	accessor, err := cl.accessor(given)
	if err != nil {
		return identity.Holder{}, err
	}
	return cl.holder(accessor)
}

// policy returns the one with that name. Where both APIs have one, the dialect decides, and else the API in use.
func (cl *cluster) policy(name string, dialect acl.Dialect) (identity.RuleSource, error) {
	found, err := cl.policies(name)
	if err != nil {
		return identity.RuleSource{}, err
	} else if dialect != "" || len(found) > 1 {
		nomad := dialect == acl.Nomad || dialect == "" && cl.Nomad
		found = slices.DeleteFunc(found, func(source identity.RuleSource) bool { return (source.Dialect == acl.Nomad) != nomad })
	}
	if len(found) == 0 || name == "" {
		return identity.RuleSource{}, fmt.Errorf("the cluster has no policy named %q", name)
	}
	return found[0], nil
}

// allowsByDefault returns the default policy, unless how overrides it.
func (cl *cluster) allowsByDefault(how reading) (bool, error) {
	if how.defaultPolicy != "" {
		return how.allows(), nil
	} else if cl.foreign != nil {
		return cl.foreign.allowsByDefault()
	}
	anonymous, err := cl.holder("anonymous")
	return anonymous.AllowByDefault, err
}

// muster is Muster's own directory.
type muster struct {
	*command.Endpoint
	own string
}

func (m muster) holder(accessor string) (h identity.Holder, err error) {
	if m.own == "" {
		return h, errACLsOff
	} else if accessor == "" {
		accessor = m.own
	}
	err = m.Get(usage.Prefix+"holder/"+url.PathEscape(accessor), &h)
	return h, err
}

func (m muster) policies(name string) (sources []identity.RuleSource, err error) {
	if m.own == "" {
		return nil, errACLsOff
	}
	err = m.Get(usage.Prefix+"policies?name="+url.QueryEscape(name), &sources)
	return sources, err
}
