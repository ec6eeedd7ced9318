package jobspec

import (
	"strings"

	"github.com/hashicorp/nomad/api"
)

// maxAmount bounds MHz and MB, so that a sum over every task of every
// allocation stays far inside an int64.
const maxAmount = 1 << 30

func (p checker) group(job *api.Job, group *api.TaskGroup) {
	p.placement(job, group.Constraints, group.Affinities, group.Spreads)
	p.policies(job, group)
	p.disconnect(job, group)
	within(p.in("ephemeral_disk"), "size", *group.EphemeralDisk.SizeMB, 10, maxAmount, " MB")
	atLeast(p, "shutdown_delay", value(group.ShutdownDelay), 0)
	p.volumes(job, group)
	p.hostVolumeModes(job, group)
	ports := p.networks(group)
	p.services(group, group.Services, ports)
	p.connect(group)
	p.devices(group)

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
