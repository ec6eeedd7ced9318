package client

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/wait"
)

// deviceCheckPeriod is how often the paths of the client.device blocks are looked at.
const deviceCheckPeriod = 2 * time.Second

// watchGPUs tells the servers of GPUs that come, fail or recover.
func (c *Client) watchGPUs(ctx context.Context) {
	for c.config.NVIDIA.Enabled && wait.Sleep(ctx, c.config.NVIDIA.FingerprintPeriod) {
		c.devices.FindGPUs(ctx)
		c.publishDevices()
	}
}

// watchListedDevices does the same for the devices that the configuration lists.
func (c *Client) watchListedDevices(ctx context.Context) {
	for len(c.config.Devices) > 0 && wait.Sleep(ctx, deviceCheckPeriod) {
		c.publishDevices()
	}
}

func (c *Client) publishDevices() {
	c.node.mu.Lock()
	defer c.node.mu.Unlock()
	n := *c.node.current.Load()
	if devices := c.devices.Describe(); !reflect.DeepEqual(devices, n.NodeResources.Devices) {
		n.NodeResources = new(*n.NodeResources)
		n.NodeResources.Devices = devices
		c.node.publish(n)
	}
}

// devicesOf returns the devices that a task has been given. spec may be nil. It needs a.mu.
func (a *allocRunner) devicesOf(spec *api.Task) []*api.AllocatedDeviceResource {
	if spec == nil || a.assignment.AllocatedResources.Tasks[spec.Name] == nil {
		return nil
	}
	return a.assignment.AllocatedResources.Tasks[spec.Name].Devices
}

// shareDevice reports whether one device is in both lists.
func shareDevice(mine, theirs []*api.AllocatedDeviceResource) bool {
	for _, a := range mine {
		for _, b := range theirs {
			if a.Vendor == b.Vendor && a.Type == b.Type && slices.ContainsFunc(a.DeviceIDs, func(id string) bool { return slices.Contains(b.DeviceIDs, id) }) {
				return true
			}
		}
	}
	return false
}
