package driver

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"

	"muster/internal/nomad/client/driver/sandbox"
	"muster/internal/nomad/jobspec"
)

func isNVIDIA(d Device) bool { return d.NVIDIA }

// devicePaths returns the paths of the devices, each once.
func devicePaths(devices []Device) (paths []string) {
	for _, d := range devices {
		paths = append(paths, d.Paths...)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// deviceMounts returns the mounts that show a task's devices in its sandbox.
func deviceMounts(t Task) (mounts []sandbox.Mount, _ error) {
	for _, name := range devicePaths(t.Devices) {
		source, err := filepath.EvalSymlinks(name)
		if err != nil {
			return nil, fmt.Errorf("device: %w", err)
		}
		mounts = append(mounts, sandbox.Mount{Source: source, Target: name, Device: true})
	}
	return mounts, nil
}

// containerDevices returns the device nodes that the engine is to make in a task's container, and allow in its cgroup.
func containerDevices(t Task) (mappings []container.DeviceMapping) {
	for _, name := range devicePaths(slices.DeleteFunc(slices.Clone(t.Devices), isNVIDIA)) {
		mappings = append(mappings, container.DeviceMapping{PathOnHost: name, PathInContainer: name, CgroupPermissions: "rw"})
	}
	return mappings
}

// cdiGPUs returns the names that `nvidia-ctk cdi generate` gives a task's GPUs. The client has put their UUIDs in the variable, over any value of the job's.
func cdiGPUs(t Task) (devices []podmanDevice) {
	if !slices.ContainsFunc(t.Devices, isNVIDIA) {
		return nil
	}
	for uuid := range strings.SplitSeq(t.Env["NVIDIA_VISIBLE_DEVICES"], ",") {
		devices = append(devices, podmanDevice{Path: "nvidia.com/gpu=" + uuid})
	}
	return devices
}

// containerRuntime returns the runtime of a docker task's container. nvidia is the operator's name for the NVIDIA runtime, if any.
func containerRuntime(t Task, c jobspec.Docker, nvidia string) (string, error) {
	if !slices.ContainsFunc(t.Devices, isNVIDIA) {
		return c.Runtime, nil
	}
	nvidia = cmp.Or(nvidia, "nvidia")
	if c.Runtime != "" && c.Runtime != nvidia {
		return nvidia, fmt.Errorf("a task with an NVIDIA GPU needs the runtime %q, not %q", nvidia, c.Runtime)
	}
	return nvidia, nil
}
