package jobspec

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/cpuset"
)

func (p checker) task(job *api.Job, group *api.TaskGroup, task *api.Task) {
	switch task.Driver {
	case "":
		p.need(false, "driver", "is missing")
	case "raw_exec":
		_, faults := decodeRawExec(task.Config)
		for _, fault := range faults {
			p.in("config").in(fault.Path...).fail("%s", fault.Cause)
		}
	case ProxyDriver:
		_, made := ProxiedService(task)
		p.need(made, "driver", "%q is only for the tasks that sidecar_service and gateway add", ProxyDriver)
	case ExecDriver, JavaDriver, DockerDriver, PodmanDriver:
		p.confinedDriver(group, task)
	default:
		p.in("driver").warn("driver %q is not one of Muster's, so no node will run the task: use docker, podman, exec, java or raw_exec", task.Driver)
	}
	p.volumeMounts(group, task)
	p.kind(task)
	p.csiPlugin(task)
	p.placement(job, task.Constraints, task.Affinities, nil)
	for i, c := range task.Constraints {
		p.nth("constraint", i).need(!strings.HasPrefix(c.Operand, "distinct_"), "operator", "%s is only for a job or a group", c.Operand)
	}
	p.in("resources").resources(task.Resources)
	p.taskScaling(task)
	p.in("logs").logs(task.LogConfig, *group.EphemeralDisk.SizeMB)
	if !equal(task.RestartPolicy, group.RestartPolicy) {
		p.in("restart").restart(task.RestartPolicy, time.Second)
	}
	atLeast(p, "shutdown_delay", task.ShutdownDelay, 0)
	atLeast(p, "kill_timeout", *task.KillTimeout, 0)
	if u := group.Update; u != nil && *u.MaxParallel > 0 && *u.ProgressDeadline > 0 {
		p.need(*task.KillTimeout <= *u.ProgressDeadline, "kill_timeout", "%v is longer than the update's progress_deadline %v", *task.KillTimeout, *u.ProgressDeadline)
	}
	if task.KillSignal != "" {
		p.signal("kill_signal", task.KillSignal)
	}
	for _, name := range slices.Sorted(maps.Keys(task.Env)) {
		p.need(name != "" && !strings.ContainsAny(name, "=\x00") && !strings.Contains(task.Env[name], "\x00"),
			"env", `%q cannot be passed to a process: a name needs text without "=", and neither part may hold NUL`, name)
	}
	if task.Lifecycle != nil {
		p.in("lifecycle").oneOf("hook", task.Lifecycle.Hook, api.TaskLifecycleHookPrestart, api.TaskLifecycleHookPoststart, api.TaskLifecycleHookPoststop)
	}
	if task.DispatchPayload != nil {
		p.in("dispatch_payload").file("file", task.DispatchPayload.File)
	}
	destinations := nameSet{}
	for i, template := range task.Templates {
		at := p.nth("template", i)
		at.template(template)
		destination := path.Clean(*template.DestPath)
		at.need(!destinations[destination], "destination", "%q is also another template's", *template.DestPath)
		destinations[destination] = true
	}
	for i, artifact := range task.Artifacts {
		p.nth("artifact", i).artifact(artifact)
	}
	p.identities(task)
	p.vault(task)
	p.secrets(task)
	actions := nameSet{}
	for _, action := range task.Actions {
		at := p.in("action", action.Name)
		if !plainName.MatchString(action.Name) || actions[action.Name] {
			at.fail("an action needs a name of its own, of up to 128 letters, digits, dashes and underscores")
		}
		actions[action.Name] = true
		at.need(action.Command != "", "command", "is missing")
	}
}

func (p checker) resources(r *api.Resources) {
	within(p, "cores", *r.Cores, 0, cpuset.Size, "")
	if *r.Cores == 0 {
		within(p, "cpu", *r.CPU, 1, maxAmount, " MHz")
	} else {
		p.need(*r.CPU == 0, "cpu", "and cores may not both be set")
	}
	within(p, "memory", *r.MemoryMB, 10, maxAmount, " MB")
	if *r.MemoryMaxMB != 0 && *r.MemoryMaxMB != -1 { // -1 is no limit
		within(p, "memory_max", *r.MemoryMaxMB, *r.MemoryMB, maxAmount, " MB")
	}
	within(p, "secrets", value(r.SecretsMB), 0, maxAmount, " MB")
	p.need(*r.DiskMB == 0, "disk", "belongs in the group's ephemeral_disk block, as size")
}

// SecretsMB returns the size that a task requests for its secrets directory, or 0. As in Nomad, it counts as the task's memory.
func SecretsMB(task *api.Task) int64 {
	return int64(min(max(value(task.Resources.SecretsMB), 0), maxAmount)) // Muster 0.1 stored any number
}

func (p checker) logs(l *api.LogConfig, diskMB int) {
	within(p, "max_files", *l.MaxFiles, 1, maxAmount, "")
	within(p, "max_file_size", *l.MaxFileSizeMB, 1, maxAmount, " MB")
	if total := int64(*l.MaxFiles) * int64(*l.MaxFileSizeMB); !*l.Disabled && total >= int64(diskMB) {
		p.fail("logs may take %d MB, so the group's ephemeral_disk needs a size above that, not %d MB", total, diskMB)
	}
}

func (p checker) signal(setting, name string) {
	p.need(slices.Contains(Signals, name), setting, "must name a signal, such as SIGHUP, not %q", name)
}

// file checks a path that starts from the task's directory. The node checks it
// again, once run-time values are filled in and links can be followed.
func (p checker) file(setting, name string) {
	p.need(name != "", setting, "is missing")
	fromAllocation := path.Join("task", strings.ReplaceAll(name, `\`, "/"))
	p.need(printable(name) && !strings.HasPrefix(fromAllocation+"/", "../"), setting, "%q escapes the allocation directory", name)
}

func (p checker) template(t *api.Template) {
	p.file("destination", *t.DestPath)
	if *t.SourcePath == "" {
		p.need(*t.EmbeddedTmpl != "", "data", "or source is missing")
	} else {
		p.file("source", *t.SourcePath)
		p.need(!path.IsAbs(*t.SourcePath), "source", "%q escapes the allocation directory", *t.SourcePath)
		p.need(*t.EmbeddedTmpl == "", "data", "and source may not both be set")
	}
	p.oneOf("change_mode", *t.ChangeMode, "noop", "restart", "signal", "script")
	switch *t.ChangeMode {
	case "signal":
		p.signal("change_signal", *t.ChangeSignal)
		p.need(!*t.Envvars, "change_mode", "signal cannot change a running task's environment; restart can")
	case "script":
		script := value(t.ChangeScript)
		p.need(value(script.Command) != "", "change_script", "with a command is missing")
		atLeast(p.in("change_script"), "timeout", value(script.Timeout), 0)
	}
	if *t.ChangeMode != "signal" && *t.ChangeSignal != "" || *t.ChangeMode != "script" && t.ChangeScript != nil {
		p.in("change_mode").warn("change_mode %q does not use the change_signal or change_script given", *t.ChangeMode)
	}
	atLeast(p, "splay", *t.Splay, 0)
	_, err := strconv.ParseUint(*t.Perms, 8, 12)
	p.need(err == nil, "perms", `must be in octal, such as "0644", not %q`, *t.Perms)
	atLeast(p, "uid", value(t.Uid), -1)
	atLeast(p, "gid", value(t.Gid), -1)
	if w := t.Wait; w != nil {
		atLeast(p.in("wait"), "min", value(w.Min), 0)
		if w.Max != nil {
			atLeast(p.in("wait"), "max", *w.Max, value(w.Min))
		}
	}
}

func (p checker) identities(task *api.Task) {
	// The default identity has left the list, so positions no longer match the file's.
	at := p.in("identity", "")
	names := nameSet{}
	at.need(task.Identity.Name == defaultIdentity, "name", "of the default identity may not be %q", task.Identity.Name)
	for _, id := range append([]*api.WorkloadIdentity{task.Identity}, task.Identities...) {
		at.need(plainName.MatchString(id.Name) && !names[id.Name], "name", "%q must be unique, of up to 128 letters, digits, dashes and underscores", id.Name)
		names[id.Name] = true
		at.need(!slices.Contains(id.Audience, ""), "aud", "may not hold an empty name")
		atLeast(at, "ttl", id.TTL, 0)
		at.need(id.TTL == 0 || id.Name != defaultIdentity, "ttl", "is only for identities with a name")
		if id.ChangeMode != "" {
			at.oneOf("change_mode", id.ChangeMode, "noop", "restart", "signal")
		}
		if id.ChangeMode == "signal" {
			at.signal("change_signal", id.ChangeSignal)
		} else {
			at.need(id.ChangeSignal == "", "change_signal", `needs change_mode "signal"`)
		}
		if id.Filepath != "" {
			at.file("filepath", id.Filepath)
			at.need(id.File, "filepath", "needs file = true")
		}
		if id.Name != defaultIdentity && (id.TTL == 0 || id.Audience == nil) {
			p.warn("identity %q is safer with both aud and ttl", id.Name)
		}
	}
}
