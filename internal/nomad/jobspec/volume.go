package jobspec

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

const hostVolume = "host"

func (p checker) volumes(job *api.Job, group *api.TaskGroup) {
	for _, name := range slices.Sorted(maps.Keys(group.Volumes)) {
		at := p.in("volume", name)
		v := group.Volumes[name]
		v.Name = name
		v.Type = cmp.Or(v.Type, hostVolume)
		if v.Type == CSIVolume {
			at.csiVolume(job, group, v)
			continue
		}
		at.oneOf("type", v.Type, hostVolume, CSIVolume)
		at.need(v.MountOptions == nil, "mount_options", "are only for CSI volumes")
		at.need(v.Source != "" && len(v.Source) <= maxName && printable(v.Source) && !strings.Contains(v.Source, "${"),
			"source", "must be the name of a host volume, with no run-time value")
	}
}

func (p checker) volumeMounts(group *api.TaskGroup, task *api.Task) {
	destinations := nameSet{}
	for i, m := range task.VolumeMounts {
		at := p.nth("volume_mount", i)
		destination := path.Clean("/" + value(m.Destination))
		if task.Driver == "raw_exec" {
			at.fail("volume_mount is not supported under raw_exec, whose tasks have the host's file system; exec, java, docker and podman work")
			continue
		}
		at.need(group.Volumes[value(m.Volume)] != nil, "volume", "must name a volume block of the group, not %q", value(m.Volume))
		at.need(destination != "/" && printable(destination), "destination", "must be a path other than /")
		at.need(!destinations[destination], "destination", "%q is also another volume_mount's", destination)
		destinations[destination] = true
		at.mountOptions(task.Driver, group.Volumes[value(m.Volume)], m)
	}
}
