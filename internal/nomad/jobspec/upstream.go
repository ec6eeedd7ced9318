package jobspec

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

const (
	upstreamPrefix = "connect-upstream-"
	// firstUpstreamPort lies below the usual dynamic ports, which are the same inside an allocation as outside.
	firstUpstreamPort = 18000
)

func init() {
	store.NewFeature(store.Level2, "an upstream's mesh_gateway", func(g api.ConsulMeshGateway) bool { return g.Mode != "" && g.Mode != "none" })
}

// Upstreams returns the upstreams of a service's sidecar.
func Upstreams(s *api.Service) []*api.ConsulUpstream { return proxyOf(s).Upstreams }

// callsMesh reports whether a group has upstreams or a transparent proxy. It may be given a group that has not been scanned.
func callsMesh(group *api.TaskGroup) bool {
	return slices.ContainsFunc(group.Services, func(s *api.Service) bool { return s != nil && len(Upstreams(s)) > 0 || IsTransparent(s) })
}

// UpstreamPort returns the label of the port that an upstream listens on in host mode, where it is scheduled like any other.
func UpstreamPort(u *api.ConsulUpstream) string {
	return strings.TrimSuffix(upstreamPrefix+u.DestinationName+"-"+u.Datacenter, "-")
}

// InnerUpstreamPorts returns the port of each upstream of a group that has a network of its own.
// One without a local_bind_port gets a port that the group does not name otherwise.
func InnerUpstreamPorts(group *api.TaskGroup) map[*api.ConsulUpstream]int {
	if !callsMesh(group) {
		return nil
	}
	taken := map[int]bool{}
	for _, port := range Ports(group) {
		taken[cmp.Or(max(port.To, 0), port.Value)] = true
	}
	var all []*api.ConsulUpstream
	for _, s := range group.Services {
		all = append(all, Upstreams(s)...)
		taken[proxyOf(s).LocalServicePort] = true
		taken[PortNumber(s.PortLabel)] = true
	}
	for _, u := range all {
		taken[u.LocalBindPort] = true
	}
	ports := map[*api.ConsulUpstream]int{}
	next := firstUpstreamPort
	for _, u := range all {
		for taken[next] {
			next++
		}
		ports[u] = cmp.Or(u.LocalBindPort, next)
		taken[ports[u]] = true
	}
	return ports
}

// upstreams checks the upstreams of a sidecar. listeners holds the destination of each address that the group's upstreams have bound so far.
func (p checker) upstreams(group *api.TaskGroup, s *api.Service, listeners map[string]string) {
	for i, u := range Upstreams(s) {
		at := p.nth("upstreams", i)
		at.need(plainName.MatchString(u.DestinationName), "destination_name", "%q must be 1 to 128 letters, digits, dashes and underscores", u.DestinationName)
		at.oneOf("destination_type", cmp.Or(u.DestinationType, "service"), "service", "prepared_query")
		address, err := netip.ParseAddr(cmp.Or(u.LocalBindAddress, "127.0.0.1"))
		at.need(err == nil, "local_bind_address", "must be an IP address")
		at.proxyConfig(u.Config, readUpstreamKey)
		at.in("mesh_gateway").oneOf("mode", cmp.Or(value(u.MeshGateway).Mode, "none"), "none", "local", "remote")
		if !HasOwnNetwork(group) { // its port is checked with the group's
			continue
		}
		within(at, "local_bind_port", u.LocalBindPort, 0, 65535, "")
		listener := fmt.Sprint(address, " ", u.LocalBindPort)
		at.need(u.LocalBindPort == 0 || listeners[listener] == "", "local_bind_port", "%d is already that of the upstream %q", u.LocalBindPort, listeners[listener])
		listeners[listener] = u.DestinationName
		if err == nil && !address.IsLoopback() {
			at.in("local_bind_address").warn("other allocations can reach %s, and so speak as %q: leave local_bind_address out", address, s.Name)
		}
	}
}

// reachesUpstreams refuses a docker task that would run in another network than its group's upstreams.
func (p checker) reachesUpstreams(group *api.TaskGroup, task *api.Task) {
	mode := dockerNetworkOf(task).NetworkMode
	if !callsMesh(group) || JoinsGroupNetwork(group, task) {
		return
	}
	if HasOwnNetwork(group) {
		p.need(false, "network_mode", "%q takes the task out of the group's network, so it could not reach its upstreams: leave it out", mode)
		return
	}
	if mode == HostMode || interpolation.MatchString(mode) {
		return
	}
	for _, s := range group.Services {
		for _, u := range Upstreams(s) {
			if address, _ := netip.ParseAddr(cmp.Or(u.LocalBindAddress, "127.0.0.1")); address.IsLoopback() {
				p.fail(`the container could not reach the upstream %q on the node's loopback: give the group's network mode = "bridge", or the task network_mode = "host"`, u.DestinationName)
				return
			}
		}
	}
}
