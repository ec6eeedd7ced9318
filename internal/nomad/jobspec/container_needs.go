package jobspec

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// This file says what a docker or podman task asks of a client's plugin block, as far as its config alone shows.

// A PluginSetting is a setting in a client's plugin block for docker or podman.
type PluginSetting string

// The settings that a node states in its attributes.
const (
	AllowPrivileged  PluginSetting = "allow_privileged"
	AllowHostNetwork PluginSetting = "allow_host_network"
	AllowOvercommit  PluginSetting = "allow_overcommit"
	EnableVolumes    PluginSetting = "volumes.enabled"
	AllowCaps        PluginSetting = "allow_caps"
	AllowRuntimes    PluginSetting = "allow_runtimes"
)

var settingAttributes = map[PluginSetting]string{
	AllowPrivileged: "privileged.enabled", AllowHostNetwork: "host_network.enabled", AllowOvercommit: "overcommit.enabled",
	EnableVolumes: "volumes.enabled", AllowCaps: "allow_caps", AllowRuntimes: "allow_runtimes",
}

// Attribute names the node attribute for the setting. It is "true" or absent for a switch, and a list has commas.
func (s PluginSetting) Attribute(driver string) string {
	return "driver." + driver + "." + settingAttributes[s]
}

// A ContainerNeed is something in a task's config that a node refuses without a setting.
type ContainerNeed struct {
	What    string
	Setting PluginSetting
	Item    string // that the setting must list, if it is a list
}

// RefusedBy reports whether a node with those attributes is known to refuse it. An older agent does not state all its settings.
func (n ContainerNeed) RefusedBy(driver string, attributes map[string]string) bool {
	_, statesAll := attributes[AllowCaps.Attribute(driver)]
	stated := attributes[n.Setting.Attribute(driver)]
	if n.Item != "" {
		return statesAll && !slices.Contains(strings.Split(stated, ","), n.Item)
	}
	return stated != "true" && (statesAll || n.What == "privileged" || n.Setting == EnableVolumes)
}

// Privileges lists the settings that weaken a container's isolation on any node, and so need allow_privileged.
func (c Docker) Privileges() (asked []string) {
	privileged := func(isAsked bool, what string) {
		if isAsked {
			asked = append(asked, what)
		}
	}
	privileged(c.Privileged, "privileged")
	privileged(len(c.Devices) > 0, "devices")
	for _, mode := range [][2]string{{"pid_mode", c.PIDMode}, {"ipc_mode", c.IPCMode}, {"uts_mode", c.UTSMode}, {"userns_mode", c.UsernsMode}, {"cgroupns", c.Cgroupns}} {
		privileged(!slices.Contains([]string{"", "private", "none", "shareable"}, mode[1]), fmt.Sprintf("%s %q", mode[0], mode[1]))
	}
	privileged(strings.Contains(c.NetworkMode, ":"), fmt.Sprintf("network_mode %q", c.NetworkMode)) // container:NAME
	for _, option := range c.SecurityOpt {
		tightens := slices.Contains([]string{"no-new-privileges", "no-new-privileges:true", "no-new-privileges=true"}, option)
		privileged(!tightens, fmt.Sprintf("security_opt %.64q", option))
	}
	for _, m := range c.Mounts {
		privileged(strings.HasSuffix(m.Propagation, "shared"), "a mount that spreads to the host")
	}
	return asked
}

// Shared returns what docker's checks are to see of a podman task. The modes that stay within its allocation need no permission, and are left out.
func (c Podman) Shared() Docker {
	shared := c.Docker
	shared.LogType = ""
	shared.LogOptions = nil
	if _, joins := JoinedTask(c.NetworkMode); joins {
		shared.NetworkMode = ""
	}
	if _, joins := JoinedTask(c.IPCMode); joins {
		shared.IPCMode = ""
	}
	if mode, _, _ := strings.Cut(c.Userns, ":"); !slices.Contains([]string{"auto", "keep-id", "nomap"}, mode) {
		shared.UsernsMode = c.Userns
	}
	return shared
}

// ContainerNeeds returns the needs of a prepared task, which has none unless it runs in a container.
// It leaves out what only a node can work out, such as a value with a variable in it.
func ContainerNeeds(task *api.Task) (needs []ContainerNeed) {
	need := func(asked bool, what string, setting PluginSetting) {
		if asked {
			needs = append(needs, ContainerNeed{What: what, Setting: setting})
		}
	}
	var c Docker
	switch task.Driver {
	case DockerDriver:
		c, _ = DecodeDocker(task.Config) // a value that a variable spoils is left empty
	case PodmanDriver:
		podman, _ := DecodePodman(task.Config)
		c = podman.Shared()
		need(podman.Systemd == "true" || podman.Systemd == "always", "systemd", AllowPrivileged)
	default:
		return nil
	}
	for _, what := range c.Privileges() {
		need(true, what, AllowPrivileged)
	}
	for _, m := range task.VolumeMounts {
		need(value(m.PropagationMode) == "bidirectional", `propagation_mode "bidirectional"`, AllowPrivileged)
	}
	need(c.NetworkMode == HostMode, `network_mode "host"`, AllowHostNetwork)
	need(len(c.StorageOpt) > 0, "storage_opt", AllowOvercommit)
	need(c.VolumeDriver != "", "volume_driver", EnableVolumes)
	for _, m := range c.Mounts {
		need(m.Type == "volume", fmt.Sprintf("the engine's volume at %.200q", m.Target), EnableVolumes)
		need(m.Type == "bind" && leavesAllocation(m.Source), fmt.Sprintf("mounting %.200q", m.Source), EnableVolumes)
	}
	for _, name := range c.CapAdd.Names() {
		needs = append(needs, ContainerNeed{"the capability " + name, AllowCaps, name})
	}
	if c.Runtime != "" {
		needs = append(needs, ContainerNeed{fmt.Sprintf("the runtime %.64q", c.Runtime), AllowRuntimes, c.Runtime})
	}
	return slices.DeleteFunc(needs, func(n ContainerNeed) bool { return strings.Contains(n.What, "${") })
}

// leavesAllocation reports whether a mount's source lies outside the allocation's directory. A relative one starts from the task's.
func leavesAllocation(source string) bool {
	return path.IsAbs(source) || strings.HasPrefix(path.Clean(source)+"/", "../../")
}
