package jobspec

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/hashicorp/nomad/api"
)

// DockerNetwork is the part of a docker task's config that says which network it is on, and with which ports.
type DockerNetwork struct {
	NetworkMode string
	Ports       []string
	PortMap     map[string]int // the container's port, by label; 0 for the node's own number
}

// DockerAddresses are the addresses that a container asks for on a network of the engine.
type DockerAddresses struct {
	IPv4, IPv6 netip.Addr
	MAC        net.HardwareAddr
}

var (
	dockerNetworkKeys = []string{"network_mode", "ports", "port_map"}
	dockerAddressKeys = []string{"ipv4_address", "ipv6_address", "mac_address"}
)

// dockerNetworkOf reads a task's config as it was submitted. The result is zero for a driver without containers.
func dockerNetworkOf(task *api.Task) DockerNetwork {
	if !InContainer(task.Driver) {
		return DockerNetwork{}
	}
	return configReader{checker: checker{report: &report{}}, atSubmission: true}.dockerNetwork(task.Config)
}

// pick returns the settings of config that have one of keys.
func pick(config map[string]any, keys []string) map[string]any {
	picked := map[string]any{}
	for _, key := range keys {
		picked[key] = config[key]
	}
	return picked
}

func (r configReader) dockerNetwork(config map[string]any) (n DockerNetwork) {
	var mapped map[string]string
	r.read(pick(config, dockerNetworkKeys), targets{"network_mode": &n.NetworkMode, "ports": &n.Ports, "port_map": &mapped})
	n.PortMap = map[string]int{}
	for _, label := range slices.Sorted(maps.Keys(mapped)) {
		n.PortMap[label] = PortNumber(mapped[label])
		unchanged := mapped[label] == "${NOMAD_PORT_"+label+"}" || mapped[label] == "${NOMAD_HOST_PORT_"+label+"}"
		r.need(n.PortMap[label] > 0 || unchanged, "port_map", "must give %q a number from 1 to 65535, not %q", label, mapped[label])
	}
	return n
}

// PortNumber returns the number that stands in place of a port's label, or 0.
func PortNumber(label string) int {
	number, err := strconv.ParseUint(label, 10, 16)
	if err != nil {
		return 0
	}
	return int(number)
}

func (r configReader) dockerAddresses(config map[string]any) (a DockerAddresses) {
	var v4, v6, mac string
	r.read(pick(config, dockerAddressKeys), targets{"ipv4_address": &v4, "ipv6_address": &v6, "mac_address": &mac})
	a.IPv4, _ = netip.ParseAddr(v4)
	a.IPv6, _ = netip.ParseAddr(v6)
	a.MAC, _ = net.ParseMAC(mac)
	r.need(v4 == "" || a.IPv4.Is4() || r.hasRuntimeValue(v4), "ipv4_address", "must be an IPv4 address, not %q", v4)
	r.need(v6 == "" || a.IPv6.Is6() || r.hasRuntimeValue(v6), "ipv6_address", "must be an IPv6 address, not %q", v6)
	r.need(mac == "" || len(a.MAC) == 6 || r.hasRuntimeValue(mac), "mac_address", `must be like "02:00:00:00:00:01", not %q`, mac)
	return a
}

// dockerInGroup checks a docker task's network settings against its group's.
func (r configReader) dockerInGroup(group *api.TaskGroup, task *api.Task, c Docker) {
	labels := nameSet{}
	for _, network := range slices.Concat(group.Networks, task.Resources.Networks) {
		for _, port := range portsOf(network) {
			labels[port.Label] = true
		}
	}
	joins := JoinsGroupNetwork(group, task)
	for _, label := range c.Ports {
		switch {
		case labels[label] || r.hasRuntimeValue(label):
		case joins: // the group's network maps all its ports, whatever the task names
			r.in("ports").warn("%q in ports is ignored: it is not a port of the group's network block", label)
		default:
			r.need(false, "ports", "names %q, which is not a port of the group's network block", label)
		}
	}
	for _, label := range slices.Sorted(maps.Keys(c.PortMap)) {
		if !labels[label] {
			r.in("port_map").warn("port_map's %q is ignored: neither the task nor its group has such a port", label)
		}
	}
	given := func(key string) bool { return task.Config[key] != nil && task.Config[key] != "" }
	for _, key := range dockerAddressKeys {
		switch {
		case !given(key) || task.Driver == PodmanDriver: // whose default network takes addresses too
		case joins:
			r.need(false, key, "does not go with the group's network mode %q, which gives the allocation its addresses", Network(group).Mode)
		case c.NetworkMode == HostMode || key != "mac_address" && onDefaultDockerNetwork(c.NetworkMode):
			r.need(false, key, "needs a network_mode that names a network made with `docker network create`")
		}
	}
	r.need(c.CpusetCPUs == "" || value(task.Resources.Cores) == 0, "cpuset_cpus", "does not go with resources.cores, which chooses the cores itself")
	if joins && len(c.NetworkAliases) > 0 {
		ignored("the group's network has no name server of its own").report(r.in("network_aliases"), "network_aliases")
	}
	if HasOwnNetwork(group) && !joins && !callsMesh(group) {
		r.in("network_mode").warn("network_mode %q takes the task out of the group's network", c.NetworkMode)
	}
	r.reachesUpstreams(group, task)
}
