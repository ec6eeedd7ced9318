package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/moby/client"

	"muster/internal/nomad/client/driver/engine"
	"muster/internal/nomad/jobspec"
)

// This file decides what access to the host a docker or podman task may have. All ways to ask for the same access pass the same check.

func (d *docker) notAllowed(what, setting string) error {
	return fmt.Errorf("%s is not allowed on this node: it needs %s in the client's plugin %q", what, setting, d.kind.driver)
}

func (d *docker) allowedRuntimes() []string {
	return *cmp.Or(d.config.AllowRuntimes, &[]string{"runc", "nvidia"})
}

// addSettings states in a node's attributes what the client allows, so that a job's plan can warn of a refusal.
func (d *docker) addSettings(attributes map[string]string) {
	c := d.config
	for setting, on := range map[jobspec.PluginSetting]bool{
		jobspec.AllowPrivileged: c.AllowPrivileged, jobspec.EnableVolumes: c.Volumes.Enabled,
		jobspec.AllowHostNetwork: c.AllowHostNetwork || c.AllowPrivileged, jobspec.AllowOvercommit: c.AllowOvercommit || c.AllowPrivileged,
	} {
		if on {
			attributes[setting.Attribute(d.kind.driver)] = "true"
		}
	}
	attributes[jobspec.AllowCaps.Attribute(d.kind.driver)] = strings.Join(allowedCapabilities(c.AllowCaps, rootCaps).Names(), ",")
	if d.kind.driver == jobspec.DockerDriver {
		attributes[jobspec.AllowRuntimes.Attribute(d.kind.driver)] = strings.Join(d.allowedRuntimes(), ",")
	}
}

// checkPrivileges refuses each setting that would weaken a container's isolation, unless the client allows it.
func (d *docker) checkPrivileges(c jobspec.Docker) error {
	var errs []error
	privileged := func(asked bool, what string) {
		if asked && !d.config.AllowPrivileged {
			errs = append(errs, d.notAllowed(what, "allow_privileged"))
		}
	}
	for _, what := range c.Privileges() {
		privileged(true, what)
	}
	// The engine, which is root, opens the sockets and files that the other log drivers' options name.
	contained := slices.Contains([]string{"json-file", "local", "journald", "none"}, cmp.Or(c.LogType, d.config.Logging.Type, "json-file"))
	privileged(!contained && (c.LogType != "" && c.LogType != d.config.Logging.Type || len(c.LogOptions) > 0), "this logging block")
	privileged(c.OOMScoreAdj != 0 && int(c.OOMScoreAdj) < d.config.OOMScoreAdj, fmt.Sprintf("an oom_score_adj below %d", d.config.OOMScoreAdj))
	if c.VolumeDriver != "" && !d.config.Volumes.Enabled {
		errs = append(errs, d.notAllowed("volume_driver", "volumes.enabled"))
	}
	if c.Runtime != "" && !slices.Contains(d.allowedRuntimes(), c.Runtime) {
		errs = append(errs, d.notAllowed(fmt.Sprintf("runtime %q", c.Runtime), "a place in allow_runtimes"))
	}
	if limit := d.config.PidsLimit; limit > 0 && int64(c.PidsLimit) > limit {
		errs = append(errs, d.notAllowed(fmt.Sprintf("pids_limit %d", c.PidsLimit), "a higher pids_limit"))
	}
	return errors.Join(errs...)
}

// checkResources refuses what would give a task more of the node than the scheduler has counted, unless the client allows it.
func (d *docker) checkResources(l Limits, c jobspec.Docker) error {
	var errs []error
	overcommits := func(asked bool, what string) {
		if asked && !d.config.AllowOvercommit && !d.config.AllowPrivileged {
			errs = append(errs, d.notAllowed(what, "allow_overcommit"))
		}
	}
	overcommits(l.MemoryMax != 0 && c.MemoryHardLimit > l.MemoryMax, "a memory_hard_limit above the task's memory and memory_max")
	overcommits(len(c.StorageOpt) > 0, "storage_opt") // it replaces the engine's own limit on a container's size
	return errors.Join(errs...)
}

// checkVolume refuses a volume_mount that would change the host's mounts or labels, unless the client allows it.
func (d *docker) checkVolume(v Volume) error {
	// A plugin's submitter had csi-register-plugin, and to mount anything its container still needs sys_admin.
	if v.Bidirectional && !v.OfPlugin && !d.config.AllowPrivileged {
		return d.notAllowed(`propagation_mode "bidirectional"`, "allow_privileged")
	}
	if v.SELinuxLabel != "" && v.SELinuxLabel != d.config.Volumes.SELinuxLabel && !d.config.Volumes.Enabled {
		return d.notAllowed(fmt.Sprintf("selinux_label %q", v.SELinuxLabel), "volumes.enabled, or that label in volumes.selinuxlabel,")
	}
	return nil
}

// checkWalk refuses an option that has the engine change the owner or label of each file in the shared directory while
// other tasks run, since one of them could swap a directory for a link meanwhile. source is what bindSource returned.
func (d *docker) checkWalk(t Task, source string, options []string) error {
	allocDir, _ := filepath.EvalSymlinks(t.AllocDir) // bindSource reports a failure
	if d.config.Volumes.Enabled || t.Alone || source != filepath.Join(allocDir, "alloc") {
		return nil
	}
	for _, option := range options {
		if slices.Contains([]string{"U", "z", "Z"}, option) && option != d.config.Volumes.SELinuxLabel {
			return d.notAllowed(fmt.Sprintf("the option %s on the shared directory, beside other tasks,", option), "volumes.enabled")
		}
	}
	return nil
}

// checkNetwork asks the engine what a network is, since the host's has an ID as well as a name.
func (d *docker) checkNetwork(ctx context.Context, mode string) error {
	if d.config.AllowPrivileged || d.config.AllowHostNetwork || slices.Contains([]string{"", "default", "bridge", "none"}, mode) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, engine.CallTime)
	defer cancel()
	seen, err := d.engine.NetworkInspect(ctx, mode, client.NetworkInspectOptions{})
	if mode == "host" || err == nil && seen.Network.Driver == "host" {
		return d.notAllowed("the host's network", "allow_host_network")
	} else if err != nil {
		return markTransient(fmt.Errorf("network_mode: %w", err))
	}
	return nil
}

// bindSource returns the real path of what a job asks to have mounted. A relative one starts from the task's directory.
// One that is missing is made if it is in the allocation, or if create is set.
//
// The engine looks the path up again, so no task may be able to put a link in it meanwhile.
// Only this task, which is not running, writes its own directory. The others write the shared one.
func (d *docker) bindSource(t Task, source string, create bool) (string, error) {
	allocDir, err := filepath.EvalSymlinks(t.AllocDir)
	if err != nil {
		return "", err
	}
	own := filepath.Join(allocDir, t.Name)
	shared := filepath.Join(allocDir, "alloc")
	asked := filepath.Clean(source)
	if !filepath.IsAbs(asked) {
		asked = filepath.Join(own, asked)
	}
	inside := func(name string) bool {
		return name != own && within(own, name) || name == shared || t.Alone && within(shared, name)
	}
	refusal := d.notAllowed(fmt.Sprintf("mounting %q, which is not in the task's own directory,", source), "volumes.enabled")
	if !inside(asked) && !d.config.Volumes.Enabled {
		return "", refusal
	}
	_, err = os.Lstat(asked)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
	case within(own, asked) || within(shared, asked):
		if makeWithin(asked, own, shared) != nil {
			return "", refusal
		}
	case create:
		if err := os.MkdirAll(asked, 0o755); err != nil {
			return "", fmt.Errorf("%w: make the source of a volume: %w", ErrTransient, err)
		}
	}
	real, err := filepath.EvalSymlinks(asked)
	if !d.config.Volumes.Enabled && (err != nil || !inside(real)) {
		return "", refusal // whether a link's target exists is not the job's to learn
	}
	return real, err
}

// makeWithin makes a directory that a container's user can write, under whichever of tops holds it. No link leads out of that.
func makeWithin(name string, tops ...string) error {
	top := tops[slices.IndexFunc(tops, func(top string) bool { return within(top, name) })]
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close()
	name = strings.TrimPrefix(name, top+"/")
	return cmp.Or(root.MkdirAll(name, 0o755), root.Chmod(name, 0o777))
}
