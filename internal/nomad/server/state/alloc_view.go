package state

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/store"
)

func (a *Alloc) desiredStatus() string {
	switch {
	case a.PreemptedBy != "":
		return api.AllocDesiredStatusEvict
	case a.Stopped:
		return api.AllocDesiredStatusStop
	}
	return api.AllocDesiredStatusRun
}

func (a *Alloc) deploymentStatus() *api.AllocDeploymentStatus {
	switch h := a.Health; {
	case h != nil:
		return &api.AllocDeploymentStatus{Healthy: &h.Healthy, Timestamp: h.Time, ModifyIndex: h.Index, Canary: a.Canary}
	case a.Canary:
		return &api.AllocDeploymentStatus{Canary: true}
	}
	return nil
}

func (a *Alloc) rescheduleTracker() *api.RescheduleTracker {
	if len(a.Reschedules) == 0 {
		return nil
	}
	tracker := new(api.RescheduleTracker)
	for i := range a.Reschedules {
		tracker.Events = append(tracker.Events, &a.Reschedules[i].RescheduleEvent)
	}
	return tracker
}

// Stub returns the allocation as lists show it.
func (a *Alloc) Stub() *api.AllocationListStub {
	return &api.AllocationListStub{
		ID: a.ID, EvalID: a.EvalID, Name: a.Name(), Namespace: a.Job.Namespace, NodeID: a.NodeID, NodeName: a.NodeName,
		JobID: a.Job.ID, JobType: a.JobType, JobVersion: a.JobVersion, TaskGroup: a.Group,
		DesiredStatus: a.desiredStatus(), DesiredDescription: a.StopReason, ClientStatus: a.Status, ClientDescription: a.Description,
		TaskStates: a.Tasks.Unpack(), DeploymentStatus: a.deploymentStatus(), FollowupEvalID: a.FollowupEvalID, NextAllocation: a.Next,
		RescheduleTracker: a.rescheduleTracker(), PreemptedAllocations: a.Preempted, PreemptedByAllocation: a.PreemptedBy,
		CreateIndex: a.CreateIndex, ModifyIndex: a.ModifyIndex, CreateTime: a.CreateTime, ModifyTime: a.ModifyTime,
	}
}

// View returns the whole allocation as clients see it, with its job.
func (a *Alloc) View(s *store.Snapshot) *api.Allocation { return a.ViewOf(a.Spec(s)) }

// ViewOf is View for a caller that holds the allocation's Spec.
func (a *Alloc) ViewOf(spec *api.Job) *api.Allocation {
	view := a.ViewForNode(spec)
	view.TaskStates = a.Tasks.Unpack()
	view.Metrics = a.metrics()
	a.addOldResources(view)
	return view
}

// ViewForNode is ViewOf without the parts that no release of the client reads.
func (a *Alloc) ViewForNode(spec *api.Job) *api.Allocation {
	flag := func(set bool) *bool {
		if set {
			return &set
		}
		return nil
	}
	view := &api.Allocation{
		ID: a.ID, EvalID: a.EvalID, Name: a.Name(), Namespace: a.Job.Namespace, NodeID: a.NodeID, NodeName: a.NodeName,
		JobID: a.Job.ID, Job: spec, TaskGroup: a.Group, NetworkStatus: a.Network.View(),
		DesiredStatus: a.desiredStatus(), DesiredDescription: a.StopReason, ClientStatus: a.Status, ClientDescription: a.Description,
		DesiredTransition: api.DesiredTransition{
			Migrate: flag(a.Migrate), MigrateDisablePlacement: flag(a.Final),
			Reschedule: flag(a.ForceReschedule), ForceReschedule: flag(a.ForceReschedule), NoShutdownDelay: flag(a.NoShutdownDelay),
		},
		DeploymentID: a.DeploymentID, DeploymentStatus: a.deploymentStatus(), FollowupEvalID: a.FollowupEvalID,
		PreviousAllocation: a.Previous, NextAllocation: a.Next, RescheduleTracker: a.rescheduleTracker(),
		PreemptedAllocations: a.Preempted, PreemptedByAllocation: a.PreemptedBy,
		CreateIndex: a.CreateIndex, ModifyIndex: a.ModifyIndex, AllocModifyIndex: a.WantIndex, CreateTime: a.CreateTime, ModifyTime: a.ModifyTime,
	}
	group := view.Job.LookupTaskGroup(a.Group)
	view.AllocatedResources = a.AllocatedResources(group)
	return view
}

// addOldResources repeats AllocatedResources in Nomad's older spelling.
//
//nolint:staticcheck // Nomad's CLI still reads these fields
func (a *Alloc) addOldResources(view *api.Allocation) {
	view.Resources = oldResources(a.Load.CPU, a.Load.MemoryMB, 0, a.Load.DiskMB)
	view.Resources.Networks = view.AllocatedResources.Shared.Networks
	view.TaskResources = map[string]*api.Resources{}
	for name, task := range view.AllocatedResources.Tasks {
		view.TaskResources[name] = oldResources(task.Cpu.CpuShares, task.Memory.MemoryMB, task.Memory.MemoryMaxMB, 0)
		view.TaskResources[name].Networks = task.Networks
		*view.TaskResources[name].Cores = len(task.Cpu.ReservedCores)
	}
}

func oldResources(cpu, memory, memoryMax, disk int64) *api.Resources {
	return &api.Resources{CPU: new(int(cpu)), Cores: new(0), MemoryMB: new(int(memory)), MemoryMaxMB: new(int(memoryMax)), DiskMB: new(int(disk)), IOPS: new(0)}
}

// AllocatedResources returns the allocation's resources as clients see them. group is the one that it runs.
func (a *Alloc) AllocatedResources(group *api.TaskGroup) *api.AllocatedResources {
	all := &api.AllocatedResources{
		Tasks: map[string]*api.AllocatedTaskResources{}, Shared: api.AllocatedSharedResources{DiskMB: a.Load.DiskMB, Ports: a.sharedPorts()},
	}
	cores := a.coresByTask(group)
	for _, task := range group.Tasks {
		own := new(api.AllocatedTaskResources)
		own.Cpu.ReservedCores = cores[task.Name]
		own.Cpu.CpuShares = int64(*task.Resources.CPU) + int64(len(own.Cpu.ReservedCores))*a.CoreMHz
		own.Memory.MemoryMB = int64(*task.Resources.MemoryMB) + jobspec.SecretsMB(task)
		if limit := task.Resources.MemoryMaxMB; limit != nil && a.Oversubscribe {
			own.Memory.MemoryMaxMB = int64(*limit)
		}
		own.Networks = a.taskNetworks(task)
		own.Devices = a.devicesOf(task.Name)
		all.Tasks[task.Name] = own
	}
	for _, asked := range group.Networks {
		all.Shared.Networks = append(all.Shared.Networks, a.groupNetwork(asked))
	}
	return all
}

func (a *Alloc) metrics() *api.AllocationMetric {
	c := a.Choice
	return &api.AllocationMetric{
		NodesEvaluated: c.Evaluated, NodesFiltered: c.Filtered, NodesExhausted: c.Exhausted,
		ScoreMetaData: []*api.NodeScoreMeta{{NodeID: a.NodeID, NormScore: float64(c.Score), Scores: map[string]float64{
			"binpack": float64(c.Fit), "job-anti-affinity": float64(c.Crowding), "node-affinity": float64(c.Affinity),
			"allocation-spread": float64(c.Spread), "node-reschedule-penalty": float64(c.Penalty),
		}}},
	}
}
