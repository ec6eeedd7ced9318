package node

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
)

// DynamicPorts returns the range that dynamic ports come from.
func (n *Node) DynamicPorts() PortRange {
	return PortRange{cmp.Or(n.NodeResources.MinDynamicPort, 20000), cmp.Or(n.NodeResources.MaxDynamicPort, 32000)}
}

// ReservedPorts returns the ports of a host network that no allocation may have.
func (n *Node) ReservedPorts(network string) []PortRange {
	list := n.ReservedResources.Networks.ReservedHostPorts
	if own := n.HostNetworks[network]; own != nil && own.ReservedPorts != "" {
		list = own.ReservedPorts
	}
	ranges, _ := ParsePorts(list) // checked when the node registered
	return ranges
}

// A PortRange includes both its ends.
type PortRange struct{ First, Last int }

// Has reports whether port lies in the range.
func (p PortRange) Has(port int) bool { return p.First <= port && port <= p.Last }

func (p PortRange) valid() bool { return 0 < p.First && p.First <= p.Last && p.Last <= math.MaxUint16 }

// ParsePorts reads a list such as "22,80,8500-8600".
func ParsePorts(list string) ([]PortRange, error) {
	var ranges []PortRange
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.ReplaceAll(item, " ", ""); item == "" {
			continue
		}
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		if ranges = append(ranges, PortRange{first, last}); !ranges[len(ranges)-1].valid() {
			return nil, fmt.Errorf("%.32q is neither a port nor a range of ports", item)
		}
	}
	return ranges, nil
}

func validateNetworks(n *api.Node) error {
	lists := []string{n.ReservedResources.Networks.ReservedHostPorts}
	for _, network := range n.HostNetworks {
		if network == nil {
			return wire.BadRequest("a node's host network cannot be null")
		}
		lists = append(lists, network.ReservedPorts)
	}
	for _, list := range lists {
		if _, err := ParsePorts(list); err != nil {
			return wire.BadRequest("reserved ports: %v", err)
		}
	}
	for _, network := range n.NodeResources.Networks {
		if network == nil {
			return wire.BadRequest("a node's network cannot be null")
		}
	}
	if dynamic := (&Node{Node: *n}).DynamicPorts(); !dynamic.valid() {
		return wire.BadRequest("%d to %d is no range of dynamic ports", dynamic.First, dynamic.Last)
	}
	return nil
}
