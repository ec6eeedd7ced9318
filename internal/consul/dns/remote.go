package dns

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/consul/catalog"
	"muster/internal/consul/query"
	"muster/internal/lib/lru"
)

// Remote is the Source of an agent that asks the servers. They check its token, and record what ACLs hid, as for any request.
type Remote struct {
	Link *link.Link
	// LeaderOnly is for a server that is catching up: it must not seem to have lost rows by asking one that lags.
	LeaderOnly bool
	// Token returns the token that DNS queries run as, and the slot that it is in.
	Token func() (acl.Secret, string)
	// TranslateOutside is the agent's datacenter if the rows of the others are to have their WAN addresses, and otherwise empty.
	TranslateOutside string

	pools *lru.Cache[string, remotePool]
}

// A remotePool is used again whenever a server says that its answer has that digest.
type remotePool struct {
	digest string
	pool   *Pool
}

// maxRemotePooled bounds the instances in held pools, at about 700 bytes each.
const maxRemotePooled = 1 << 17

// NewRemote returns a Remote with those fields.
func NewRemote(servers *link.Link, leaderOnly bool, token func() (acl.Secret, string)) Remote {
	return Remote{Link: servers, LeaderOnly: leaderOnly, Token: token, pools: lru.New[string, remotePool](maxRemotePooled)}
}

// get decodes the reply to path into out. found reports whether out then holds anything.
// If digest is not nil, get sends it as the call's KnownDigest, and sets it to the reply's digest.
func (r Remote) get(ctx context.Context, req Request, path string, digest *string, out any, found func() bool) error {
	if _, limited := ctx.Deadline(); !limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, maxWait)
		defer cancel()
	}
	req.AllowStale = req.AllowStale && !r.LeaderOnly
	call := link.Call{Method: http.MethodGet, Path: path + "?", KnownDigest: digest, Purpose: req.describe(), Target: cluster.Target{Any: req.AllowStale}}
	call.Token, call.Slot = r.Token()
	call.Batched = digest != nil && req.Datacenter == "" // the instances of a service
	if req.AllowStale {
		call.Path += "stale&max_stale=" + url.QueryEscape(req.MaxStale.String())
	}
	if req.Datacenter != "" {
		call.Path += "&dc=" + url.QueryEscape(req.Datacenter)
	}
	header, err := r.Link.Call(ctx, call, out)
	if digest != nil && err != nil {
		*digest = ""
	}
	if refused, ok := errors.AsType[*wire.Error](err); ok && refused.Status <= http.StatusNotFound && refused.Status != http.StatusForbidden {
		err = nil // the name does not exist, or is not valid
	}
	if err == nil && !found() && header.Get("X-Consul-Knownleader") == "false" {
		return cluster.ErrNoLeader
	}
	return err
}

// CheckAuthoritative implements Source. There is nothing to check, since get fails on an empty answer from a server without a leader.
func (Remote) CheckAuthoritative() error { return nil }

// HasDatacenter implements Source.
func (r Remote) HasDatacenter(ctx context.Context, datacenter string) bool {
	var known []string
	err := r.get(ctx, Request{}, "/v1/catalog/datacenters", nil, &known, func() bool { return true })
	return err != nil || slices.Contains(known, datacenter)
}

// Service implements Source.
func (r Remote) Service(ctx context.Context, req Request, name string) (*Pool, error) {
	var instances []catalog.Instance
	path := "/v1/health/" + string(req.Lookup) + "/" + url.PathEscape(name)
	cached, _ := r.pools.Get(req.Datacenter + path)
	digest := cached.digest
	err := r.get(ctx, req, path, &digest, &instances, func() bool { return len(instances) > 0 || digest != "" })
	if refused, ok := errors.AsType[*wire.Error](err); ok && strings.HasPrefix(refused.Message, "Permission denied") {
		return NewPool(nil), nil // /v1/health/connect refuses a caller to whom /v1/health/service gives an empty list
	}
	r.translate(req.Datacenter, instances)
	if err != nil || digest == "" {
		return NewPool(instances), err
	}
	if digest != cached.digest {
		cached = remotePool{digest, NewPool(instances).trimmed()}
		r.pools.Put(req.Datacenter+path, cached, len(instances)+poolOverhead)
	}
	return cached.pool, nil
}

// translates reports whether the rows of a datacenter are to have their WAN addresses. The agent's own may be unnamed.
func (r Remote) translates(datacenter string) bool {
	return r.TranslateOutside != "" && datacenter != "" && datacenter != r.TranslateOutside
}

func (r Remote) translate(datacenter string, instances []catalog.Instance) {
	if r.translates(datacenter) {
		for i, instance := range instances {
			instances[i] = instance.AtWAN()
		}
	}
}

// trimmed frees the fields that no DNS record uses. It modifies the pool's rows, so they must not be shared.
func (p *Pool) trimmed() *Pool {
	for _, e := range p.working.all {
		e.Checks = nil
		e.Node.TaggedAddresses = nil
		e.Service.Meta = nil
		e.Service.TaggedAddresses = nil
		e.Service.Proxy = nil
	}
	p.instances = nil
	return p
}

// Node implements Source.
func (r Remote) Node(ctx context.Context, req Request, name string) (node *catalog.Node, err error) {
	err = r.get(ctx, req, nodePath+url.PathEscape(name), nil, &node, func() bool { return node != nil })
	if r.translates(req.Datacenter) {
		node = node.AtWAN()
	}
	return node, err
}

// Virtual implements Source.
func (r Remote) Virtual(ctx context.Context, req Request, name string) (netip.Addr, error) {
	var found []netip.Addr
	if err := r.get(ctx, req, virtualPath+url.PathEscape(name), nil, &found, func() bool { return len(found) > 0 }); err != nil || len(found) == 0 {
		return netip.Addr{}, err
	}
	return found[0], nil
}

// Reverse implements Source.
func (r Remote) Reverse(ctx context.Context, req Request, address netip.Addr) (owner Owner, err error) {
	err = r.get(ctx, req, addressPath+address.String(), nil, &owner, func() bool { return owner != Owner{} })
	return owner, err
}

// Query implements Source.
func (r Remote) Query(ctx context.Context, req Request, name string) (*Result, error) {
	var result *struct {
		Service    string
		Nodes      []catalog.Instance
		DNS        query.DNS
		Datacenter string
	}
	err := r.get(ctx, req, "/v1/query/"+url.PathEscape(name)+"/execute", nil, &result, func() bool { return result != nil && len(result.Nodes) > 0 })
	if result == nil || err != nil {
		return nil, err
	}
	r.translate(result.Datacenter, result.Nodes)
	return &Result{Service: result.Service, Instances: result.Nodes, DNS: result.DNS, Datacenter: result.Datacenter}, nil
}
