package client

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/client/template"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// driverTask returns the task's driver, the next or present run as the driver
// needs it, and the part of the run's environment that was rendered.
func (t *taskRunner) driverTask() (d driver.Driver, run driver.Task, rendered map[string]string, err error) {
	a := t.alloc
	spec := t.currentSpec()
	if d, err = a.client.enabledDriver(t.driver); err != nil {
		return nil, run, nil, err
	}
	logs := spec.LogConfig
	run = driver.Task{
		Name: t.name, Namespace: a.namespace, AllocDir: string(a.dir), KillSignal: spec.KillSignal, StopWithAgent: a.client.config.Dev,
		Logs: driver.Logs{Disabled: *logs.Disabled, MaxFiles: *logs.MaxFiles, MaxBytes: int64(*logs.MaxFileSizeMB) << 20},
	}
	if run.User, err = t.user(spec); err != nil {
		return nil, run, nil, err
	}
	run.OthersCores = a.client.resources.reservedCores()
	inherited := d.Inherited()
	if u := run.User; u != nil {
		inherited = maps.Clone(inherited)
		inherited["USER"] = u.Name
		inherited["LOGNAME"] = u.Name
		inherited["HOME"] = u.Home
	}
	if rendered, err = t.variables(spec); err != nil {
		return nil, run, nil, fmt.Errorf("read the variables of an env template: %w", err)
	}
	a.locked(func() {
		env := a.env(spec, inherited, rendered)
		run.ID = t.runID()
		run.Env = env.Vars
		run.Network = t.network()
		run.Config = env.ExpandConfig(spec.Config)
		run.Devices, err = a.client.devices.ForDriver(a.devicesOf(spec))
		err = cmp.Or(err, t.addIsolation(&run, spec, env))
	})
	return d, run, rendered, err
}

// variables returns the environment variables that the task's templates, identities and Consul token give it now.
func (t *taskRunner) variables(spec *api.Task) (map[string]string, error) {
	var env taskenv.Env
	var earlier map[string]string
	t.alloc.locked(func() {
		env = t.alloc.env(spec, nil, nil)
		earlier = t.rendered
	})
	vars, err := template.Variables(spec.Templates, t.dir(nil), env, earlier)
	maps.Copy(vars, t.identities.variables(spec))
	maps.Copy(vars, t.consulVariables())
	maps.Copy(vars, t.vaultVariables())
	return vars, err
}

// user returns the node's account that the task runs as, or nil if that is the agent's or a container's. It takes the allocation's lock.
func (t *taskRunner) user(spec *api.Task) (user *driver.User, err error) {
	name := spec.User
	switch t.driver {
	case jobspec.DockerDriver, jobspec.PodmanDriver:
		name, _, _ = strings.Cut(name, ":")
		if strings.Trim(name, "+-0") == "" { // an image's own user is most often root
			name = "root"
		}
	case jobspec.ExecDriver, jobspec.JavaDriver:
		user, err = driver.LookupUser(cmp.Or(name, "nobody"))
	case jobspec.ProxyDriver:
		if os.Geteuid() == 0 {
			user, err = driver.LookupUser("nobody")
		}
	default:
		user, err = driver.LookupUser(name)
	}
	if user != nil {
		name = user.Name
	}
	options := t.alloc.client.config.Options
	if err == nil && slices.Contains(options.UserCheckedDrivers, t.driver) && slices.Contains(options.UserDenylist, name) {
		return nil, fmt.Errorf("running as user %q is disallowed by the client's user.denylist", name)
	}
	if err != nil {
		return nil, err
	}
	return t.underTransparentProxy(user)
}

// addIsolation adds what only a driver that isolates tasks needs to know of a run. It needs the allocation's lock.
func (t *taskRunner) addIsolation(run *driver.Task, spec *api.Task, env taskenv.Env) error {
	a := t.alloc
	job := a.assignment.Job
	node := a.client.node.current.Load()
	run.JobUser = spec.User
	run.Ports = a.assignment.Ports(t.name)
	run.Published = jobspec.PublishedPorts(spec, jobspec.Ports(a.group()))
	run.Alone = t.startsAlone()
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
		run.Cores = given.Cpu.ReservedCores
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
		v, err := a.volumeFor(m)
		if err != nil {
			return err
		}
		v.Target = path.Clean("/" + env.Expand(*m.Destination))
		run.Volumes = append(run.Volumes, v)
	}
	t.addCSIPlugin(run, spec)
	return nil
}

// volumeFor returns what a volume_mount mounts, but for its target. It needs a.mu.
func (a *allocRunner) volumeFor(m *api.VolumeMount) (driver.Volume, error) {
	asked := a.group().Volumes[*m.Volume]
	v := driver.Volume{
		ReadOnly:      asked.ReadOnly || *m.ReadOnly,
		HostToTask:    *m.PropagationMode == api.VolumeMountPropagationHostToTask,
		Bidirectional: *m.PropagationMode == api.VolumeMountPropagationBidirectional,
		SELinuxLabel:  *cmp.Or(m.SELinuxLabel, new(string)),
	}
	if asked.Type == jobspec.CSIVolume {
		mounted, err := a.csiVolumePath(*m.Volume)
		if err != nil {
			return v, err
		}
		v.Source = mounted
		v.ReadOnly = v.ReadOnly || nodeapi.CSIUsageOf(asked).ReadOnly
		v.OfAgent = true
	} else {
		offered, found := a.hostVolume(asked)
		if !found {
			return v, fmt.Errorf("this node no longer has the host volume %q", asked.Source)
		}
		v.Source = offered.Path
		v.ReadOnly = v.ReadOnly || offered.ReadOnly
	}
	if asked.AttachmentMode == jobspec.BlockDevice {
		info, err := os.Stat(v.Source)
		if err != nil {
			return v, fmt.Errorf("volume %q: %w", asked.Name, err)
		}
		v.Device = info.Mode()&os.ModeDevice != 0 // a plugin may give a file instead
	}
	return v, nil
}

// startsAlone reports whether the lifecycle blocks keep every other task from running while this one starts.
func (t *taskRunner) startsAlone() bool {
	return t.isMain() && !t.alloc.anyTask(func(other *taskRunner) bool {
		return other != t && !other.isPoststop() && (!other.isPrestart() || other.sidecar)
	})
}
