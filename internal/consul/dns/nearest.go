package dns

import (
	"context"
	"net/netip"

	"muster/internal/cluster"
	"muster/internal/consul/catalog"
)

// Nearest is the Source of a server: its own state while that is fresh enough, and otherwise the leader's.
type Nearest struct {
	*Local
	Remote Remote
}

func (n Nearest) source(req Request) Source {
	server := n.Server
	if req.Datacenter != "" {
		return n.Remote
	}
	if server.Elected() || req.AllowStale && server.Serves(cluster.Stale) && server.LastContact() <= req.MaxStale {
		return n.Local
	}
	return n.Remote
}

// HasDatacenter implements Source.
func (n Nearest) HasDatacenter(ctx context.Context, datacenter string) bool {
	return n.Remote.HasDatacenter(ctx, datacenter)
}

// Service implements Source.
func (n Nearest) Service(ctx context.Context, req Request, name string) (*Pool, error) {
	return n.source(req).Service(ctx, req, name)
}

// Node implements Source.
func (n Nearest) Node(ctx context.Context, req Request, name string) (*catalog.Node, error) {
	return n.source(req).Node(ctx, req, name)
}

// Reverse implements Source.
func (n Nearest) Reverse(ctx context.Context, req Request, address netip.Addr) (Owner, error) {
	return n.source(req).Reverse(ctx, req, address)
}

// Query implements Source.
func (n Nearest) Query(ctx context.Context, req Request, name string) (*Result, error) {
	result, err := n.source(req).Query(ctx, req, name)
	if result != nil && result.FailsOver && len(result.Instances) == 0 {
		return n.Remote.Query(ctx, req, name)
	}
	return result, err
}
