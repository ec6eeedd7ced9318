package dns

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/consul/catalog"
)

const (
	nodePath    = "/v1/muster/dns/node/"
	addressPath = "/v1/muster/dns/address/"
	virtualPath = "/v1/muster/dns/virtual/"
)

// Routes returns the look-ups that Remote needs and Consul's API lacks.
func Routes() []route.Route {
	return []route.Route{{
		Pattern: "GET " + nodePath + "{node...}", Doc: "Read a node without its instances",
		Filters: []acl.Permission{acl.NodeRead}, Handle: func(r *route.Request) (any, error) { return catalog.VisibleNode(r) },
	}, {
		Pattern: "GET " + virtualPath + "{service...}", Doc: "List a service's virtual IP, if it has one",
		Filters: []acl.Permission{acl.ServiceRead},
		Handle: func(r *route.Request) (any, error) {
			r.FilterRequestedName(acl.ServiceRead.Over(acl.Folded, r.PathValue("service")))
			if found := catalog.FindVirtualIP(r.State, r.PathValue("service")); found != nil && r.FilterRow(acl.ServiceRead.OnStored(found.Service)) {
				return []string{found.Address}, nil
			}
			return []string{}, nil
		},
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
