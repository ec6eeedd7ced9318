package nomadcmd

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
)

// printNodeDevices lists a node's devices and, with -verbose, their attributes.
func printNodeDevices(c *call, n *api.Node, l nodeLoad) {
	groups := value(n.NodeResources).Devices
	if len(groups) == 0 {
		return
	}
	var rows []row
	for _, g := range groups {
		for _, instance := range g.Instances {
			var allocated any = slices.Contains(l.Devices, state.Device{Vendor: g.Vendor, Type: g.Type, Model: g.Name, ID: instance.ID})
			if l.partial {
				allocated = "unknown"
			}
			rows = append(rows, row{fmt.Sprintf("%s[%s]", g.ID(), instance.ID), allocated, instance.Healthy, cmp.Or(instance.HealthDescription, "<none>")})
		}
	}
	c.heading("Devices")
	c.table("Device|Allocated|Healthy|Problem", rows)
	if !c.verbose {
		return
	}
	rows = nil
	for _, g := range groups {
		for name, attribute := range sorted(g.Attributes) {
			rows = append(rows, row{g.ID(), name, attribute.String()})
		}
	}
	if len(rows) > 0 {
		c.heading("Device Group Attributes")
		c.table("Device Group|Attribute|Value", rows)
	}
}

func printTaskDevices(c *call, devices []*api.AllocatedDeviceResource) {
	var rows []row
	for _, g := range devices {
		for _, id := range g.DeviceIDs {
			rows = append(rows, row{g.Vendor + "/" + g.Type + "/" + g.Name, id})
		}
	}
	if len(rows) > 0 {
		c.heading("Devices")
		c.table("Device Group|ID", rows)
	}
}
