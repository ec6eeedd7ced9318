package jobspec

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/pattern"
)

// The modes of a group's network. CNIPrefix and the name of a CNI network are one too.
const (
	HostMode   = "host"
	BridgeMode = "bridge"
	NoneMode   = "none"
	CNIPrefix  = "cni/"
)

const (
	maxDNSEntries = 64 // servers, search domains or options
	maxCNIArgs    = 64
	maxCNIValue   = 4096 // bytes
)

var (
	cniName  = pattern.New(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,127}$`) // as the CNI specification has it
	hostname = pattern.New(`^[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,63}$`) // Linux holds 64 bytes
)

// Network returns a prepared group's network block. A group without one is in host mode.
func Network(group *api.TaskGroup) api.NetworkResource {
	var network api.NetworkResource
	if len(group.Networks) > 0 {
		network = value(group.Networks[0])
	}
	network.Mode = cmp.Or(network.Mode, HostMode)
	return network
}

// HasOwnNetwork reports whether each allocation of a prepared group has a network namespace of its own.
func HasOwnNetwork(group *api.TaskGroup) bool { return Network(group).Mode != HostMode }

// JoinsGroupNetwork reports whether a task runs in its allocation's network namespace.
// A container does not if it names a network of the engine, or the host's. One that joins another task's does if that task does.
func JoinsGroupNetwork(group *api.TaskGroup, task *api.Task) bool {
	mode := dockerNetworkOf(task).NetworkMode
	if name, joins := JoinedTask(mode); joins && task.Driver == PodmanDriver && taskNamed(group, name) != nil {
		mode = dockerNetworkOf(taskNamed(group, name)).NetworkMode
	}
	return HasOwnNetwork(group) && onDefaultDockerNetwork(mode)
}

func onDefaultDockerNetwork(mode string) bool {
	return mode == "" || mode == "default" || mode == "bridge"
}

// NetworkModes returns the modes that a prepared group uses, which its namespace must allow.
// A task outside the group's own network is in host mode, whatever the network block says, unless it has no network at all.
func NetworkModes(group *api.TaskGroup) (modes []string) {
	if len(group.Networks) > 0 {
		modes = append(modes, Network(group).Mode)
	}
	for _, task := range group.Tasks {
		if !JoinsGroupNetwork(group, task) && dockerNetworkOf(task).NetworkMode != NoneMode {
			return slices.Compact(append(modes, HostMode))
		}
	}
	return modes
}

// DefaultToHostMode gives host mode to the groups that would get bridge mode by default.
// It is for a job that has not been prepared, in a cluster that cannot store bridge mode yet.
func DefaultToHostMode(job *api.Job) {
	for _, group := range job.TaskGroups {
		if group != nil && callsMesh(group) {
			setDefaultMode(group, HostMode)
		}
	}
}

func setDefaultMode(group *api.TaskGroup, mode string) {
	if len(group.Networks) == 0 {
		group.Networks = []*api.NetworkResource{{}}
	}
	if network := group.Networks[0]; network != nil {
		network.Mode = cmp.Or(network.Mode, mode)
	}
}

// fillNetwork fills in a group's network block, once that has its sidecars' ports.
func fillNetwork(network *api.NetworkResource) {
	network.Mode = cmp.Or(network.Mode, HostMode)
	if network.Mode == HostMode { // warnOfIgnoredNetworks has reported them
		network.Hostname = ""
		network.CNI = nil
	}
	if dns := value(network.DNS); dns.Servers == nil && dns.Searches == nil && dns.Options == nil {
		network.DNS = nil
	}
	fillPorts(network)
}

// warnOfIgnoredNetworks warns of the settings that fillJob will drop.
func (p checker) warnOfIgnoredNetworks(job *api.Job) {
	warn := func(at checker, n *api.NetworkResource, why string, more map[string]bool) {
		more["hostname"] = n.Hostname != ""
		more["cni"] = n.CNI != nil
		for _, name := range slices.Sorted(maps.Keys(more)) {
			if more[name] {
				ignored(why).report(at.in(name), name)
			}
		}
	}
	for _, group := range job.TaskGroups {
		at := p.in("group", value(group.Name))
		for i, n := range group.Networks {
			if n.Mode == HostMode || n.Mode == "" && !callsMesh(group) {
				warn(at.nth("network", i), n, `it needs mode "bridge" or "cni/NAME"`, map[string]bool{})
			}
		}
		for _, task := range group.Tasks {
			for i, n := range value(task.Resources).Networks {
				more := map[string]bool{"mode": n.Mode != "" && n.Mode != HostMode, "dns": n.DNS != nil}
				warn(at.in("task", task.Name, "resources").nth("network", i), n, "it belongs in the group's network block", more)
			}
		}
	}
}

// network checks a group's network block, but for its ports.
func (p checker) network(n *api.NetworkResource) {
	name, isCNI := strings.CutPrefix(n.Mode, CNIPrefix)
	if isCNI {
		p.need(cniName.MatchString(name), "mode", "must name a CNI network in letters, digits, dots, dashes and underscores, not %q", name)
	} else {
		p.oneOf("mode", n.Mode, HostMode, BridgeMode, NoneMode, CNIPrefix+"NAME")
	}
	p.need(n.Mode != NoneMode || !n.HasPorts(), "mode", `"none" does not go with ports or sidecars, which nothing could reach`)
	p.need(n.Mode != NoneMode || n.CNI == nil, "mode", `"none" does not go with a cni block`)
	p.networkValues(n, interpolation.MatchString)
}

// CheckNetwork checks a network block whose run-time values are filled in. The error is Faults.
func CheckNetwork(n *api.NetworkResource) error {
	p := checker{report: &report{}, path: []string{"network", ""}}
	p.networkValues(n, func(string) bool { return false })
	if p.faults != nil {
		return p.faults
	}
	return nil
}

// networkValues checks the settings that may hold run-time values, except those that unknown accepts.
func (p checker) networkValues(n *api.NetworkResource, unknown func(string) bool) {
	p.need(n.Hostname == "" || hostname.MatchString(n.Hostname) || unknown(n.Hostname),
		"hostname", "must be up to 64 letters, digits, dots, dashes and underscores, not %q", n.Hostname)

	dns := value(n.DNS)
	at := p.in("dns")
	for _, server := range dns.Servers {
		address, err := netip.ParseAddr(server)
		at.need(err == nil && isWord(server) || unknown(server), "servers", "has %q, which is not an IP address", server)
		if address.IsLoopback() && n.Mode != HostMode {
			at.in("servers").warn("%s is the allocation's own loopback, not the node's", server)
		}
	}
	for _, word := range dns.Searches {
		at.need(isWord(word) || unknown(word), "searches", "has %q, which is not a domain", word)
	}
	for _, word := range dns.Options {
		at.need(isWord(word) || unknown(word), "options", `has %q, which is not one option, such as "ndots:2"`, word)
	}
	if max(len(dns.Servers), len(dns.Searches), len(dns.Options)) > maxDNSEntries {
		at.fail("servers, searches and options may each hold at most %d entries", maxDNSEntries)
	}

	args := value(n.CNI).Args
	at = p.in("cni")
	at.need(len(args) <= maxCNIArgs, "args", "may have at most %d keys", maxCNIArgs)
	for _, key := range slices.Sorted(maps.Keys(args)) {
		if err := CheckCNIArg(key, args[key]); err != nil {
			at.need(false, "args", "%v", err)
		}
		// A plugin may take these for the allocation's identity.
		at.need(!slices.Contains(ownCNIArgs, strings.ToUpper(key)), "args", "cannot set %s, which the node sets", key)
		isAddress := strings.EqualFold(key, "MAC") || strings.EqualFold(key, "IP")
		at.need(n.Mode != BridgeMode || !isAddress, "args", "cannot set %s on the bridge, where it could be another allocation's", key)
	}
}

var ownCNIArgs = []string{"IGNOREUNKNOWN", "NOMAD_REGION", "NOMAD_NAMESPACE", "NOMAD_JOB_ID", "NOMAD_GROUP_NAME", "NOMAD_ALLOC_ID"}

// CheckCNIArg says why CNI_ARGS, which is written as "A=1;B=2", cannot carry a key and its value.
func CheckCNIArg(key, value string) error {
	if !isWord(key) || !printable(value) || len(value) > maxCNIValue || strings.ContainsAny(key+value, ";=") {
		return fmt.Errorf(`%.64q needs a one-word key and a value of up to %d bytes, with no ";" or "=" in either`, key, maxCNIValue)
	}
	return nil
}

func isWord(text string) bool {
	return text != "" && len(text) <= maxName && printable(text) && !strings.ContainsFunc(text, unicode.IsSpace)
}
