package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver/sandbox"
	"muster/internal/nomad/client/driver/supervisor"
	"muster/internal/nomad/jobspec"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

var (
	// userCaps are the capabilities of a task that is not root's, and all that exec allows by default.
	userCaps = jobspec.MustCapabilities("net_bind_service")
	// rootCaps are those of a task that is root's, as far as they are allowed. They leave out two of Docker's:
	// net_raw lets a task forge packets, and with mknod it could leave a device where the agent opens files.
	rootCaps = jobspec.MustCapabilities("audit_write chown dac_override fowner fsetid kill net_bind_service setfcap setgid setpcap setuid sys_chroot")
)

// An execDriver is the exec driver. It runs each task in a sandbox.
type execDriver struct {
	*rawExec
	name   string // of its plugin block
	config ExecConfig
	info   *api.DriverInfo
	decode func(config map[string]any) (jobspec.Exec, error) // says what a task's config asks to run
}

func newExec(c ExecConfig, raw *rawExec) *execDriver {
	d := &execDriver{rawExec: raw, name: jobspec.ExecDriver, config: c, decode: jobspec.DecodeExec}
	d.info = &api.DriverInfo{HealthDescription: "disabled", UpdateTime: time.Now()}
	if !c.Enabled {
		return d
	}
	if err := sandbox.Usable(c.CgroupParent); err != nil {
		d.info.HealthDescription = "Tasks cannot be isolated: " + err.Error()
		return d
	}
	d.info.Detected = true
	d.info.Healthy = true
	d.info.HealthDescription = "Healthy"
	d.info.Attributes = map[string]string{"driver.exec": "true"}
	return d
}

func (d *execDriver) Info() *api.DriverInfo        { return d.info }
func (d *execDriver) Isolated() bool               { return true }
func (d *execDriver) Inherited() map[string]string { return map[string]string{"PATH": defaultPath} }

// plan says how to run args, or if that is nil the task's own command, in the task's sandbox.
func (d *execDriver) plan(t Task, args []string) (p sandbox.Plan, err error) {
	config, err := d.decode(t.Config)
	if err != nil {
		return p, err
	} else if t.User == nil {
		return p, errors.New("bug: an exec task has no user")
	}
	p.Args = args
	p.Network = t.Network.Network
	p.Cores = t.affinity()
	p.Dir = cmp.Or(config.WorkDir, "/")
	if args == nil {
		p.Args = append([]string{config.Command}, config.Args...)
	}
	for name, value := range t.Env {
		p.Env = append(p.Env, name+"="+value)
	}
	slices.Sort(p.Env)
	p.User = syscall.Credential{Uid: uint32(t.User.UID), Gid: uint32(t.User.GID), Groups: t.User.Groups}
	defaults := userCaps
	if t.User.UID == 0 {
		defaults = rootCaps
	}
	caps, err := taskCapabilities(d.name, d.config.AllowCaps, userCaps, defaults, config.CapAdd, config.CapDrop)
	p.Capabilities = uint64(caps)
	p.Candidates = candidates(t, p.Args[0])
	return p, err
}

// candidates lists where a command may be, inside the sandbox. The first that is in the allocation is made executable.
func candidates(t Task, command string) []string {
	names := []string{command}
	if !path.IsAbs(command) {
		names = []string{path.Join("/local", command), path.Join("/", command)}
	}
	for _, name := range names {
		own := filepath.Join(t.AllocDir, t.Name, path.Clean(name))
		if strings.HasPrefix(path.Clean(name), "/alloc/") {
			own = filepath.Join(t.AllocDir, path.Clean(name))
		}
		if makeExecutable(t, own) {
			break
		}
	}
	for _, dir := range filepath.SplitList(t.Env["PATH"]) {
		if path.IsAbs(dir) && !strings.Contains(command, "/") {
			names = append(names, path.Join(dir, command))
		}
	}
	return names
}

func (d *execDriver) Start(ctx context.Context, t Task) (Process, error) {
	if !d.info.Detected {
		return nil, errors.New(d.info.HealthDescription)
	} else if p := d.Recover(t.ID); p != nil {
		return p, nil
	}
	plan, err := d.plan(t, nil)
	if err == nil {
		plan.Root, err = d.root(t)
	}
	cgroupAt := sandbox.CgroupAt
	if len(t.Cores) > 0 {
		cgroupAt = sandbox.PinnedCgroupAt
	}
	if err == nil {
		plan.Cgroup, err = cgroupAt(d.config.CgroupParent, fmt.Sprintf("muster-%s-%s.scope", filepath.Base(t.AllocDir), shortHash(t.ID)))
	}
	if err != nil {
		return nil, err
	}
	isolation := &supervisor.Sandbox{Plan: plan, Limits: sandbox.Limits{Shares: t.Limits.CPU, Memory: t.Limits.Memory, Ceiling: t.Limits.MemoryMax, Cores: t.Cores}}
	run, err := d.supervise(ctx, t, supervisor.Spec{ID: t.ID, User: &plan.User, Sandbox: isolation}, "SIGINT")
	if err != nil {
		return nil, err
	}
	return &execProcess{rawProcess: &rawProcess{run: run, logger: d.logger}}, nil
}

func (d *execDriver) Recover(id string) Process {
	if run := d.supervisor.Find(id); run != nil {
		return &execProcess{rawProcess: &rawProcess{run: run, logger: d.logger}}
	}
	return nil
}

// Exec runs the command as the agent's own child, in the task's namespaces and cgroup.
func (d *execDriver) Exec(ctx context.Context, t Task, c Command) (code int, err error) {
	run := d.supervisor.Find(t.ID)
	if run == nil {
		return 0, errors.New("the task has ended")
	}
	select {
	case <-run.Launched(): // before that, its mount namespace still shows the host's files
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if run.Fault() != "" {
		return 0, errors.New("the task has not started")
	}
	plan, err := d.plan(t, c.Args)
	if err != nil {
		return 0, err
	}
	pidfd, err := run.OpenInit()
	if err != nil {
		return 0, err
	}
	defer pidfd.Close()
	plan.Cgroup = run.Run.Cgroup
	plan.Tied = true
	entry, err := sandbox.NewEnterCommand(plan, pidfd)
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, entry.Path)
	cmd.Args = entry.Args
	cmd.Dir = "/"
	cmd.Env = entry.Env
	cmd.ExtraFiles = entry.Files
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = entry.Within(func() (err error) {
		code, err = runCommand(ctx, cmd, &plan.User, c)
		return err
	})
	return code, cmp.Or(entry.Outcome(), err)
}

// An execProcess is a run of an exec task.
type execProcess struct {
	*rawProcess
	meter usageMeter
}

func (p *execProcess) Usage() *api.TaskResourceUsage {
	return p.meter.measure(p.Started(), func() (r cgroupSample, _ error) {
		stats, err := p.run.Run.Cgroup.Stats()
		if err != nil {
			return r, err
		}
		cpu := stats.CpuStats
		r.readMemory(stats.MemoryStats.Usage.Usage, stats.MemoryStats.Stats)
		r.user = time.Duration(cpu.CpuUsage.UsageInUsermode)
		r.system = time.Duration(cpu.CpuUsage.UsageInKernelmode)
		r.throttledPeriods = cpu.ThrottlingData.ThrottledPeriods
		r.throttledTime = cpu.ThrottlingData.ThrottledTime
		return r, nil
	})
}
