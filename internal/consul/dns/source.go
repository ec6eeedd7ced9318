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
	Service(ctx context.Context, req Request, name string) (*Pool, error)
	// Node returns a node, or nil.
	Node(ctx context.Context, req Request, name string) (*catalog.Node, error)
	// Virtual returns a service's virtual IP, which is zero if it has none.
	Virtual(ctx context.Context, req Request, name string) (netip.Addr, error)
	// Reverse returns the owner of an address.
	Reverse(ctx context.Context, req Request, address netip.Addr) (Owner, error)
	// Query runs a prepared query. It returns nil if there is none of that name.
	Query(ctx context.Context, req Request, name string) (*Result, error)
	// HasDatacenter reports whether another datacenter exists. It says yes if it cannot tell.
	HasDatacenter(ctx context.Context, datacenter string) bool
	// CheckAuthoritative returns nil if the source is current enough to answer NXDOMAIN for a name that it lacks.
	CheckAuthoritative() error
}

// A Request holds what every read of a Source needs besides the name to look up.
type Request struct {
	Name string // as the client asked, for the decision log
	Freshness
	Datacenter string         // empty for the agent's own
	Lookup     catalog.Lookup // which instances Service is to return
}

// describe names the request in the decision log.
func (r Request) describe() string { return "DNS " + r.Name }

// An Owner is the node that has an address or, if no node does, a service that has it. It is zero if there is neither.
type Owner struct{ Node, Service string }

// A Result is the outcome of a prepared query.
type Result struct {
	Service    string
	Instances  []catalog.Instance // in the order to answer with
	DNS        query.DNS
	FailsOver  bool   // the query has other datacenters to try, which the source has not tried
	Datacenter string // of the instances, if that may not be the one that was asked
}
