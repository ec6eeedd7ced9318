package dns

import (
	"net/netip"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
	"muster/internal/store"
)

var (
	nodesByAddress    = store.NewIndex(catalog.Nodes, func(n *catalog.Node) []string { return addressKeys(n.Address) })
	servicesByAddress = store.NewIndex(catalog.Services, func(s *catalog.Service) []string { return addressKeys(s.Address) })
)

func addressKeys(text string) []string {
	if address := parseAddress(text); address.IsValid() {
		return []string{address.String()}
	}
	return nil
}

// findOwner returns the first node or service that has the address, and whose needs pass visible.
func findOwner(state *store.Snapshot, address netip.Addr, visible func(...acl.Need) bool) Owner {
	for node := range nodesByAddress.Find(state, address.String()) {
		if visible(acl.NodeRead.OnStored(node.Node)) {
			return Owner{Node: node.Node}
		}
	}
	for service := range servicesByAddress.Find(state, address.String()) {
		if visible(catalog.Instance{Node: catalog.GetNode(state, service.Node), Service: service}.ReadNeeds()) {
			return Owner{Service: service.Service}
		}
	}
	return Owner{}
}
