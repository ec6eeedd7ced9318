//go:build linux

package csi

import (
	"testing"

	"github.com/hashicorp/nomad/api"
)

func TestOnlyAPluginThatMayMountCanGiveATaskADevice(t *testing.T) {
	m := &Manager{config: Config{Dir: t.TempDir()}}
	for _, mayMount := range []bool{false, true} {
		p := instance{Task: Task{TaskCSIPluginConfig: &api.TaskCSIPluginConfig{ID: "disks"}, SeesVolumesAt: "/local/csi", MayMount: mayMount}}
		if trusted := m.publishedWithoutMount(p, "/dev/null"); trusted != mayMount {
			t.Errorf("a container that may mount (%v) is trusted with a device: %v", mayMount, trusted)
		}
		if m.publishedWithoutMount(p, t.TempDir()) {
			t.Errorf("a container that may mount (%v) is trusted with a plain directory", mayMount)
		}
	}
}
