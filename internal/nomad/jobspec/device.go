package jobspec

import (
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// MaxDevices is the most devices that a node may offer.
const MaxDevices = 1024

// maxDeviceBlocks bounds the device blocks of a group, and the constraints and the affinities of each.
const maxDeviceBlocks = 64

// What a device block's constraints and affinities may name. DeviceAttribute is followed by a name and a brace.
const (
	DeviceIDs       = "${device.ids}"
	DeviceType      = "${device.type}"
	DeviceVendor    = "${device.vendor}"
	DeviceModel     = "${device.model}"
	DeviceAttribute = "${device.attr."
)

// A node of feature level 1 gives a task no device.
func init() {
	store.NewFeature(store.Level2, "a device block", func(r api.Resources) bool { return len(r.Devices) > 0 })
}

// A DeviceName says which devices a block asks for. An empty part stands for any.
type DeviceName struct{ Vendor, Type, Model string }

// ParseDeviceName reads type, vendor/type or vendor/type/model.
func ParseDeviceName(name string) DeviceName {
	vendor, rest, hasVendor := strings.Cut(name, "/")
	if !hasVendor {
		return DeviceName{Type: name}
	}
	kind, model, _ := strings.Cut(rest, "/")
	return DeviceName{vendor, kind, model}
}

// Matches reports whether the name covers a node's group of devices.
func (n DeviceName) Matches(group *api.NodeDeviceResource) bool {
	return n.Type == group.Type && (n.Vendor == "" || n.Vendor == group.Vendor) && (n.Model == "" || n.Model == group.Name)
}

func fillDevices(r *api.Resources) {
	for _, d := range r.Devices {
		fillOperands(d.Constraints, d.Affinities)
	}
}

func (p checker) devices(group *api.TaskGroup) {
	blocks := 0
	for _, task := range group.Tasks {
		for _, d := range task.Resources.Devices {
			blocks++
			p.in("task", task.Name, "resources", "device", d.Name).device(d)
		}
	}
	if blocks > maxDeviceBlocks {
		p.fail("the group has %d device blocks; the limit is %d", blocks, maxDeviceBlocks)
	}
}

func (p checker) device(d *api.RequestedDevice) {
	if slices.Contains(strings.SplitN(d.Name, "/", 3), "") {
		p.fail(`a device's name is a type, vendor/type or vendor/type/model, as in "nvidia/gpu"`)
	}
	within(p, "count", *d.Count, 1, MaxDevices, "")
	if len(d.Constraints) > maxDeviceBlocks || len(d.Affinities) > maxDeviceBlocks {
		p.fail("a device may have at most %d constraints, and as many affinities", maxDeviceBlocks)
	}
	for i, c := range d.Constraints {
		at := p.nth("constraint", i)
		if strings.HasPrefix(c.Operand, "distinct_") {
			at.need(false, "operator", "%s is only for a job or a group", c.Operand)
			continue
		}
		at.deviceComparison(c.LTarget, c.Operand, c.RTarget)
	}
	for i, a := range d.Affinities {
		at := p.nth("affinity", i)
		at.deviceComparison(a.LTarget, a.Operand, a.RTarget)
		at.need(!strings.HasPrefix(a.Operand, "is_"), "operator", "%s is only for constraints", a.Operand)
		within(at, "weight", *a.Weight, -100, 100, "")
		at.need(*a.Weight != 0, "weight", "may not be 0")
	}
}

func (p checker) deviceComparison(attribute, operator, operand string) {
	p.comparison(attribute, operator, operand)
	const unknown = "%q is not known of a device: use ${device.ids}, ${device.type}, ${device.vendor}, ${device.model} or ${device.attr.NAME}"
	p.need(isDeviceTarget(attribute), "attribute", unknown, attribute)
	p.need(isDeviceTarget(operand), "value", unknown, operand)
}

func isDeviceTarget(target string) bool {
	return !strings.HasPrefix(target, "${") || isOneOf(DeviceIDs, DeviceType, DeviceVendor, DeviceModel)(target) ||
		strings.HasPrefix(target, DeviceAttribute) && strings.HasSuffix(target, "}")
}
