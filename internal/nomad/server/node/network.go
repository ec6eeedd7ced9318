package node

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/server/state"
)

func validateNetworks(n *api.Node) error {
	lists := []string{n.ReservedResources.Networks.ReservedHostPorts}
	for _, network := range n.HostNetworks {
		if network == nil {
			return wire.BadRequest("a node's host network cannot be null")
		}
		lists = append(lists, network.ReservedPorts)
	}
	for _, list := range lists {
		if _, err := state.ParsePorts(list); err != nil {
			return wire.BadRequest("reserved ports: %v", err)
		}
	}
	for _, network := range n.NodeResources.Networks {
		if network == nil {
			return wire.BadRequest("a node's network cannot be null")
		}
	}
	if dynamic := (&state.Node{Node: *n}).DynamicPorts(); !dynamic.Valid() {
		return wire.BadRequest("%d to %d is no range of dynamic ports", dynamic.First, dynamic.Last)
	}
	return nil
}
