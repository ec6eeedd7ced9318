package jobspec

import (
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// The access and attachment modes of a host volume.
const (
	NodeWriter   = string(api.HostVolumeAccessModeSingleNodeWriter)
	ReaderOnly   = string(api.HostVolumeAccessModeSingleNodeReader)
	SingleWriter = string(api.HostVolumeAccessModeSingleNodeSingleWriter)
	MultiWriter  = string(api.HostVolumeAccessModeSingleNodeMultiWriter)

	FileSystem  = string(api.HostVolumeAttachmentModeFilesystem)
	BlockDevice = string(api.HostVolumeAttachmentModeBlockDevice)
)

// HostAccessModes and HostAttachmentModes list them.
var (
	HostAccessModes     = []string{NodeWriter, ReaderOnly, SingleWriter, MultiWriter}
	HostAttachmentModes = []string{FileSystem, BlockDevice}
)

// A node of feature level 1 mounts the static volume that source names, and moves no disk.
func init() {
	feature := func(name string, used func(api.VolumeRequest) bool) {
		store.NewFeature(store.Level2, name, func(v api.VolumeRequest) bool { return v.Type == hostVolume && used(v) })
	}
	feature("a host volume's access_mode", func(v api.VolumeRequest) bool { return v.AccessMode != "" && v.AccessMode != MultiWriter })
	feature("a host volume's attachment_mode", func(v api.VolumeRequest) bool { return v.AttachmentMode == BlockDevice })
	feature("a host volume's per_alloc", func(v api.VolumeRequest) bool { return v.PerAlloc })
	feature("a sticky host volume", func(v api.VolumeRequest) bool { return v.Sticky })
	store.NewFeature(store.Level2, "ephemeral_disk.migrate", func(d api.EphemeralDisk) bool { return value(d.Migrate) })
}

// MigratesDisk reports whether a group's ephemeral disk moves to its replacements.
func MigratesDisk(group *api.TaskGroup) bool { return value(value(group.EphemeralDisk).Migrate) }

// HostVolumes returns a prepared group's volume blocks of type host, in order of name.
func HostVolumes(group *api.TaskGroup) (blocks []*api.VolumeRequest) {
	if group == nil || len(group.Volumes) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(group.Volumes)) {
		if v := group.Volumes[name]; v.Type == hostVolume {
			blocks = append(blocks, v)
		}
	}
	return blocks
}

// AccessModesFor returns the access modes of a dynamic volume that satisfy a volume block, the best first.
func AccessModesFor(asked *api.VolumeRequest) []string {
	switch {
	case asked.AccessMode != "":
		return []string{asked.AccessMode}
	case asked.ReadOnly:
		return []string{ReaderOnly, NodeWriter, SingleWriter, MultiWriter}
	}
	return []string{NodeWriter, SingleWriter, MultiWriter}
}

// hostVolumeModes checks how a group's volume blocks of type host ask for their volumes.
func (p checker) hostVolumeModes(job *api.Job, group *api.TaskGroup) {
	for _, v := range HostVolumes(group) {
		at := p.in("volume", v.Name)
		if v.AccessMode != "" {
			at.oneOf("access_mode", v.AccessMode, HostAccessModes...)
		}
		if v.AttachmentMode != "" {
			at.oneOf("attachment_mode", v.AttachmentMode, HostAttachmentModes...)
		}
		at.need(v.AccessMode != ReaderOnly || v.ReadOnly, "access_mode", "%s needs read_only = true", ReaderOnly)
		at.need(!v.PerAlloc || !v.Sticky, "per_alloc", "cannot be used with sticky")
		at.need(!v.PerAlloc || !onEveryNode(job), "per_alloc", "is not for %s jobs, whose allocations all have the index 0", *job.Type)
		at.need(!v.PerAlloc || value(value(group.Update).Canary) == 0, "per_alloc", "cannot be used with canaries")
		if v.Sticky && onEveryNode(job) {
			at.warn("sticky is ignored: the allocations of a %s job never change nodes", *job.Type)
		}
	}
}

// CheckHostVolumeConstraints checks the constraints of a volume's specification. The error is Faults.
func CheckHostVolumeConstraints(constraints []*api.Constraint) error {
	top := checker{report: &report{}}
	for i, c := range constraints {
		at := top.nth("constraint", i)
		if c.Operand == api.ConstraintDistinctHosts || c.Operand == api.ConstraintDistinctProperty {
			at.fail("%s is not supported for volumes; volumes of one name always go to distinct nodes", c.Operand)
		} else {
			at.comparison(c.LTarget, c.Operand, c.RTarget)
		}
	}
	if len(top.faults) > 0 {
		return top.faults
	}
	return nil
}
