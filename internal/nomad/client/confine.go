package client

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/taskenv"
)

// confine adds what only an isolating driver needs to know of a run. It needs the allocation's lock.
func (t *task) confine(run *driver.Task, spec *api.Task, env taskenv.Env) error {
	a := t.a
	run.JobUser, run.Ports, run.Alone = spec.User, a.want.AllocatedResources.Shared.Ports, t.alone()
	job, node := a.want.Job, a.r.self.node.Load()
	run.LabelValues = map[string]string{
		"job_name": *job.Name, "job_id": a.jobID, "parent_job_id": *cmp.Or(job.ParentID, new(string)), "task_group_name": a.want.TaskGroup,
		"task_name": t.name, "namespace": a.namespace, "node_name": node.Name, "node_id": node.ID,
	}
	run.EmitEvent = func(message string) {
		e := event(api.TaskDriverMessage, message, "driver_message", message)
		e.DriverMessage = e.DisplayMessage
		t.tell(e)
	}
	if given := a.want.AllocatedResources.Tasks[t.name]; given != nil {
		memory := given.Memory
		run.Limits = driver.Limits{
			CPU: given.Cpu.CpuShares, Cores: float64(given.Cpu.CpuShares) / a.r.meter.MHzPerCore,
			Memory: memory.MemoryMB << 20, MemoryMax: max(memory.MemoryMB, memory.MemoryMaxMB) << 20,
		}
		if memory.MemoryMaxMB < 0 {
			run.Limits.MemoryMax = 0
		}
	}
	for _, m := range spec.VolumeMounts {
		asked := a.group().Volumes[*m.Volume]
		offered, found := a.r.config.HostVolumes[asked.Source]
		if !found {
			return fmt.Errorf("this node no longer has the host volume %q", asked.Source)
		}
		run.Volumes = append(run.Volumes, driver.Volume{
			Source: offered.Path, Target: path.Clean("/" + env.Expand(*m.Destination)), ReadOnly: offered.ReadOnly || asked.ReadOnly || *m.ReadOnly,
			HostToTask: *m.PropagationMode == api.VolumeMountPropagationHostToTask,
		})
	}
	return nil
}

// alone reports whether the lifecycle keeps every other task from running while this one starts.
func (t *task) alone() bool {
	return t.hook == "" && !slices.ContainsFunc(t.a.tasks, func(other *task) bool {
		return other != t && other.hook != api.TaskLifecycleHookPoststop && (other.hook != api.TaskLifecycleHookPrestart || other.sidecar)
	})
}
