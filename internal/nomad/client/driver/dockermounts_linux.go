package driver

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"

	"muster/internal/nomad/jobspec"
)

// addMounts gives a container the task's directories, the mounts of its config and its volumes, as far as the client allows them.
func (d *docker) addMounts(host *container.HostConfig, t Task, c jobspec.Docker) error {
	var errs []error
	own := []jobspec.DockerMount{
		{Type: "bind", Source: "../alloc", Target: "/alloc"}, {Type: "bind", Source: "local", Target: "/local"}, {Type: "bind", Source: "secrets", Target: "/secrets"},
	}
	for i, asked := range append(own, c.Mounts...) {
		m := mount.Mount{Type: mount.Type(asked.Type), Source: asked.Source, Target: asked.Target, ReadOnly: asked.ReadOnly}
		options := asked.Options
		var err error
		switch m.Type {
		case mount.TypeBind:
			m.Source, err = d.bindSource(t, asked.Source, asked.Create)
			errs = append(errs, d.checkWalk(t, m.Source, options))
			m.BindOptions = &mount.BindOptions{Propagation: mount.Propagation(asked.Propagation)}
			if i < len(own) || asked.Create { // which an item of volumes has
				options = d.withDefaultLabel(options, c)
			}
		case mount.TypeTmpfs:
			m.TmpfsOptions = &mount.TmpfsOptions{SizeBytes: asked.Size, Mode: fs.FileMode(asked.Mode)}
		default: // a volume outlasts the job and is open to any other, and its driver's options can name any path
			m.VolumeOptions = &mount.VolumeOptions{NoCopy: asked.NoCopy, Labels: asked.Labels}
			if asked.Driver != "" || len(asked.DriverOptions) > 0 {
				m.VolumeOptions.DriverConfig = &mount.Driver{Name: asked.Driver, Options: asked.DriverOptions}
			}
			if !d.config.Volumes.Enabled {
				err = d.notAllowed(fmt.Sprintf("the engine's volume at %s", m.Target), "volumes.enabled")
			}
		}
		errs = append(errs, err, addMount(host, m, options))
	}
	for _, v := range t.Volumes {
		if v.Device {
			host.Devices = append(host.Devices, deviceMapping(v))
			continue
		}
		m := mount.Mount{Type: mount.TypeBind, Source: v.Source, Target: v.Target, ReadOnly: v.ReadOnly}
		switch {
		case v.Bidirectional:
			m.BindOptions = &mount.BindOptions{Propagation: mount.PropagationRShared}
		case v.HostToTask:
			m.BindOptions = &mount.BindOptions{Propagation: mount.PropagationRSlave}
		}
		errs = append(errs, d.checkVolume(v), addMount(host, m, strings.Fields(v.SELinuxLabel)))
	}
	return errors.Join(errs...)
}

// deviceMapping has the engine make a volume's device node in the container, and allow it in its cgroup.
func deviceMapping(v Volume) container.DeviceMapping {
	mapping := container.DeviceMapping{PathOnHost: v.Source, PathInContainer: v.Target, CgroupPermissions: "rw"}
	if v.ReadOnly {
		mapping.CgroupPermissions = "r"
	}
	return mapping
}

// withDefaultLabel adds the plugin's SELinux label to options that have none. A privileged container is not confined, and needs none.
func (d *docker) withDefaultLabel(options []string, c jobspec.Docker) []string {
	isLabel := func(option string) bool { return slices.Contains(jobspec.SELinuxLabels, option) }
	if d.config.Volumes.SELinuxLabel == "" || c.Privileged || slices.ContainsFunc(options, isLabel) {
		return options
	}
	return append(slices.Clone(options), d.config.Volumes.SELinuxLabel)
}

// addMount adds m to Mounts or, since only those take options such as z, to Binds.
func addMount(host *container.HostConfig, m mount.Mount, options []string) error {
	if len(options) == 0 {
		host.Mounts = append(host.Mounts, m)
		return nil
	}
	if strings.Contains(m.Source+m.Target, ":") {
		return fmt.Errorf("the mount at %q cannot have the option %s, because one of its paths holds a colon", m.Target, options[0])
	}
	host.Binds = append(host.Binds, m.Source+":"+m.Target+":"+strings.Join(append(mountOptions(m), options...), ","))
	return nil
}

// mountOptions spells a mount's fields as options.
func mountOptions(m mount.Mount) (options []string) {
	if m.ReadOnly {
		options = append(options, "ro")
	}
	if m.BindOptions != nil && m.BindOptions.Propagation != "" {
		options = append(options, string(m.BindOptions.Propagation))
	}
	return options
}
