package state

import (
	"slices"

	"github.com/hashicorp/nomad/api"
)

// A Device is one of a node's devices, as a task has been given it.
type Device struct {
	Task                    string
	Vendor, Type, Model, ID string
}

// Claim returns the claim on the device. It leaves out the model, so that a device whose model is renamed stays taken.
func (d Device) Claim() Claim {
	return Claim{Scope: "device/" + d.Vendor + "/" + d.Type + "/" + d.ID}
}

// devicesOf returns a task's devices as clients see them.
func (a *Alloc) devicesOf(task string) (groups []*api.AllocatedDeviceResource) {
	for _, d := range a.Devices {
		if d.Task != task {
			continue
		}
		i := slices.IndexFunc(groups, func(g *api.AllocatedDeviceResource) bool {
			return g.Vendor == d.Vendor && g.Type == d.Type && g.Name == d.Model
		})
		if i < 0 {
			i = len(groups)
			groups = append(groups, &api.AllocatedDeviceResource{Vendor: d.Vendor, Type: d.Type, Name: d.Model})
		}
		groups[i].DeviceIDs = append(groups[i].DeviceIDs, d.ID)
	}
	return groups
}

// OffersDevices reports whether the node has all those devices, and they are healthy.
func (n *Node) OffersDevices(devices []Device) bool {
	return !slices.ContainsFunc(devices, func(d Device) bool { return !n.offersDevice(d) })
}

func (n *Node) offersDevice(d Device) bool {
	for _, g := range n.NodeResources.Devices {
		if g.Vendor == d.Vendor && g.Type == d.Type && g.Name == d.Model &&
			slices.ContainsFunc(g.Instances, func(i *api.NodeDevice) bool { return i.ID == d.ID && i.Healthy }) {
			return true
		}
	}
	return false
}

// HeldDevices returns the node's devices that the allocations in usage hold.
func (n *Node) HeldDevices(usage *Usage) (held []Device) {
	for _, g := range n.NodeResources.Devices {
		for _, instance := range g.Instances {
			if d := (Device{Vendor: g.Vendor, Type: g.Type, Model: g.Name, ID: instance.ID}); usage.Holds(d.Claim()) {
				held = append(held, d)
			}
		}
	}
	return held
}
