package dns

import (
	"context"
	"net/netip"

	"muster/internal/consul/catalog"
	"muster/internal/consul/query"
)

// A Source reads the catalog as the agent's DNS token. What it returns has
// passed ACLs and is shared, so nobody modifies it. It records what ACLs hid,
// and a token that does not work. Names match in any letter case. Any error
// makes the answer SERVFAIL.
type Source interface {
	// Service returns a service's instances, whatever their health.
	Service(ctx context.Context, ask Ask, name string) (*Pool, error)
	// Node returns a node, or nil.
	Node(ctx context.Context, ask Ask, name string) (*catalog.Node, error)
	// Reverse returns who has an address.
	Reverse(ctx context.Context, ask Ask, address netip.Addr) (Owner, error)
	// Query runs a prepared query. It returns nil if there is none of that name.
	Query(ctx context.Context, ask Ask, name string) (*Result, error)
	// Knows reports whether another datacenter exists, or may.
	Knows(ctx context.Context, datacenter string) bool
	// Vouch returns nil if what the source lacks can be said not to exist.
	Vouch() error
}

// An Ask is the circumstances of a read.
type Ask struct {
	Name string // as the client asked, for the decision log
	Freshness
	Datacenter string // if it is another one
	Mesh       bool   // Service is to return the instances that take the service's mesh traffic
}

// An Owner is the node that has an address or else a service that has it; or neither.
type Owner struct{ Node, Service string }

// A Result is the outcome of a prepared query.
type Result struct {
	Service    string
	Instances  []catalog.Instance // in the order to answer with
	DNS        query.DNS
	FailsOver  bool   // the query has other datacenters to try, which the source has not
	Datacenter string // of the instances, if that may not be the one that was asked
}
