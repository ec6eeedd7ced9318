package driver

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/ryanuber/go-glob"

	"muster/internal/nomad/jobspec"
)

const labelPrefix = "com.hashicorp.nomad." // log shippers and exporters look for these

var invalidInName = regexp.MustCompile(`^[^a-zA-Z0-9]|[^a-zA-Z0-9_.-]`)

// createRequest turns a task into the request that creates its container. Its error lists everything that the client does not allow.
func (d *docker) createRequest(t Task, c jobspec.Docker) (client.ContainerCreateOptions, error) {
	caps, badCaps := taskCapabilities(d.kind.driver, d.config.AllowCaps, rootCaps, rootCaps, c.CapAdd, c.CapDrop)
	var mounted container.HostConfig
	badMounts := d.addMounts(&mounted, t, c)
	if err := errors.Join(d.checkPrivileges(c), d.checkResources(t.Limits, c), badCaps, badMounts); err != nil {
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
		Mounts: mounted.Mounts, Binds: mounted.Binds, ReadonlyRootfs: c.ReadonlyRootfs, ShmSize: c.ShmSize, Sysctls: c.Sysctl, GroupAdd: c.GroupAdd,
		Resources: d.resources(t.Limits, c), LogConfig: d.logging(c),
		VolumeDriver: c.VolumeDriver, StorageOpt: c.StorageOpt, OomScoreAdj: cmp.Or(int(c.OOMScoreAdj), d.config.OOMScoreAdj),

		Privileged: c.Privileged, CapDrop: []string{"ALL"}, SecurityOpt: security, Runtime: c.Runtime,
		PidMode: container.PidMode(c.PIDMode), IpcMode: container.IpcMode(c.IPCMode), UTSMode: container.UTSMode(c.UTSMode),
		UsernsMode: container.UsernsMode(c.UsernsMode), CgroupnsMode: container.CgroupnsMode(c.Cgroupns),
	}
	hostConfig.CpusetCpus = cmp.Or(t.Cores.String(), c.CpusetCPUs)
	hostConfig.Devices = slices.Concat(hostConfig.Devices, mounted.Devices, containerDevices(t))
	hostConfig.CapAdd = capabilityNames(caps)
	if c.Init {
		hostConfig.Init = &c.Init
	}
	request := client.ContainerCreateOptions{Name: containerName(t), Config: config, HostConfig: hostConfig}
	err = addNetwork(&request, t, c)
	return request, err
}

func containerName(t Task) string {
	name := t.Name
	if invalidInName.MatchString(name) {
		name = invalidInName.ReplaceAllString(name, "x") + "-" + shortHash(name)
	}
	return name + "-" + filepath.Base(t.AllocDir)
}

// capabilityNames spells a set as the engines do.
func capabilityNames(caps jobspec.Capabilities) (names []string) {
	for _, name := range caps.Names() {
		names = append(names, "CAP_"+strings.ToUpper(name))
	}
	return names
}

func (d *docker) labels(t Task, c jobspec.Docker) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, c.Labels)
	for label, value := range t.LabelValues {
		if value != "" && slices.ContainsFunc(d.config.ExtraLabels, func(pattern string) bool { return glob.Glob(pattern, label) }) {
			labels[labelPrefix+label] = value
		}
	}
	labels[allocLabel] = filepath.Base(t.AllocDir)
	labels[nodeLabel] = d.config.NodeID
	labels[runLabel] = t.ID
	if c.CpusetCPUs != "" {
		labels[cpusetLabel] = c.CpusetCPUs
	}
	return labels
}

func (d *docker) resources(l Limits, c jobspec.Docker) container.Resources {
	const fewestShares, mostShares, usualPeriod, leastQuota = 2, 1 << 18, 100_000, 1000 // the kernel's; times are microseconds
	if c.MemoryHardLimit > 0 {
		l.MemoryMax = max(c.MemoryHardLimit, l.MemoryMax, l.Memory)
	}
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
	if kind == "json-file" && options["max-size"] == "" { // the engine's default is no limit
		limited := map[string]string{"max-file": "2", "max-size": "2m"}
		maps.Copy(limited, options)
		options = limited
	}
	return container.LogConfig{Type: kind, Config: options}
}
