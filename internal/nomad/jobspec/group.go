package jobspec

import (
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// maxAmount bounds MHz and MB, so that a sum over every task of every
// allocation stays far inside an int64.
const maxAmount = 1 << 30

func (p checker) group(job *api.Job, group *api.TaskGroup) {
	p.need(!onEveryNode(job) || *group.Count <= 1, "count", "must be 0 or 1 in a %s job, which runs once on every node", *job.Type)
	p.placement(job, group.Constraints, group.Affinities, group.Spreads)
	p.policies(job, group)
	within(p.in("ephemeral_disk"), "size", *group.EphemeralDisk.SizeMB, 10, maxAmount, " MB")
	atLeast(p, "shutdown_delay", value(group.ShutdownDelay), 0)
	if group.Scaling != nil {
		p.in("scaling").scaling(group.Scaling, *group.Count)
	}
	p.volumes(group)
	ports := p.networks(group.Networks)
	p.services(group, group.Services, ports)
	p.connect(group)

	names := nameSet{}
	var leaders, main int
	for _, task := range group.Tasks {
		at := p.in("task", task.Name)
		at.directoryName("task", task.Name, names)
		if strings.EqualFold(task.Name, "alloc") {
			at.fail("the name is taken by the directory that a group's tasks share")
		}
		at.task(job, group, task)
		at.services(group, task.Services, ports)
		if task.Leader {
			leaders++
			at.need(leaders == 1, "leader", "is already set on another task of the group")
		}
		if task.Lifecycle == nil {
			main++
		}
	}
	if len(group.Tasks) == 0 {
		p.fail("the group has no task")
	} else if main == 0 {
		p.fail("the group has no main task: one must be without a lifecycle block")
	}
}

func (p checker) scaling(s *api.ScalingPolicy, count int) {
	p.oneOf("type", s.Type, api.ScalingPolicyTypeHorizontal)
	atLeast(p, "min", *s.Min, 0)
	switch {
	case s.Max == nil:
		p.need(false, "max", "is missing")
	case *s.Max < *s.Min:
		p.need(false, "max", "%d is less than min %d", *s.Max, *s.Min)
	default:
		p.need(int64(count) >= *s.Min, "min", "%d is more than the group's count of %d", *s.Min, count)
		p.need(int64(count) <= *s.Max, "max", "%d is less than the group's count of %d", *s.Max, count)
	}
}

// networks returns the labels of the group's ports.
func (p checker) networks(networks []*api.NetworkResource) nameSet {
	p.need(len(networks) <= 1, "network", "may be given only once in a group")
	labels := nameSet{}
	taken := map[api.Port]string{}
	for i, network := range networks {
		ports := slices.Concat(network.ReservedPorts, network.DynamicPorts)
		p.need(len(ports) <= maxList, "network", "may have at most %d ports", maxList)
		for _, port := range ports {
			at := p.nth("network", i).in("port", port.Label)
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
			if port.Value != 0 && !port.IgnoreCollision {
				address := api.Port{Value: port.Value, HostNetwork: port.HostNetwork}
				at.need(taken[address] == "", "static", "port %d is already taken by %q", port.Value, taken[address])
				taken[address] = port.Label
			}
		}
	}
	return labels
}
