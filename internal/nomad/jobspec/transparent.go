package jobspec

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

const (
	defaultProxyUID     = "101"
	defaultOutboundPort = 15001
	// TransparentDNSPort is where a transparent proxy answers DNS, on the allocation's loopback.
	TransparentDNSPort = 15053
	maxExclusions      = 64 // in each list of a transparent_proxy block
)

func init() {
	store.NewFeature(store.Level2, "a transparent_proxy block", func(p api.ConsulProxy) bool { return p.TransparentProxy != nil })
}

// A Transparent is a group's transparent_proxy block, with its defaults.
type Transparent struct {
	UID          uint32
	OutboundPort uint16
	DNS          bool
	// ProxyPort is the label of the sidecar's port.
	ProxyPort string
	// OpenPorts are the labels and numbers of the ports that are reached without the mesh.
	OpenPorts     []string
	ExcludedPorts []uint16
	ExcludedCIDRs []netip.Prefix
	ExcludedUIDs  []uint32
}

// IsTransparent reports whether a service's sidecar has a transparent_proxy block.
func IsTransparent(s *api.Service) bool { return s != nil && proxyOf(s).TransparentProxy != nil }

// TransparentProxy returns the transparent proxy of a prepared group, or nil.
func TransparentProxy(group *api.TaskGroup) *Transparent {
	i := slices.IndexFunc(group.Services, IsTransparent)
	if i < 0 {
		return nil
	}
	s := group.Services[i]
	block := proxyOf(s).TransparentProxy
	t := &Transparent{
		OutboundPort: cmp.Or(block.OutboundPort, defaultOutboundPort), DNS: !block.NoDNS, ProxyPort: ProxyPort(s),
		OpenPorts: slices.Clone(block.ExcludeInboundPorts), ExcludedPorts: block.ExcludeOutboundPorts,
	}
	t.UID, _ = parseUID(cmp.Or(block.UID, defaultProxyUID))
	for _, path := range ExposedPaths(s) {
		t.OpenPorts = append(t.OpenPorts, path.ListenerPort)
	}
	for _, port := range Network(group).ReservedPorts {
		t.OpenPorts = append(t.OpenPorts, port.Label)
	}
	for _, text := range block.ExcludeOutboundCIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			t.ExcludedCIDRs = append(t.ExcludedCIDRs, prefix.Masked())
		}
	}
	for _, text := range block.ExcludeUIDs {
		if uid, ok := parseUID(text); ok {
			t.ExcludedUIDs = append(t.ExcludedUIDs, uid)
		}
	}
	return t
}

// transparentSettings returns, as text, what the rules of a group's transparent proxy are made from.
func transparentSettings(group *api.TaskGroup) string {
	if t := TransparentProxy(group); t != nil {
		return fmt.Sprintf("%+v", *t)
	}
	return ""
}

func parseUID(text string) (uint32, bool) {
	uid, err := strconv.ParseUint(text, 10, 31)
	return uint32(uid), err == nil
}

// transparent checks the transparent_proxy block of a service.
func (p checker) transparent(group *api.TaskGroup, s *api.Service) {
	block := proxyOf(s).TransparentProxy
	if max(len(block.ExcludeInboundPorts), len(block.ExcludeOutboundPorts), len(block.ExcludeOutboundCIDRs), len(block.ExcludeUIDs)) > maxExclusions {
		p.fail("each list of exclusions may hold at most %d entries", maxExclusions)
		return
	}
	for other := range Services(group) {
		if other != s && other.Connect != nil {
			p.fail("the group can have no other connect block, and the service %q has one", other.Name)
			return
		}
	}
	network := Network(group)
	if network.Mode != BridgeMode {
		p.fail(`it needs the network mode "bridge", not %q`, network.Mode)
	}
	p.need(block.NoDNS || network.DNS == nil, "no_dns", "must be set if the group's network has a dns block")
	p.exclusions(group, block)

	t := TransparentProxy(group)
	uid, isNumber := parseUID(cmp.Or(block.UID, defaultProxyUID))
	p.need(isNumber && uid != 0, "uid", "must be the number of a user other than root, not %q", block.UID)
	for _, task := range group.Tasks {
		user, _, _ := strings.Cut(task.User, ":")
		own, isNumber := parseUID(user)
		p.need(!isNumber || own != uid, "uid", "%d is also the user of the task %q, whose connections would not go to the proxy", uid, task.Name)
	}
	p.loopbackPorts(group, s, t)
	for _, c := range s.Checks {
		label := cmp.Or(c.PortLabel, s.PortLabel)
		open := slices.ContainsFunc(t.OpenPorts, func(other string) bool {
			return other == label || cmp.Or(innerPort(group, other), -1) == innerPort(group, label)
		})
		if c.Type != "script" && !c.Expose && !open && label != t.ProxyPort {
			p.warn("the check %q will reach the sidecar and not the task: give it expose = true, or add its port to exclude_inbound_ports", c.Name)
		}
	}
}

func (p checker) exclusions(group *api.TaskGroup, block *api.ConsulTransparentProxy) {
	for _, label := range block.ExcludeInboundPorts {
		_, known := groupPort(group, label)
		p.need(known || PortNumber(label) != 0, "exclude_inbound_ports", "has %q, which is neither a number nor a port of the group's network block", label)
	}
	p.need(!slices.Contains(block.ExcludeOutboundPorts, 0), "exclude_outbound_ports", "has 0, which is not a port")
	for _, text := range block.ExcludeOutboundCIDRs {
		_, err := netip.ParsePrefix(text)
		p.need(err == nil, "exclude_outbound_cidrs", `has %q, which is not a subnet such as "10.0.0.0/8"`, text)
	}
	for _, text := range block.ExcludeUIDs {
		_, ok := parseUID(text)
		p.need(ok, "exclude_uids", "has %q, which is not the number of a user", text)
	}
}

// loopbackPorts refuses a group that uses a port on which its transparent proxy must listen.
func (p checker) loopbackPorts(group *api.TaskGroup, s *api.Service, t *Transparent) {
	used := []int{PortNumber(s.PortLabel), proxyOf(s).LocalServicePort}
	for _, port := range Ports(group) {
		used = append(used, cmp.Or(max(port.To, 0), port.Value))
	}
	for _, port := range InnerUpstreamPorts(group) {
		used = append(used, port)
	}
	if t.DNS {
		p.need(!slices.Contains(used, TransparentDNSPort), "no_dns", "must be set if the group uses port %d, where the proxy answers DNS", TransparentDNSPort)
		used = append(used, TransparentDNSPort)
	}
	atLeast(p, "outbound_port", t.OutboundPort, firstUnprivilegedPort)
	p.need(!slices.Contains(used, int(t.OutboundPort)), "outbound_port", "%d has another use in the group", t.OutboundPort)
}
