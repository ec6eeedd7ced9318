package driver

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/ryanuber/go-glob"

	"muster/internal/nomad/jobspec"
)

const labelPrefix = "com.hashicorp.nomad." // log shippers and exporters look for these

var invalidInName = regexp.MustCompile(`^[^a-zA-Z0-9]|[^a-zA-Z0-9_.-]`)

// createRequest turns a task into the request that creates its container. Its error lists everything that the client does not allow.
func (d *docker) createRequest(t Task, c jobspec.Docker) (client.ContainerCreateOptions, error) {
	caps, badCaps := taskCapabilities("docker", d.config.AllowCaps, rootCaps, rootCaps, c.CapAdd, c.CapDrop)
	mounts, badMounts := d.mounts(t, c)
	runtime, badRuntime := containerRuntime(t, c, d.config.NVIDIARuntime)
	c.Runtime = runtime
	if err := errors.Join(d.checkPrivileges(c), badCaps, badMounts, badRuntime); err != nil {
		return client.ContainerCreateOptions{}, err
	}
	security, err := securityOptions(t, c.SecurityOpt) // only now that the client is known to allow them
	if err != nil {
		return client.ContainerCreateOptions{}, err
	}
	config := &container.Config{
		Image: c.Image, Entrypoint: c.Entrypoint, Cmd: c.Args, WorkingDir: c.WorkDir, User: t.JobUser, Hostname: c.Hostname,
		Tty: c.TTY, OpenStdin: c.Interactive, Labels: d.labels(t, c), ExposedPorts: network.PortSet{},
	}
	if c.Command != "" {
		config.Cmd = append([]string{c.Command}, c.Args...)
	}
	if c.NoHealthchecks {
		config.Healthcheck = &container.HealthConfig{Test: []string{"NONE"}}
	}
	for _, name := range slices.Sorted(maps.Keys(t.Env)) {
		config.Env = append(config.Env, name+"="+t.Env[name])
	}
	hostConfig := &container.HostConfig{
		Mounts: mounts, ReadonlyRootfs: c.ReadonlyRootfs, ShmSize: c.ShmSize, Sysctls: c.Sysctl, GroupAdd: c.GroupAdd,
		Resources: d.resources(t.Limits, c), LogConfig: d.logging(c),

		Privileged: c.Privileged, CapDrop: []string{"ALL"}, SecurityOpt: security, Runtime: c.Runtime,
		PidMode: container.PidMode(c.PIDMode), IpcMode: container.IpcMode(c.IPCMode), UTSMode: container.UTSMode(c.UTSMode),
		UsernsMode: container.UsernsMode(c.UsernsMode), CgroupnsMode: container.CgroupnsMode(c.Cgroupns),
	}
	hostConfig.CpusetCpus = t.Cores.String()
	hostConfig.Devices = append(hostConfig.Devices, containerDevices(t)...)
	for _, name := range caps.Names() {
		hostConfig.CapAdd = append(hostConfig.CapAdd, "CAP_"+strings.ToUpper(name))
	}
	if c.Init {
		hostConfig.Init = &c.Init
	}
	name := t.Name
	if invalidInName.MatchString(name) {
		name = invalidInName.ReplaceAllString(name, "x") + "-" + shortHash(name)
	}
	request := client.ContainerCreateOptions{Name: name + "-" + filepath.Base(t.AllocDir), Config: config, HostConfig: hostConfig}
	err = addNetwork(&request, t, c)
	return request, err
}

func (d *docker) labels(t Task, c jobspec.Docker) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, c.Labels)
	for label, value := range t.LabelValues {
		if value != "" && slices.ContainsFunc(d.config.ExtraLabels, func(pattern string) bool { return glob.Glob(pattern, label) }) {
			labels[labelPrefix+label] = value
		}
	}
	labels[labelPrefix+"alloc_id"] = filepath.Base(t.AllocDir)
	labels[nodeLabel] = d.config.NodeID
	labels[runLabel] = t.ID
	return labels
}

func (d *docker) resources(l Limits, c jobspec.Docker) container.Resources {
	const fewestShares, mostShares, usualPeriod, leastQuota = 2, 1 << 18, 100_000, 1000 // the kernel's; times are microseconds
	r := container.Resources{CPUShares: min(max(l.CPU, fewestShares), mostShares), Memory: l.MemoryMax, MemorySwap: l.MemoryMax, Ulimits: c.Ulimits}
	if l.Memory != l.MemoryMax {
		r.MemoryReservation = l.Memory
	}
	if c.CPUHardLimit {
		r.CPUPeriod = cmp.Or(c.CPUPeriod, usualPeriod)
		r.CPUQuota = max(int64(l.Cores*float64(r.CPUPeriod)), leastQuota)
	}
	if limit := cmp.Or(max(int64(c.PidsLimit), 0), d.config.PidsLimit); limit > 0 { // no task lifts the client's limit
		r.PidsLimit = &limit
	}
	for _, device := range c.Devices {
		r.Devices = append(r.Devices, container.DeviceMapping{PathOnHost: device.Source, PathInContainer: device.Target, CgroupPermissions: device.Permissions})
	}
	return r
}

// logging configures the engine's own copy of the output. The allocation's logs do not depend on it.
func (d *docker) logging(c jobspec.Docker) container.LogConfig {
	kind, options := d.config.Logging.Type, d.config.Logging.Config
	if c.LogType != "" && c.LogType != kind || len(c.LogOptions) > 0 {
		kind = cmp.Or(c.LogType, kind)
		options = c.LogOptions
	}
	kind = cmp.Or(kind, "json-file")
	if kind == "json-file" && len(options) == 0 {
		options = map[string]string{"max-file": "2", "max-size": "2m"}
	}
	return container.LogConfig{Type: kind, Config: options}
}

func (d *docker) mounts(t Task, c jobspec.Docker) (mounts []mount.Mount, _ error) {
	var errs []error
	own := []jobspec.DockerMount{
		{Type: "bind", Source: "../alloc", Target: "/alloc"}, {Type: "bind", Source: "local", Target: "/local"}, {Type: "bind", Source: "secrets", Target: "/secrets"},
	}
	for _, asked := range append(own, c.Mounts...) {
		m := mount.Mount{Type: mount.Type(asked.Type), Source: asked.Source, Target: asked.Target, ReadOnly: asked.ReadOnly}
		var err error
		switch m.Type {
		case mount.TypeBind:
			m.Source, err = d.bindSource(t, asked.Source, asked.Create)
			m.BindOptions = &mount.BindOptions{Propagation: mount.Propagation(asked.Propagation)}
		case mount.TypeTmpfs:
			m.TmpfsOptions = &mount.TmpfsOptions{SizeBytes: asked.Size, Mode: fs.FileMode(asked.Mode)}
		default: // a volume outlasts the job and is open to any other, and its driver's options can name any path
			m.VolumeOptions = &mount.VolumeOptions{NoCopy: asked.NoCopy, Labels: asked.Labels}
			if asked.Driver != "" || len(asked.DriverOptions) > 0 {
				m.VolumeOptions.DriverConfig = &mount.Driver{Name: asked.Driver, Options: asked.DriverOptions}
			}
			if !d.config.Volumes.Enabled {
				err = notAllowed(fmt.Sprintf("the engine's volume at %s", m.Target), "volumes.enabled")
			}
		}
		mounts = append(mounts, m)
		errs = append(errs, err)
	}
	for _, v := range t.Volumes {
		m := mount.Mount{Type: mount.TypeBind, Source: v.Source, Target: v.Target, ReadOnly: v.ReadOnly}
		switch {
		case v.Bidirectional:
			m.BindOptions = &mount.BindOptions{Propagation: mount.PropagationRShared}
		case v.HostToTask:
			m.BindOptions = &mount.BindOptions{Propagation: mount.PropagationRSlave}
		}
		mounts = append(mounts, m)
	}
	return mounts, errors.Join(errs...)
}
