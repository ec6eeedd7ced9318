package jobspec

import (
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/pattern"
	"muster/internal/store"
)

// CSIVolume is the type of a volume block whose volume a CSI plugin mounts.
const CSIVolume = "csi"

// The modes of a CSI volume.
var (
	CSIAccessModes = []string{
		string(api.CSIVolumeAccessModeSingleNodeReader), string(api.CSIVolumeAccessModeSingleNodeWriter), string(api.CSIVolumeAccessModeMultiNodeReader),
		string(api.CSIVolumeAccessModeMultiNodeSingleWriter), string(api.CSIVolumeAccessModeMultiNodeMultiWriter),
	}
	CSIAttachmentModes = []string{FileSystem, BlockDevice}
)

// A plugin's ID names a directory on its node.
var validPluginID = pattern.New(`^[a-zA-Z0-9_][a-zA-Z0-9_.:@+-]{0,127}$`)

// CSIAttributes begins the names of the node attributes that describe its plugins.
const CSIAttributes = "plugins.csi."

// CSIProviderAttribute names the node attribute that holds the name which a plugin gives itself.
func CSIProviderAttribute(pluginID string) string { return CSIAttributes + pluginID + ".provider" }

// CSIVersionAttribute names the node attribute that holds a plugin's version.
func CSIVersionAttribute(pluginID string) string { return CSIAttributes + pluginID + ".version" }

// A node of feature level 1 knows nothing of CSI.
func init() {
	store.NewFeature(store.Level2, "a CSI volume", func(v api.VolumeRequest) bool { return v.Type == CSIVolume })
	store.NewFeature(store.Level2, "a CSI plugin", func(t api.Task) bool { return t.CSIPluginConfig != nil })
}

func (p checker) csiVolume(job *api.Job, group *api.TaskGroup, v *api.VolumeRequest) {
	p.need(v.Source != "" && len(v.Source) <= maxName && printable(v.Source) && !strings.Contains(v.Source, "${"),
		"source", "must be the id of a CSI volume, with no run-time value")
	p.oneOf("access_mode", v.AccessMode, CSIAccessModes...)
	p.oneOf("attachment_mode", v.AttachmentMode, CSIAttachmentModes...)
	if v.Sticky {
		p.in("sticky").warn("sticky is ignored: a replacement gets the same CSI volume without it")
	}
	if v.AttachmentMode == BlockDevice {
		p.need(v.MountOptions == nil, "mount_options", "are only for a file system, not for a block-device")
	}
	canaries := value(value(group.Update).Canary)
	if v.PerAlloc {
		p.need(!IsSystem(*job.Type), "per_alloc", "is not for a %s job, whose allocations have no index", *job.Type)
		p.need(canaries == 0, "per_alloc", "cannot go with canaries, since a canary would have the volume of the allocation that it replaces")
		return
	}
	if strings.HasPrefix(v.AccessMode, "single-node") || v.AccessMode == string(api.CSIVolumeAccessModeMultiNodeSingleWriter) && !v.ReadOnly {
		p.need(*group.Count <= 1, "access_mode", "%q lets one allocation have the volume, and count is %d: set per_alloc, or a multi-node mode", v.AccessMode, *group.Count)
		if canaries > 0 {
			p.in("access_mode").warn("%q lets one allocation have the volume, so a canary will not be placed beside it", v.AccessMode)
		}
	}
}

func (p checker) csiPlugin(task *api.Task) {
	c := task.CSIPluginConfig
	if c == nil {
		return
	}
	at := p.in("csi_plugin")
	at.need(validPluginID.MatchString(c.ID), "id", "must be up to 128 letters, digits and the signs _ . : @ + -, not %q", c.ID)
	at.oneOf("type", string(c.Type), string(api.CSIPluginTypeController), string(api.CSIPluginTypeNode), string(api.CSIPluginTypeMonolith))
	atLeast(at, "health_timeout", c.HealthTimeout, 0)
	sockets := path.Join("/", c.MountDir)
	volumes := path.Join("/", c.StagePublishBaseDir)
	at.need(sockets != "/" && printable(sockets), "mount_dir", "must be a path other than /")
	at.need(volumes != "/" && printable(volumes), "stage_publish_base_dir", "must be a path other than /")
	at.need(!strings.HasPrefix(volumes+"/", sockets+"/"), "stage_publish_base_dir", "may not be in mount_dir")
	var usual api.TaskCSIPluginConfig
	usual.Canonicalize()
	switch {
	case !Confined(task.Driver):
		if sockets != usual.MountDir || volumes != usual.StagePublishBaseDir {
			at.warn("mount_dir and stage_publish_base_dir are ignored under %s: the plugin is given the node's own paths, and its socket's in CSI_ENDPOINT", task.Driver)
		}
	case c.Type != api.CSIPluginTypeController && !PluginContainerOf(task).MayMount:
		at.warn("a %s plugin can mount no volume unless its task is a container with privileged = true or the capability sys_admin, or runs under raw_exec", c.Type)
	}
}

// A PluginContainer is what a CSI plugin's config asks of the host. It is zero for a task that is not a container.
type PluginContainer struct {
	Privileged bool
	MayMount   bool // it is privileged, or has the capability sys_admin
	MountsDev  bool // it has a mount of its own at /dev
}

// PluginContainerOf reads a task's config, in which run-time values need not be filled in.
func PluginContainerOf(task *api.Task) PluginContainer {
	r := configReader{checker: checker{report: &report{}}, what: task.Driver, atSubmission: true}
	var c Docker
	switch task.Driver {
	case DockerDriver:
		c = r.docker(task.Config)
	case PodmanDriver:
		c = r.podman(task.Config).Docker
	}
	return PluginContainer{
		Privileged: c.Privileged,
		MayMount:   c.Privileged || c.CapAdd&MustCapabilities("sys_admin") != 0,
		MountsDev:  slices.ContainsFunc(c.Mounts, func(m DockerMount) bool { return path.Clean(m.Target) == "/dev" }),
	}
}

// HasPerAllocVolume reports whether a group's allocations each have a volume of their own.
func HasPerAllocVolume(group *api.TaskGroup) bool {
	for _, v := range group.Volumes {
		if v.PerAlloc {
			return true
		}
	}
	return false
}
