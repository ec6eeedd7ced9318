package dns

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/consul/catalog"
)

const (
	nodePath    = "/v1/muster/dns/node/"
	addressPath = "/v1/muster/dns/address/"
)

// Routes returns the look-ups that Remote needs and Consul's API lacks.
func Routes() []route.Route {
	return []route.Route{{
		Pattern: "GET " + nodePath + "{node...}", Doc: "Read a node without its instances",
		Filters: []acl.Permission{acl.NodeRead}, Handle: func(r *route.Request) (any, error) { return catalog.VisibleNode(r) },
	}, {
		Pattern: "GET " + addressPath + "{address}", Doc: "Find the node or service that has an IP address",
		Filters: []acl.Permission{acl.NodeRead, acl.ServiceRead},
		Handle: func(r *route.Request) (any, error) {
			allows := func(needs ...acl.Need) bool { return r.Uses(needs[0]) && r.Uses(needs[len(needs)-1]) }
			found := findOwner(r.State, parseAddress(r.PathValue("address")), allows)
			if found == (Owner{}) { // say so if rules could be the reason, whether or not they are
				r.FilterRequestedName(acl.NodeRead.Over(acl.Tree, ""))
				r.FilterRequestedName(acl.ServiceRead.Over(acl.Tree, ""))
			}
			return found, nil
		},
	}}
}
