// Package device finds the devices that a node offers to tasks: the NVIDIA GPUs that
// nvidia-smi lists, and those that the configuration lists. It says what a task needs to use them.
package device

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"muster/internal/nomad/jobspec"
)

// NVIDIASettings are the config block of the plugin nomad-device-nvidia.
type NVIDIASettings struct {
	Enabled           bool
	IgnoredGPUIDs     []string      `key:"ignored_gpu_ids"`
	FingerprintPeriod time.Duration `key:"fingerprint_period"`
}

// DefaultNVIDIASettings are the plugin's.
var DefaultNVIDIASettings = NVIDIASettings{Enabled: true, FingerprintPeriod: time.Minute}

// A Group is a client.device block: devices of one model. Its label is vendor/type/model.
type Group struct {
	Attributes map[string]string
	Access                       // for a task with any of the instances
	Instances  map[string]Access `key:"instance"` // by ID
}

// Access is what a task is given with a device.
type Access struct {
	Paths []string
	Env   map[string]string
}

// Check says what is wrong with the client.device blocks, which are given by their labels.
func Check(groups map[string]Group) error {
	ids := map[[3]string]bool{}
	for _, label := range slices.Sorted(maps.Keys(groups)) {
		name := jobspec.ParseDeviceName(label)
		if err := groups[label].check(name); err != nil {
			return fmt.Errorf("%.200q %w", label, err)
		}
		for id := range groups[label].Instances {
			key := [3]string{name.Vendor, name.Type, id}
			if ids[key] {
				return fmt.Errorf("%.200q has the instance %.200q, and so has another model of that vendor and type", label, id)
			}
			ids[key] = true
		}
	}
	if len(ids) > jobspec.MaxDevices/2 { // the rest is left for GPUs
		return fmt.Errorf("blocks may have at most %d instances together", jobspec.MaxDevices/2)
	}
	return nil
}

func (g Group) check(name jobspec.DeviceName) error {
	switch {
	case name.Vendor == "" || name.Type == "" || name.Model == "":
		return errors.New("needs a label of the form vendor/type/model")
	case name.Vendor == nvidiaVendor && name.Type == nvidiaType:
		return errors.New("names GPUs that nvidia-smi finds: use another vendor or type")
	case len(g.Instances) == 0:
		return errors.New("needs an instance block")
	}
	err := g.Access.check()
	for _, id := range slices.Sorted(maps.Keys(g.Instances)) {
		if id == "" || strings.Contains(id, ",") {
			return errors.New("needs an ID without a comma for each instance")
		}
		err = errors.Join(err, g.Instances[id].check())
	}
	return err
}

func (a Access) check() error {
	for _, name := range a.Paths {
		if !strings.HasPrefix(name, "/dev/") || path.Clean(name) != name {
			return fmt.Errorf("needs plain paths under /dev, not %.200q", name)
		}
	}
	for name, value := range a.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return fmt.Errorf("cannot pass the variable %.200q to a process", name)
		}
	}
	return nil
}
