package jobspec

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// A node of feature level 1 would mount the volume without these.
func init() {
	store.NewFeature(store.Level2, "a bidirectional volume_mount", func(m api.VolumeMount) bool {
		return value(m.PropagationMode) == api.VolumeMountPropagationBidirectional
	})
	store.NewFeature(store.Level2, "a volume_mount's selinux_label", func(m api.VolumeMount) bool { return value(m.SELinuxLabel) != "" })
}

// mountOptions checks a volume_mount's propagation_mode and selinux_label. volume is nil if the group lacks it.
func (p checker) mountOptions(driver string, volume *api.VolumeRequest, m *api.VolumeMount) {
	mode := value(m.PropagationMode)
	if mode != "" {
		p.oneOf("propagation_mode", mode, api.VolumeMountPropagationPrivate, api.VolumeMountPropagationHostToTask, api.VolumeMountPropagationBidirectional)
	}
	if mode == api.VolumeMountPropagationBidirectional {
		p.need(InContainer(driver), "propagation_mode", "%q is not supported under %s, whose tasks' mounts never reach the host; docker and podman work", mode, driver)
		p.need(!value(volume).ReadOnly, "propagation_mode", "%q changes what the host sees, so the volume cannot be read_only", mode)
	}
	if label := value(m.SELinuxLabel); label != "" {
		p.need(InContainer(driver), "selinux_label", "is not supported under %s, whose tasks have no SELinux label of their own; docker and podman work", driver)
		p.oneOf("selinux_label", label, SELinuxLabels...)
	}
}

// SELinuxLabels ask an engine to relabel a mount's source: for all containers, or for one.
var SELinuxLabels = []string{"z", "Z"}
