package nomadcmd

import (
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

// This file prints the volumes in the status of an allocation and of a node.

func printAllocVolumes(c *call, a *api.Allocation) {
	var rows []row
	for _, group := range value(a.Job).TaskGroups {
		if value(group.Name) != a.TaskGroup {
			continue
		}
		for name, v := range sorted(group.Volumes) {
			source := v.Source
			if index := strings.LastIndexByte(a.Name, '['); v.PerAlloc && index >= 0 {
				source += a.Name[index:]
			}
			rows = append(rows, row{name, v.Type, source, v.ReadOnly})
		}
	}
	if len(rows) > 0 {
		c.heading("Volumes")
		c.table("Name|Type|Source|Read Only", rows)
	}
}

func pluginNames(plugins map[string]*api.CSIInfo) (names []string) {
	for id, info := range sorted(plugins) {
		if !info.Healthy {
			id += " (unhealthy)"
		}
		names = append(names, id)
	}
	return names
}

func printNodeVolumes(c *call, n *api.Node) {
	var rows []row
	for name, v := range sorted(n.HostVolumes) {
		rows = append(rows, row{name, v.ReadOnly, v.Path})
	}
	if len(rows) > 0 {
		c.heading("Host Volumes")
		c.table("Name|Read Only|Source", rows)
	}
	if len(n.CSINodePlugins) == 0 {
		return
	}
	claimed, _, err := c.api.CSIVolumes().List(&api.QueryOptions{Namespace: api.AllNamespacesNamespace, Params: map[string]string{"node_id": n.ID}})
	if err != nil {
		c.Report(command.Failf("Warning: the node's CSI volumes are not known: %v", err))
		return
	}
	c.heading("CSI Volumes")
	csiVolumeView().print(c, claimed)
}
