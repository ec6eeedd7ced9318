package state

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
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

// Valid reports whether the range holds at least one port, and nothing but ports.
func (p PortRange) Valid() bool { return 0 < p.First && p.First <= p.Last && p.Last <= math.MaxUint16 }

// ParsePorts reads a list such as "22,80,8500-8600".
func ParsePorts(list string) ([]PortRange, error) {
	var ranges []PortRange
	for item := range strings.SplitSeq(list, ",") {
		item = strings.ReplaceAll(item, " ", "")
		if item == "" {
			continue
		}
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		span := PortRange{first, last}
		if !span.Valid() {
			return nil, fmt.Errorf("%.32q is neither a port nor a range of ports", item)
		}
		ranges = append(ranges, span)
	}
	return ranges, nil
}
