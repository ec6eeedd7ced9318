package jobspec

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// A Port is a port of a group's network block or, in the older form, of one under a task's resources.
type Port struct {
	api.Port
	Task string // empty for the group's
}

// Key tells the port from the others of its group. Two tasks may use one label, and no label holds "=".
func (p Port) Key() string {
	if p.Task == "" {
		return p.Label
	}
	return p.Task + "=" + p.Label
}

// LabelOfKey returns the label of the port with that Key.
func LabelOfKey(key string) string { return key[strings.LastIndex(key, "=")+1:] }

// Ports returns all the ports that an allocation of a prepared group needs. A docker task's port_map stands for their `to`.
func Ports(group *api.TaskGroup) (all []Port) {
	add := func(task string, networks []*api.NetworkResource) {
		for _, network := range networks {
			for _, port := range portsOf(network) {
				all = append(all, Port{port, task})
			}
		}
	}
	add("", group.Networks)
	for _, task := range group.Tasks {
		add(task.Name, value(task.Resources).Networks)
	}
	for _, task := range group.Tasks {
		mapped := dockerNetworkOf(task).PortMap
		for i := 0; i < len(all) && len(mapped) > 0; i++ {
			if port := &all[i]; port.Task == "" || port.Task == task.Name {
				port.To = cmp.Or(port.To, mapped[port.Label])
			}
		}
	}
	return all
}

// PublishedPorts returns the labels of the ports that a docker task asks the engine for:
// those in ports and port_map, and those under its own resources. known are its group's Ports.
func PublishedPorts(task *api.Task, known []Port) (labels []string) {
	config := dockerNetworkOf(task)
	for _, port := range known {
		_, mapped := config.PortMap[port.Label]
		own := port.Task == task.Name && InContainer(task.Driver)
		if own || port.Task == "" && (mapped || slices.Contains(config.Ports, port.Label)) {
			labels = append(labels, port.Label)
		}
	}
	return labels
}

func portsOf(network *api.NetworkResource) []api.Port {
	return slices.Concat(network.ReservedPorts, network.DynamicPorts)
}

// fillPorts sorts a network's ports into static and dynamic ones.
func fillPorts(network *api.NetworkResource) {
	ports := portsOf(network)
	network.ReservedPorts = nil
	network.DynamicPorts = nil
	for _, port := range ports {
		port.HostNetwork = cmp.Or(port.HostNetwork, "default")
		if port.Value != 0 {
			network.ReservedPorts = append(network.ReservedPorts, port)
		} else {
			network.DynamicPorts = append(network.DynamicPorts, port)
		}
	}
}

// fillTaskPorts makes one block of the network blocks under a task's resources. It keeps only their ports.
func fillTaskPorts(r *api.Resources) {
	merged := &api.NetworkResource{}
	for _, network := range r.Networks {
		merged.DynamicPorts = append(merged.DynamicPorts, portsOf(network)...)
	}
	r.Networks = nil
	if merged.HasPorts() {
		fillPorts(merged)
		r.Networks = []*api.NetworkResource{merged}
	}
}

// networks checks a group's network block and its tasks' ports, and returns the labels of all those ports.
func (p checker) networks(group *api.TaskGroup) nameSet {
	p.need(len(group.Networks) <= 1, "network", "may be given only once in a group")
	ofGroup := nameSet{}
	static := map[api.Port]string{}
	count := 0
	for i, network := range group.Networks {
		p.nth("network", i).network(network)
		p.nth("network", i).ports(group, network, ofGroup, static)
		count += len(portsOf(network))
	}
	all := maps.Clone(ofGroup)
	for _, task := range group.Tasks {
		for i, network := range task.Resources.Networks {
			if count += len(portsOf(network)); count > maxList {
				break
			}
			at := p.in("task", task.Name, "resources")
			at.need(Network(group).Mode != NoneMode, "network", `has ports, which nothing could reach in mode "none"`)
			labels := maps.Clone(ofGroup)
			at.nth("network", i).ports(group, network, labels, static)
			maps.Copy(all, labels)
		}
	}
	p.need(count <= maxList, "network", "may have at most %d ports, with those of the group's tasks", maxList)
	return all
}

// ports checks a network's ports. It adds to labels, and to static, which holds the label of each static port.
func (p checker) ports(group *api.TaskGroup, network *api.NetworkResource, labels nameSet, static map[api.Port]string) {
	for _, port := range portsOf(network) {
		at := p.in("port", port.Label)
		if port.Label == "" || len(port.Label) > maxName || !printable(port.Label) || strings.Contains(port.Label, "=") {
			at.fail(`a port's label must be 1 to %d bytes, with no "=" or control character`, maxName)
		} else if labels[port.Label] {
			at.fail("another port has the same label")
		} else {
			labels[port.Label] = true
		}
		within(at, "static", port.Value, 0, 65535, "")
		within(at, "to", port.To, -1, 65535, "")
		at.need(!port.IgnoreCollision || port.Value != 0, "ignore_collision", "is only for static ports")
		at.need(!port.IgnoreCollision || !HasOwnNetwork(group), "ignore_collision", `needs mode "host": a mapped port leads to one allocation`)
		if port.Value != 0 && !port.IgnoreCollision {
			address := api.Port{Value: port.Value, HostNetwork: port.HostNetwork}
			at.need(static[address] == "", "static", "port %d is already taken by %q", port.Value, static[address])
			static[address] = port.Label
		}
	}
}
