package jobspec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

const defaultIdentity = "default"

// fill gives a setting its default if it is unset or zero.
func fill[T comparable](setting **T, fallback T) { *setting = new(cmp.Or(value(*setting), fallback)) }

func fillJob(job *api.Job, limits Limits) {
	fill(&job.Name, value(job.ID))
	fill(&job.Namespace, api.DefaultNamespace)
	fill(&job.Region, api.GlobalRegion)
	fill(&job.Type, api.JobTypeService)
	fill(&job.NodePool, api.NodePoolDefault)
	fill(&job.Priority, limits.DefaultPriority)
	if job.Datacenters == nil {
		job.Datacenters = []string{"*"}
	}
	// Nomad stores two settings of a job's update block and zeroes the rest.
	// Those zeros are not for groups to inherit.
	if u := job.Update; u != nil && u.HealthCheck != nil && *u.HealthCheck == "" {
		job.Update = &api.UpdateStrategy{Stagger: u.Stagger, MaxParallel: u.MaxParallel}
		if u.Empty() {
			job.Update = nil
		}
	}
	job.Canonicalize()

	u := value(job.Update)
	job.Update = &api.UpdateStrategy{
		Stagger: new(value(u.Stagger)), MaxParallel: new(value(u.MaxParallel)), HealthCheck: new(""),
		MinHealthyTime: new(time.Duration(0)), HealthyDeadline: new(time.Duration(0)), ProgressDeadline: new(time.Duration(0)),
		Canary: new(0), AutoRevert: new(false), AutoPromote: new(false),
	}
	job.Reschedule = nil
	job.Migrate = nil
	if p := job.Periodic; p != nil {
		fill(&p.SpecType, api.PeriodicSpecCron)
		if len(p.Specs) == 0 {
			p.Specs = nil
		}
	}
	if p := job.ParameterizedJob; p != nil {
		p.Payload = cmp.Or(p.Payload, "optional")
	}
	fillOperands(job.Constraints, job.Affinities)
	for _, group := range job.TaskGroups {
		fillGroup(job, group)
	}
}

func fillOperands(constraints []*api.Constraint, affinities []*api.Affinity) {
	for _, c := range constraints {
		c.Operand = cmp.Or(c.Operand, "=")
	}
	for _, a := range affinities {
		a.Operand = cmp.Or(a.Operand, "=")
	}
}

func fillGroup(job *api.Job, group *api.TaskGroup) {
	group.MaxRunDuration = nil // scan has refused any but zero
	fillDisconnect(group)

	fillOperands(group.Constraints, group.Affinities)
	fillServices(group.Services, *job.Name, *group.Name, "")
	if callsMesh(group) { // so that nothing else on the node can use them
		setDefaultMode(group, BridgeMode)
	}
	fillSidecars(job, group)
	fillGateways(job, group)
	for _, network := range group.Networks {
		fillNetwork(network)
	}
	for _, task := range group.Tasks {
		fillTask(task)
		fillVault(job, task)
		fillServices(task.Services, *job.Name, *group.Name, task.Name)
	}
	requireConsul(group)
}

func fillTask(task *api.Task) {
	r := task.Resources
	r.NUMA = nil
	fillTaskPorts(r)
	fillDevices(r)
	fillTaskScaling(task)
	for _, setting := range []**int{&r.MemoryMaxMB, &r.DiskMB, &r.IOPS, &r.SecretsMB} {
		fill(setting, 0)
	}
	task.RestartPolicy = new(*task.RestartPolicy) // Canonicalize shares the group's
	task.KillSignal = strings.ToUpper(task.KillSignal)
	if logs := task.LogConfig; logs.Enabled != nil {
		logs.Disabled = new(*logs.Disabled || !*logs.Enabled)
		logs.Enabled = nil
	}
	fillOperands(task.Constraints, task.Affinities)
	for _, template := range task.Templates {
		if script := template.ChangeScript; script != nil && len(script.Args) == 0 {
			script.Args = nil
		}
	}

	hoistIdentity(task)
	if task.Identity == nil {
		task.Identity = &api.WorkloadIdentity{}
	}
	task.Identity.Name = cmp.Or(task.Identity.Name, defaultIdentity)
	if task.Identity.Audience == nil {
		task.Identity.Audience = []string{defaultAudience}
	}
	for _, identity := range append([]*api.WorkloadIdentity{task.Identity}, task.Identities...) {
		identity.ChangeSignal = strings.ToUpper(identity.ChangeSignal)
	}
}

// hoistIdentity moves a task's default identity from Identities to Identity.
func hoistIdentity(task *api.Task) {
	i := slices.IndexFunc(task.Identities, func(id *api.WorkloadIdentity) bool { return id.Name == "" || id.Name == defaultIdentity })
	if i < 0 {
		return
	}
	task.Identity = task.Identities[i]
	task.Identities = slices.Delete(task.Identities, i, i+1)
	if len(task.Identities) == 0 {
		task.Identities = nil
	}
}

func fillServices(services []*api.Service, job, group, task string) {
	names := []string{"${JOB}", job, "${TASKGROUP}", group, "${BASE}", job + "-" + group}
	if task != "" {
		names[len(names)-1] += "-" + task
		names = append(names, "${TASK}", task)
	}
	for _, service := range services {
		if len(service.Name) <= maxName && len(job)+len(group)+len(task) <= maxID+2*maxName {
			service.Name = strings.NewReplacer(names...).Replace(service.Name)
		}
		service.TaskName = cmp.Or(task, service.TaskName)
		service.CheckRestart = nil
		for i := range service.Checks {
			check := &service.Checks[i]
			check.Name = cmp.Or(check.Name, fmt.Sprintf("service: %q check", truncate(service.Name, maxName)))
			check.Type = strings.ToLower(check.Type)
		}
	}
}

const defaultAudience = "nomadproject.io"

// HasOwnAudience reports whether a prepared task has an identity that may be meant for something other than the scheduler.
func HasOwnAudience(task *api.Task) bool {
	return len(task.Identities) > 0 || !slices.Equal(task.Identity.Audience, []string{defaultAudience})
}
