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

// Remote is the Source of an agent that asks the servers, who check and record as for any request.
type Remote struct {
	Link *link.Link
	// LeaderOnly is for a server that is catching up: it must not seem to have lost rows by asking one that lags.
	LeaderOnly bool
	// Token returns the token that DNS queries run as, and the slot that it is in.
	Token func() (acl.Secret, string)

	pools *lru.Cache[string, heldPool]
}

// A heldPool is used again whenever a server says that its answer has that digest.
type heldPool struct {
	digest string
	pool   *Pool
}

// maxHeld bounds the instances in held pools, at about 700 bytes each.
const maxHeld = 1 << 17

// NewRemote returns a Remote with those fields.
func NewRemote(servers *link.Link, leaderOnly bool, token func() (acl.Secret, string)) Remote {
	return Remote{servers, leaderOnly, token, lru.New[string, heldPool](maxHeld)}
}

// get decodes the reply to path into out, and asks found whether that holds anything.
// It takes digest, if not nil, for link.Call's Held, and sets it to the reply's.
func (r Remote) get(ctx context.Context, ask Ask, path string, digest *string, out any, found func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	ask.AllowStale = ask.AllowStale && !r.LeaderOnly
	call := link.Call{Method: http.MethodGet, Path: path + "?", KnownDigest: digest, Purpose: "DNS " + ask.Name, Target: cluster.Target{Any: ask.AllowStale}}
	if call.Token, call.Slot = r.Token(); ask.AllowStale {
		call.Path += "stale&max_stale=" + url.QueryEscape(ask.MaxStale.String())
	}
	if ask.Datacenter != "" {
		call.Path += "&dc=" + url.QueryEscape(ask.Datacenter)
	}
	header, err := r.Link.Call(ctx, call, out)
	if digest != nil {
		*digest = header.Get(link.DigestHeader)
	}
	if refused, ok := errors.AsType[*wire.Error](err); ok && refused.Status <= http.StatusNotFound && refused.Status != http.StatusForbidden {
		err = nil // there is no such thing, or could not be
	}
	if err == nil && !found() && header.Get("X-Consul-Knownleader") == "false" {
		return cluster.ErrNoLeader
	}
	return err
}

// Vouch implements Source. Each answer has been vouched for by the server that gave it.
func (Remote) Vouch() error { return nil }

// Knows implements Source.
func (r Remote) Knows(ctx context.Context, datacenter string) bool {
	var known []string
	err := r.get(ctx, Ask{}, "/v1/catalog/datacenters", nil, &known, func() bool { return true })
	return err != nil || slices.Contains(known, datacenter)
}

// Service implements Source.
func (r Remote) Service(ctx context.Context, ask Ask, name string) (*Pool, error) {
	var instances []catalog.Instance
	path := "/v1/health/service/" + url.PathEscape(name)
	if ask.Mesh {
		path = "/v1/health/connect/" + url.PathEscape(name)
	}
	held, _ := r.pools.Get(ask.Datacenter + path)
	digest := held.digest
	err := r.get(ctx, ask, path, &digest, &instances, func() bool { return len(instances) > 0 || digest != "" })
	if refused, ok := errors.AsType[*wire.Error](err); ok && strings.HasPrefix(refused.Message, "Permission denied") {
		return NewPool(nil), nil // the mesh's route refuses where the other hides
	}
	if err != nil || digest == "" {
		return NewPool(instances), err
	} else if digest != held.digest {
		held = heldPool{digest, NewPool(instances).trimmed()}
		r.pools.Put(ask.Datacenter+path, held, len(instances)+poolOverhead)
	}
	return held.pool, nil
}

// trimmed drops what no record is made of, from a pool whose rows nobody else has.
func (p *Pool) trimmed() *Pool {
	for _, e := range p.working.all {
		e.Checks, e.Node.TaggedAddresses, e.Service.Meta, e.Service.TaggedAddresses, e.Service.Proxy = nil, nil, nil, nil, nil
	}
	p.instances = nil
	return p
}

// Node implements Source.
func (r Remote) Node(ctx context.Context, ask Ask, name string) (node *catalog.Node, err error) {
	err = r.get(ctx, ask, nodePath+url.PathEscape(name), nil, &node, func() bool { return node != nil })
	return node, err
}

// Reverse implements Source.
func (r Remote) Reverse(ctx context.Context, ask Ask, address netip.Addr) (owner Owner, err error) {
	err = r.get(ctx, ask, addressPath+address.String(), nil, &owner, func() bool { return owner != Owner{} })
	return owner, err
}

// Query implements Source.
func (r Remote) Query(ctx context.Context, ask Ask, name string) (*Result, error) {
	var result *struct {
		Service    string
		Nodes      []catalog.Instance
		DNS        query.DNS
		Datacenter string
	}
	err := r.get(ctx, ask, "/v1/query/"+url.PathEscape(name)+"/execute", nil, &result, func() bool { return result != nil && len(result.Nodes) > 0 })
	if result == nil || err != nil {
		return nil, err
	}
	return &Result{result.Service, result.Nodes, result.DNS, false, result.Datacenter}, nil
}

// Nearest is the Source of a server: its own state while that is fresh enough, and otherwise the leader's.
type Nearest struct {
	*Local
	Remote Remote
}

func (n Nearest) source(ask Ask) Source {
	server := n.Server
	if ask.Datacenter != "" {
		return n.Remote
	} else if server.Elected() || ask.AllowStale && server.Serves(cluster.Stale) && server.LastContact() <= ask.MaxStale {
		return n.Local
	}
	return n.Remote
}

// Knows implements Source.
func (n Nearest) Knows(ctx context.Context, datacenter string) bool {
	return n.Remote.Knows(ctx, datacenter)
}

// Service implements Source.
func (n Nearest) Service(ctx context.Context, ask Ask, name string) (*Pool, error) {
	return n.source(ask).Service(ctx, ask, name)
}

// Node implements Source.
func (n Nearest) Node(ctx context.Context, ask Ask, name string) (*catalog.Node, error) {
	return n.source(ask).Node(ctx, ask, name)
}

// Reverse implements Source.
func (n Nearest) Reverse(ctx context.Context, ask Ask, address netip.Addr) (Owner, error) {
	return n.source(ask).Reverse(ctx, ask, address)
}

// Query implements Source.
func (n Nearest) Query(ctx context.Context, ask Ask, name string) (*Result, error) {
	result, err := n.source(ask).Query(ctx, ask, name)
	if result != nil && result.FailsOver && len(result.Instances) == 0 {
		return n.Remote.Query(ctx, ask, name)
	}
	return result, err
}
