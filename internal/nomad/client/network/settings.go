// Package network gives allocations network namespaces of their own.
//
// A CNI plugin connects each namespace. For the mode cni/NAME, the operator's configuration
// says which. For bridge mode they are bridge and host-local, and this package writes the NAT
// rules itself, in one nftables transaction: the portmap and firewall plugins run iptables
// dozens of times for each allocation, and cannot undo a set-up that was cut short.
//
// Before anything is made, a record of it is written to the disk. It holds all that the undoing
// needs, and is removed last. So whenever an agent dies, the next one can remove what it left.
package network

import (
	"net/netip"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"
)

// Settings are what Nomad's client block says of allocations' networks.
type Settings struct {
	CNIPath      string `key:"cni_path"` // directories, with colons between them
	CNIConfigDir string `key:"cni_config_dir"`

	BridgeName string       `key:"bridge_network_name" json:"BridgeNetworkName"`
	Subnet     netip.Prefix `key:"bridge_network_subnet" json:"BridgeNetworkSubnet"`
	SubnetIPv6 netip.Prefix `key:"bridge_network_subnet_ipv6" json:"BridgeNetworkSubnetIPv6"` // invalid unless configured
	Hairpin    bool         `key:"bridge_network_hairpin_mode" json:"BridgeNetworkHairpinMode"`

	// BindWildcard is nil unless it is configured. See Reach.
	BindWildcard *bool `key:"bind_wildcard_default_host_network" json:"BindWildcardDefaultHostNetwork"`
}

// DefaultSettings are Nomad's, with the directories where Linux distributions put the plugins.
var DefaultSettings = Settings{
	CNIPath: "/opt/cni/bin:/usr/libexec/cni:/usr/lib/cni", CNIConfigDir: "/opt/cni/config",
	BridgeName: "nomad", Subnet: netip.MustParsePrefix("172.26.64.0/20"),
}

// A Reach says on which of the node's addresses a port is mapped.
type Reach int

// The reaches.
const (
	OwnAddressOnly Reach = iota
	AlsoLoopback
	AllAddresses
)

// Reach returns the reach for a client that has or lacks host networks, and a network_interface of its own choice.
// Nomad maps on all addresses in spite of the latter, which opens a private network's ports to a public one.
func (s Settings) Reach(hostNetworks, namedInterface bool) Reach {
	switch {
	case hostNetworks || s.BindWildcard != nil && !*s.BindWildcard:
		return OwnAddressOnly
	case namedInterface && s.BindWildcard == nil:
		return AlsoLoopback
	}
	return AllAddresses
}

// Config is what a Manager works with.
type Config struct {
	Settings
	Reach  Reach
	Owner  string // tells this client's networks from those of others on the machine
	BootID string
	Dev    bool // the networks end with the agent
	Logger hclog.Logger
}

// A Request describes the network of one allocation. Nothing in it is left to interpolate.
type Request struct {
	AllocID string
	Mode    string
	Ports   []api.PortMapping
	Args    [][2]string // for CNI_ARGS
	// Redirect is nil unless the allocation has a transparent proxy.
	Redirect *Redirect
	// LowPorts lets any user listen on the ports below 1024.
	LowPorts bool
	// Running says that tasks run in the network. InUse holds their namespaces, such as /proc/PID/ns/net, unless it is Intact.
	Running bool
	InUse   []string
}

// A Redirect says which of an allocation's connections go to its transparent proxy.
type Redirect struct {
	UID                       uint32 // the proxy's
	InboundPort, OutboundPort uint16
	DNSPort                   uint16 // 0 leaves DNS alone
	// OpenPorts are reached from outside without the proxy.
	OpenPorts []uint16
	// These go out without the proxy.
	ExcludedPorts []uint16
	ExcludedCIDRs []netip.Prefix
	ExcludedUIDs  []uint32
}

// An Offer is what the node can give allocations.
type Offer struct {
	Modes      []string
	Attributes map[string]string // with the reasons for the modes that it lacks
}

const (
	pluginAttribute  = "plugins.cni.version."
	hairpinAttribute = "nomad.bridge.hairpin_mode"
)

// Path returns where an allocation's namespace is mounted, which is where `ip netns` finds it.
func Path(allocID string) string { return "/run/netns/" + allocID }
