package dns

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/discovery/catalog"
	"muster/internal/discovery/query"
	"muster/internal/route"
)

// Remote is the Source of an agent that asks the servers, who check and record as for any request.
type Remote struct {
	Link *route.Link
	// LeaderOnly is for a server that is catching up: it must not seem to have lost rows by asking one that lags.
	LeaderOnly bool
	// Token returns the token that DNS queries run as, and the slot that it is in.
	Token func() (acl.Secret, string)
}

// get decodes the reply to path into out, and asks found whether that holds anything.
func (r Remote) get(ctx context.Context, ask Ask, path string, out any, found func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	ask.AllowStale = ask.AllowStale && !r.LeaderOnly
	call := route.Call{Method: http.MethodGet, Path: path, Purpose: "DNS " + ask.Name, Target: cluster.Target{Any: ask.AllowStale}}
	if call.Token, call.Slot = r.Token(); ask.AllowStale {
		call.Path += "?stale&max_stale=" + url.QueryEscape(ask.MaxStale.String())
	}
	header, err := r.Link.Call(ctx, call, out)
	if refused, ok := errors.AsType[*route.Error](err); ok && refused.Status <= http.StatusNotFound && refused.Status != http.StatusForbidden {
		err = nil // there is no such thing, or could not be
	}
	if err == nil && !found() && header.Get("X-Consul-Knownleader") == "false" {
		return cluster.ErrNoLeader
	}
	return err
}

// Vouch implements Source. Each answer has been vouched for by the server that gave it.
func (Remote) Vouch() error { return nil }

// Service implements Source.
func (r Remote) Service(ctx context.Context, ask Ask, name string) (*Pool, error) {
	var instances []catalog.Instance
	err := r.get(ctx, ask, "/v1/health/service/"+url.PathEscape(name), &instances, func() bool { return len(instances) > 0 })
	return NewPool(instances), err
}

// Node implements Source.
func (r Remote) Node(ctx context.Context, ask Ask, name string) (node *catalog.Node, err error) {
	err = r.get(ctx, ask, nodePath+url.PathEscape(name), &node, func() bool { return node != nil })
	return node, err
}

// Reverse implements Source.
func (r Remote) Reverse(ctx context.Context, ask Ask, address netip.Addr) (owner Owner, err error) {
	err = r.get(ctx, ask, addressPath+address.String(), &owner, func() bool { return owner != Owner{} })
	return owner, err
}

// Query implements Source.
func (r Remote) Query(ctx context.Context, ask Ask, name string) (*Result, error) {
	var result *struct {
		Service string
		Nodes   []catalog.Instance
		DNS     query.DNS
	}
	err := r.get(ctx, ask, "/v1/query/"+url.PathEscape(name)+"/execute", &result, func() bool { return result != nil && len(result.Nodes) > 0 })
	if result == nil || err != nil {
		return nil, err
	}
	return &Result{result.Service, result.Nodes, result.DNS}, nil
}

// Nearest is the Source of a server: its own state while that is fresh enough, and otherwise the leader's.
type Nearest struct {
	*Local
	Remote Remote
}

func (n Nearest) source(ask Ask) Source {
	server := n.Server
	if server.Elected() || ask.AllowStale && server.Serves(cluster.Stale) && server.LastContact() <= ask.MaxStale {
		return n.Local
	}
	return n.Remote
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
	return n.source(ask).Query(ctx, ask, name)
}
