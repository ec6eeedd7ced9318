package workbench

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/client"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/auth/usage"
	"muster/internal/cli/command"
	"muster/internal/cli/remoteacl"
)

// A cluster is a live Muster, Consul or Nomad.
type cluster struct {
	agent client.Client
	directory
	foreign foreignDirectory // nil on Muster
	self    usage.Self       // on Muster
}

// A directory is where tokens and policies are read from.
type directory interface {
	// Holder returns a token's rights. An empty accessor means the token in use.
	Holder(accessor string) (identity.Holder, error)
	// Policies returns the policies with a name or, if that is empty, all of them.
	Policies(name string) ([]identity.RuleSource, error)
}

// A foreignDirectory is the directory of a real Consul or Nomad, read through its standard API.
type foreignDirectory interface {
	directory
	Holders() ([]identity.Holder, error)
	AllowsByDefault() (bool, error)
}

// connect finds out whether the agent is Muster, Consul or Nomad. If how.defaultPolicy is set, a Consul is not asked for its own.
func connect(c *command.Call, aboutNomad bool, how policyOptions) (*cluster, error) {
	endpoint, err := c.Endpoint(aboutNomad)
	if err != nil {
		return nil, err
	}
	cl := &cluster{agent: endpoint}
	err = cl.get(usage.Prefix+"self", &cl.self)
	switch {
	case client.Status(err) == http.StatusNotFound && cl.isNomad():
		cl.foreign = &remoteacl.Nomad{Get: cl.getWithHeader}
	case client.Status(err) == http.StatusNotFound:
		cl.foreign = &remoteacl.Consul{Get: cl.getWithHeader, Foreign: true, Datacenter: endpoint.Datacenter, DefaultPolicy: how.defaultPolicy}
	case err != nil:
		return nil, err
	default:
		cl.directory = musterDirectory{cl}
		return cl, nil
	}
	cl.directory = cl.foreign
	return cl, nil
}

// connectMuster is connect for a command that needs records which only Muster keeps. what names them in the error.
func connectMuster(c *command.Call, aboutNomad bool, what string) (*cluster, error) {
	cl, err := connect(c, aboutNomad, policyOptions{})
	if err == nil && cl.foreign != nil {
		return nil, fmt.Errorf("the agent is a %s, which keeps no record of %s; Muster does", cl.product(), what)
	}
	return cl, err
}

func (cl *cluster) getWithHeader(path string, out any) (http.Header, error) {
	return cl.agent.Call(context.Background(), client.Request{Path: path}, out)
}

func (cl *cluster) get(path string, out any) error {
	return cl.agent.Get(context.Background(), path, out)
}

func (cl *cluster) put(path string, body, out any) error {
	_, err := cl.agent.Call(context.Background(), client.Request{Method: http.MethodPut, Path: path, JSON: body}, out)
	return err
}

// isNomad reports whether the command talks to Nomad's API, which Muster may serve too.
func (cl *cluster) isNomad() bool { return cl.agent.API == wire.Nomad }

func (cl *cluster) product() string {
	if cl.isNomad() {
		return "Nomad"
	}
	return "Consul"
}

// knows returns an error if the cluster is a real Consul or Nomad, and the permission belongs to the other.
func (cl *cluster) knows(permission acl.Permission) error {
	if resource := permission.Resource(); cl.foreign != nil && resource.IsNomad() != cl.isNomad() && resource != acl.ACL {
		return fmt.Errorf("the agent is a %s, which has no %s: -http-addr names a Consul, and -address a Nomad", cl.product(), permission)
	}
	return nil
}

// accessor completes the start of an AccessorID, or the word anonymous.
func (cl *cluster) accessor(given string) (string, error) {
	if given == "anonymous" && !cl.isNomad() {
		return identity.AnonymousAccessor, nil
	}
	if given == "" || given == "anonymous" || len(given) >= len(identity.AnonymousAccessor) {
		return given, nil
	}
	type stub struct{ AccessorID string }
	var tokens []stub
	if err := cl.get("/v1/acl/tokens", &tokens); err != nil {
		return "", err
	}
	tokens = slices.DeleteFunc(tokens, func(t stub) bool { return !strings.HasPrefix(t.AccessorID, given) })
	if len(tokens) != 1 { // The error does not repeat what was given, which may be a secret.
		return "", fmt.Errorf("%d tokens have an AccessorID that starts so", len(tokens))
	}
	return tokens[0].AccessorID, nil
}

func (cl *cluster) token(given string) (identity.Holder, error) {
	accessor, err := cl.accessor(given)
	if err != nil {
		return identity.Holder{}, err
	}
	return cl.Holder(accessor)
}

// policy returns the policy with a name. Where both APIs have one, the dialect decides, and else the API in use.
func (cl *cluster) policy(name string, dialect acl.Dialect) (identity.RuleSource, error) {
	found, err := cl.Policies(name)
	if err != nil {
		return identity.RuleSource{}, err
	}
	if dialect != "" || len(found) > 1 {
		nomad := dialect == acl.Nomad || dialect == "" && cl.isNomad()
		found = slices.DeleteFunc(found, func(source identity.RuleSource) bool { return (source.Dialect == acl.Nomad) != nomad })
	}
	if len(found) == 0 || name == "" {
		return identity.RuleSource{}, fmt.Errorf("the cluster has no policy named %q", name)
	}
	return found[0], nil
}

// allowsByDefault returns the default policy, unless how overrides it.
func (cl *cluster) allowsByDefault(how policyOptions) (bool, error) {
	if how.defaultPolicy != "" {
		return how.allows(), nil
	}
	if cl.foreign != nil {
		return cl.foreign.AllowsByDefault()
	}
	anonymous, err := cl.Holder("anonymous")
	return anonymous.AllowByDefault, err
}

// A musterDirectory reads tokens and policies through Muster's own routes.
type musterDirectory struct{ cluster *cluster }

func (m musterDirectory) Holder(accessor string) (h identity.Holder, err error) {
	own := m.cluster.self.AccessorID
	if own == "" {
		return h, remoteacl.ErrDisabled
	}
	err = m.cluster.get(usage.Prefix+"holder/"+url.PathEscape(cmp.Or(accessor, own)), &h)
	return h, err
}

func (m musterDirectory) Policies(name string) (sources []identity.RuleSource, err error) {
	if m.cluster.self.AccessorID == "" {
		return nil, remoteacl.ErrDisabled
	}
	err = m.cluster.get(usage.Prefix+"policies?name="+url.QueryEscape(name), &sources)
	return sources, err
}
