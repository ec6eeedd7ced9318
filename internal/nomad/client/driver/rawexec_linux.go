package driver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"
	"github.com/ryanuber/go-glob"
	"golang.org/x/sys/unix"

	"muster/internal/nomad/client/driver/supervisor"
	"muster/internal/nomad/jobspec"
)

// agentSecrets are withheld from tasks whatever the configuration says.
var agentSecrets = []string{"NOMAD_TOKEN*", "NOMAD_HTTP_AUTH", "CONSUL_TOKEN", "CONSUL_HTTP_TOKEN*", "CONSUL_HTTP_AUTH", "VAULT_TOKEN", "MUSTER_*"}

// rawExec runs a task as a plain process, with no isolation and no limits. The exec and docker drivers
// embed it for its connection to the supervisor, and have Start methods of their own that isolate the task.
type rawExec struct {
	supervisor *supervisor.Client
	inherited  map[string]string
	denied     []string
	logger     hclog.Logger
}

func newRawExec(c RawExecConfig, logger hclog.Logger) (*rawExec, error) {
	client, err := supervisor.Open(c.Dir, logger)
	if err != nil {
		return nil, err
	}
	d := &rawExec{supervisor: client, inherited: map[string]string{}, denied: c.Denied, logger: logger}
	withheld := slices.Concat(agentSecrets, c.Withheld, c.Denied, []string{"NOTIFY_SOCKET"})
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); !matches(withheld, name) {
			d.inherited[name] = value
		}
	}
	return d, nil
}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return glob.Glob(pattern, name) })
}

func (d *rawExec) Info() *api.DriverInfo {
	return &api.DriverInfo{
		Detected: true, Healthy: true, HealthDescription: "Healthy", UpdateTime: time.Now(), Attributes: map[string]string{"driver.raw_exec": "true"},
	}
}

func (d *rawExec) Isolated() bool               { return false }
func (d *rawExec) Inherited() map[string]string { return d.inherited }
func (d *rawExec) Close()                       { d.supervisor.Close() }

// spec says how to run args, or if that is nil the task's own command, with the task's directory, user and environment.
func (d *rawExec) spec(t Task, args []string) (supervisor.Spec, error) {
	config, err := jobspec.DecodeRawExec(t.Config)
	if err != nil {
		return supervisor.Spec{}, err
	}
	spec := supervisor.Spec{ID: t.ID, Args: args, Dir: cmp.Or(config.WorkDir, filepath.Join(t.AllocDir, t.Name)), Network: t.Network.Network, Cores: t.affinity()}
	if args == nil {
		spec.Args = append([]string{config.Command}, config.Args...)
	}
	if !filepath.IsAbs(spec.Dir) {
		return spec, fmt.Errorf("work_dir must be an absolute path, not %q", spec.Dir)
	}
	for name, value := range t.Env {
		if !matches(d.denied, name) && !matches(config.DeniedEnvvars, name) {
			spec.Env = append(spec.Env, name+"="+value)
		}
	}
	slices.Sort(spec.Env)
	if u := t.User; u != nil && u.UID != os.Geteuid() {
		spec.User = &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID), Groups: u.Groups}
	}
	spec.Path, err = findExecutable(t, spec.Args[0])
	return spec, err
}

// findExecutable finds a command where Nomad does: in the task's local directory, its own directory, and then its PATH.
func findExecutable(t Task, command string) (string, error) {
	candidates := []string{command}
	if !filepath.IsAbs(command) {
		candidates = []string{filepath.Join(t.AllocDir, t.Name, "local", command), filepath.Join(t.AllocDir, t.Name, command)}
	}
	if !strings.Contains(command, "/") {
		for _, dir := range filepath.SplitList(cmp.Or(t.Env["PATH"], "/usr/local/bin:/usr/bin:/bin")) {
			if filepath.IsAbs(dir) {
				candidates = append(candidates, filepath.Join(dir, command))
			}
		}
	}
	for _, path := range candidates {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && (info.Mode()&0o111 != 0 || makeExecutable(t, path)) {
			return path, nil
		}
	}
	return "", fmt.Errorf("found no executable file %q", command)
}

// makeExecutable serves the jobs that run a script from a template with the default perms, as Nomad lets them.
func makeExecutable(t Task, path string) bool {
	for _, own := range []string{t.Name, "alloc"} {
		dir := filepath.Join(t.AllocDir, own)
		if name, ok := strings.CutPrefix(path, dir+"/"); ok {
			root, err := os.OpenRoot(dir)
			if err != nil {
				return false
			}
			defer root.Close()
			// A task may have put another file there since locate looked.
			f, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
			if err != nil {
				return false
			}
			defer f.Close()
			info, err := f.Stat()
			return err == nil && info.Mode().IsRegular() && f.Chmod(info.Mode().Perm()|info.Mode()&0o444>>2) == nil
		}
	}
	return false
}

func (d *rawExec) Start(ctx context.Context, t Task) (Process, error) {
	spec, err := d.spec(t, nil)
	if err != nil {
		return nil, err
	}
	p, err := d.supervise(ctx, t, spec, "SIGINT")
	if err != nil {
		return nil, err
	}
	return &rawProcess{run: p, logger: d.logger}, nil
}

func (d *rawExec) Recover(id string) Process {
	if p := d.supervisor.Find(id); p != nil {
		return &rawProcess{run: p, logger: d.logger}
	}
	return nil
}

func (d *rawExec) Prune(keep map[string]bool) {
	for _, p := range d.supervisor.All() {
		if !keep[p.ID] && p.Signal(unix.SIGKILL) == nil {
			select {
			case <-p.Done():
				_ = p.Forget()
			case <-time.After(5 * time.Second):
				d.logger.Warn("a process that belongs to no allocation will not end", "pid", p.PID)
			}
		}
	}
}

func signalNamed(name string) (syscall.Signal, error) {
	if name == "SIGIOT" {
		return unix.SIGIOT, nil
	}
	if signal := unix.SignalNum(cmp.Or(name, "SIGINT")); signal != 0 {
		return signal, nil
	}
	return 0, fmt.Errorf("%.32q is %w", name, ErrNoSuchSignal)
}
