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

// addIsolation adds what only an isolating driver needs to know of a run. It needs the allocation's lock.
func (t *taskRunner) addIsolation(run *driver.Task, spec *api.Task, env taskenv.Env) error {
	a := t.alloc
	run.JobUser = spec.User
	run.Ports = a.assignment.AllocatedResources.Shared.Ports
	run.Alone = t.alone()
	job := a.assignment.Job
	node := a.client.node.current.Load()
	run.LabelValues = map[string]string{
		"job_name": *job.Name, "job_id": a.jobID, "parent_job_id": *cmp.Or(job.ParentID, new(string)), "task_group_name": a.assignment.TaskGroup,
		"task_name": t.name, "namespace": a.namespace, "node_name": node.Name, "node_id": node.ID,
	}
	run.EmitEvent = func(message string) {
		e := event(api.TaskDriverMessage, message, "driver_message", message)
		e.DriverMessage = e.DisplayMessage
		t.emit(e)
	}
	if given := a.assignment.AllocatedResources.Tasks[t.name]; given != nil {
		memory := given.Memory
		run.Limits = driver.Limits{
			CPU: given.Cpu.CpuShares, Cores: float64(given.Cpu.CpuShares) / a.client.meter.MHzPerCore,
			Memory: memory.MemoryMB << 20, MemoryMax: max(memory.MemoryMB, memory.MemoryMaxMB) << 20,
		}
		if memory.MemoryMaxMB < 0 {
			run.Limits.MemoryMax = 0
		}
	}
	for _, m := range spec.VolumeMounts {
		asked := a.group().Volumes[*m.Volume]
		offered, found := a.client.config.HostVolumes[asked.Source]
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
func (t *taskRunner) alone() bool {
	return t.lifecycle == "" && !slices.ContainsFunc(t.alloc.tasks, func(other *taskRunner) bool {
		return other != t && other.lifecycle != api.TaskLifecycleHookPoststop && (other.lifecycle != api.TaskLifecycleHookPrestart || other.sidecar)
	})
}
