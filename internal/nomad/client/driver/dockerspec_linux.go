package driver

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/ryanuber/go-glob"

	"muster/internal/nomad/jobspec"
)

const labelPrefix = "com.hashicorp.nomad." // log shippers and exporters look for these

var unfitForName = regexp.MustCompile(`^[^a-zA-Z0-9]|[^a-zA-Z0-9_.-]`)

// blueprint turns a task into the request that creates its container, or says all that the client does not allow it.
func (d *docker) blueprint(t Task, c jobspec.Docker) (client.ContainerCreateOptions, error) {
	caps, badCaps := grant("docker", d.config.AllowCaps, rootCaps, rootCaps, c.CapAdd, c.CapDrop)
	mounts, badMounts := d.mounts(t, c)
	ports, badPorts := publish(t, c.Ports)
	if err := errors.Join(d.checkPowers(c), badCaps, badMounts, badPorts); err != nil {
		return client.ContainerCreateOptions{}, err
	}
	security, err := securityOptions(t, c.SecurityOpt) // only now that the client is known to allow them
	if err != nil {
		return client.ContainerCreateOptions{}, err
	}
	inner := &container.Config{
		Image: c.Image, Entrypoint: c.Entrypoint, Cmd: c.Args, WorkingDir: c.WorkDir, User: t.Account, Hostname: c.Hostname,
		Tty: c.TTY, OpenStdin: c.Interactive, Labels: d.labels(t, c), ExposedPorts: network.PortSet{},
	}
	if c.Command != "" {
		inner.Cmd = append([]string{c.Command}, c.Args...)
	}
	if c.NoHealthchecks {
		inner.Healthcheck = &container.HealthConfig{Test: []string{"NONE"}}
	}
	for _, name := range slices.Sorted(maps.Keys(t.Env)) {
		inner.Env = append(inner.Env, name+"="+t.Env[name])
	}
	outer := &container.HostConfig{
		Mounts: mounts, ReadonlyRootfs: c.ReadonlyRootfs, ShmSize: c.ShmSize, Sysctls: c.Sysctl, GroupAdd: c.GroupAdd,
		Resources: d.resources(t.Limits, c), LogConfig: d.logging(c),

		NetworkMode: container.NetworkMode(c.NetworkMode), ExtraHosts: c.ExtraHosts, DNS: c.DNSServers, DNSSearch: c.DNSSearch, DNSOptions: c.DNSOptions,

		Privileged: c.Privileged, CapDrop: []string{"ALL"}, SecurityOpt: security, Runtime: c.Runtime,
		PidMode: container.PidMode(c.PIDMode), IpcMode: container.IpcMode(c.IPCMode), UTSMode: container.UTSMode(c.UTSMode),
		UsernsMode: container.UsernsMode(c.UsernsMode), CgroupnsMode: container.CgroupnsMode(c.Cgroupns),
	}
	for _, name := range caps.Names() {
		outer.CapAdd = append(outer.CapAdd, "CAP_"+strings.ToUpper(name))
	}
	if c.Init {
		outer.Init = &c.Init
	}
	if !outer.NetworkMode.IsHost() && !outer.NetworkMode.IsContainer() { // where a task listens on the host's ports itself
		outer.PortBindings = ports
		for port := range ports {
			inner.ExposedPorts[port] = struct{}{}
		}
	}
	name := t.Name
	if unfitForName.MatchString(name) {
		name = unfitForName.ReplaceAllString(name, "x") + "-" + shortHash(name)
	}
	request := client.ContainerCreateOptions{Name: name + "-" + filepath.Base(t.AllocDir), Config: inner, HostConfig: outer}
	if len(c.NetworkAliases) > 0 {
		request.NetworkingConfig = &network.NetworkingConfig{
			EndpointsConfig: map[string]*network.EndpointSettings{cmp.Or(c.NetworkMode, "bridge"): {Aliases: c.NetworkAliases}},
		}
	}
	return request, nil
}

func (d *docker) labels(t Task, c jobspec.Docker) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, c.Labels)
	for label, value := range t.Facts {
		if value != "" && slices.ContainsFunc(d.config.ExtraLabels, func(pattern string) bool { return glob.Glob(pattern, label) }) {
			labels[labelPrefix+label] = value
		}
	}
	labels[labelPrefix+"alloc_id"], labels[nodeLabel], labels[runLabel] = filepath.Base(t.AllocDir), d.config.NodeID, t.ID
	return labels
}

func (d *docker) resources(l Limits, c jobspec.Docker) container.Resources {
	const fewestShares, mostShares, usualPeriod, leastQuota = 2, 1 << 18, 100_000, 1000 // the kernel's; times are microseconds
	r := container.Resources{CPUShares: min(max(l.CPU, fewestShares), mostShares), Memory: l.Ceiling, MemorySwap: l.Ceiling, Ulimits: c.Ulimits}
	if l.Memory != l.Ceiling {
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

// logging is for the engine's own copy of the output. The allocation's logs do not depend on it.
func (d *docker) logging(c jobspec.Docker) container.LogConfig {
	kind, options := d.config.Logging.Type, d.config.Logging.Config
	if c.LogType != "" && c.LogType != kind || len(c.LogOptions) > 0 {
		kind, options = cmp.Or(c.LogType, kind), c.LogOptions
	}
	if kind = cmp.Or(kind, "json-file"); kind == "json-file" && len(options) == 0 {
		options = map[string]string{"max-file": "2", "max-size": "2m"}
	}
	return container.LogConfig{Type: kind, Config: options}
}

// publish maps the group's ports with those labels into the container, for TCP and UDP.
func publish(t Task, labels []string) (network.PortMap, error) {
	ports := network.PortMap{}
	for _, label := range labels {
		i := slices.IndexFunc(t.Ports, func(p api.PortMapping) bool { return p.Label == label })
		if i < 0 {
			return nil, fmt.Errorf("ports names %q, which is not a port of the group's network block", label)
		}
		given := t.Ports[i]
		address, err := netip.ParseAddr(given.HostIP)
		if err != nil {
			return nil, fmt.Errorf("port %q: %w", label, err)
		}
		for _, protocol := range []network.IPProtocol{network.TCP, network.UDP} {
			port, _ := network.PortFrom(uint16(cmp.Or(given.To, given.Value)), protocol)
			ports[port] = append(ports[port], network.PortBinding{HostIP: address, HostPort: strconv.Itoa(given.Value)})
		}
	}
	return ports, nil
}

func (d *docker) mounts(t Task, c jobspec.Docker) (mounts []mount.Mount, _ error) {
	var faults []error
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
		mounts, faults = append(mounts, m), append(faults, err)
	}
	for _, v := range t.Volumes {
		m := mount.Mount{Type: mount.TypeBind, Source: v.Source, Target: v.Target, ReadOnly: v.ReadOnly}
		if v.Follows {
			m.BindOptions = &mount.BindOptions{Propagation: mount.PropagationRSlave}
		}
		mounts = append(mounts, m)
	}
	return mounts, errors.Join(faults...)
}
