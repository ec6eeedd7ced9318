package device

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/quantity"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
)

// A Manager knows a node's devices.
type Manager struct {
	listed map[string]Group // by vendor/type/model
	nvidia NVIDIASettings
	logger hclog.Logger

	running chan smiResult // of the nvidia-smi that has yet to end, or nil

	mu          sync.Mutex // guards what follows, and is taken after any other
	gpus        []gpu
	lastProblem string
}

// NewManager returns a Manager with the devices of the client.device blocks, and no GPUs yet.
func NewManager(listed map[string]Group, nvidia NVIDIASettings, logger hclog.Logger) *Manager {
	return &Manager{listed: listed, nvidia: nvidia, logger: logger}
}

// Describe returns the devices as the node offers them. A listed one is healthy while all its paths are device nodes.
func (m *Manager) Describe() []*api.NodeDeviceResource {
	groups := m.describeGPUs()
	for _, label := range slices.Sorted(maps.Keys(m.listed)) {
		listed := m.listed[label]
		name := jobspec.ParseDeviceName(label)
		group := &api.NodeDeviceResource{Vendor: name.Vendor, Type: name.Type, Name: name.Model, Attributes: map[string]*api.Attribute{}}
		for key, text := range listed.Attributes {
			group.Attributes[key] = attributeOf(text)
		}
		for _, id := range slices.Sorted(maps.Keys(listed.Instances)) {
			problem := cmp.Or(listed.problem(), listed.Instances[id].problem())
			group.Instances = append(group.Instances, &api.NodeDevice{ID: id, Healthy: problem == "", HealthDescription: problem})
		}
		groups = append(groups, group)
	}
	return groups
}

// attributeOf makes a number of a whole amount with a unit. Any other value stays text, which constraints
// compare in the same way: as a number, the version 1.10 would become 1.1, and the store would drop a 0 or a false.
func attributeOf(text string) *api.Attribute {
	if q, ok := quantity.Parse(text); ok && q.Unit != "" && q.Number >= 1 && q.Number < 1<<53 && q.Number == math.Trunc(q.Number) {
		return &api.Attribute{IntVal: new(int64(q.Number)), Unit: q.Unit}
	}
	return &api.Attribute{StringVal: &text}
}

func (a Access) problem() string {
	for _, name := range a.Paths {
		if info, err := os.Stat(name); err != nil {
			return err.Error()
		} else if info.Mode()&os.ModeDevice == 0 {
			return name + " is not a device node"
		}
	}
	return ""
}

func labelOf(given *api.AllocatedDeviceResource) string {
	return given.Vendor + "/" + given.Type + "/" + given.Name
}

func isGPU(given *api.AllocatedDeviceResource) bool {
	return given.Vendor == nvidiaVendor && given.Type == nvidiaType
}

// Env returns the variables of a task with those devices. The values that several instances give one variable are joined by commas.
func (m *Manager) Env(devices []*api.AllocatedDeviceResource) map[string]string {
	if len(devices) == 0 {
		return nil
	}
	env := map[string]string{}
	lists := map[string][]string{}
	for _, given := range devices {
		if isGPU(given) {
			lists[nvidiaVariable] = append(lists[nvidiaVariable], given.DeviceIDs...)
			continue
		}
		listed := m.listed[labelOf(given)]
		maps.Copy(env, listed.Env)
		for _, id := range given.DeviceIDs {
			for name, value := range listed.Instances[id].Env {
				lists[name] = append(lists[name], value)
			}
		}
	}
	for name, values := range lists {
		env[name] = strings.Join(values, ",")
	}
	return env
}

// ForDriver returns those devices as a driver needs them.
func (m *Manager) ForDriver(devices []*api.AllocatedDeviceResource) (all []driver.Device, _ error) {
	for _, given := range devices {
		for _, id := range given.DeviceIDs {
			listed := m.listed[labelOf(given)]
			instance, found := listed.Instances[id]
			paths := slices.Concat(instance.Paths, listed.Paths)
			if isGPU(given) {
				paths, found = m.gpuPaths(id)
			}
			if !found {
				return nil, fmt.Errorf("this node no longer has the device %s[%s]", labelOf(given), id)
			}
			all = append(all, driver.Device{Paths: paths, NVIDIA: isGPU(given)})
		}
	}
	return all, nil
}
