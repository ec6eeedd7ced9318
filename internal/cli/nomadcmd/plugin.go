package nomadcmd

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var pluginCommand = &command.Command{
	Name:    "plugin",
	Summary: "Inspect CSI plugins",
	Sub: []*command.Command{{
		Name:     "status",
		Args:     "[ID]",
		Summary:  "Describe a CSI plugin, or list them",
		Examples: []string{"", "disks"},
		Reach:    command.Scheduler,
		Setup:    withFlags(verbose|formats|paged, pluginStatus),
	}},
}

func pluginView() view[*api.CSIPluginListStub] {
	return view[*api.CSIPluginListStub]{
		empty:  "No CSI plugins",
		header: "ID|Provider|Controllers Healthy/Expected|Nodes Healthy/Expected",
		row: func(p *api.CSIPluginListStub) row {
			return row{p.ID, p.Provider, fmt.Sprintf("%d/%d", p.ControllersHealthy, p.ControllersExpected), fmt.Sprintf("%d/%d", p.NodesHealthy, p.NodesExpected)}
		},
	}
}

func (c *call) pluginID(prefix string) (string, error) {
	id := func(p *api.CSIPluginListStub) string { return p.ID }
	found, err := search[*api.CSIPluginListStub]{noun: "plugin", view: pluginView(), id: id, fetch: c.api.CSIPlugins().List}.find(c, prefix)
	if statusOf(err) == http.StatusForbidden {
		return prefix, nil // a token may list a plugin's snapshots without being allowed to list plugins
	}
	return value(found).ID, err
}

func pluginStatus(f *command.Flags) action {
	kind := f.String("type", csiType, "The plugin's `type`, which can only be csi")
	short := f.Bool("short", false, "Leave out a plugin's instances and allocations")
	return func(c *call) error {
		one := c.Arg(0) != ""
		if err := cmp.Or(needs(f, one, "a plugin's ID", "short"), needs(f, !one, "a list, and so no ID", pageFlags...)); err != nil {
			return err
		}
		if *kind != csiType {
			return fmt.Errorf("-type must be csi, not %q", *kind)
		}
		if !one {
			return pluginView().list(c, c.api.CSIPlugins().List)
		}
		return describePlugin(c, *short)
	}
}

func describePlugin(c *call, short bool) error {
	id, err := c.pluginID(c.Arg(0))
	if err != nil {
		return err
	}
	p, _, err := c.api.CSIPlugins().Info(url.PathEscape(id), nil)
	return show(c, p, err, func(c *call, p *api.CSIPlugin) {
		c.fields(
			"ID", p.ID,
			"Provider", p.Provider,
			"Version", p.Version,
			"Controllers Healthy", p.ControllersHealthy,
			"Controllers Expected", p.ControllersExpected,
			"Nodes Healthy", p.NodesHealthy,
			"Nodes Expected", p.NodesExpected,
		)
		if short {
			return
		}
		printPluginInstances(c, "Controllers", p.Controllers)
		printPluginInstances(c, "Nodes", p.Nodes)
		c.heading("Allocations")
		allocView(c).print(c, p.Allocations)
	})
}

// A pluginInstance is a plugin as one node runs it.
type pluginInstance struct {
	nodeID string
	*api.CSIInfo
}

func printPluginInstances(c *call, title string, byNode map[string]*api.CSIInfo) {
	var instances []pluginInstance
	for nodeID, info := range sorted(byNode) {
		instances = append(instances, pluginInstance{nodeID, info})
	}
	if len(instances) == 0 {
		return
	}
	c.heading(title)
	view[pluginInstance]{
		header: "Node ID|Alloc ID|Healthy|Description",
		row: func(i pluginInstance) row {
			return row{c.id(i.nodeID), c.id(i.AllocID), i.Healthy, i.HealthDescription}
		},
	}.
		with(c.verbose, 3, "Capabilities", func(i pluginInstance) any { return i.capabilities() }).
		with(instances[0].NodeInfo != nil, 3, "Topology", func(i pluginInstance) any { return segments(value(i.NodeInfo).AccessibleTopology) }).
		print(c, instances)
}

// capabilities returns what the instance can do, in the words that Nomad prints.
func (i pluginInstance) capabilities() (names []string) {
	controller := value(i.ControllerInfo)
	node := value(i.NodeInfo)
	for name, has := range sorted(map[string]bool{
		"ATTACH_READONLY":              controller.SupportsReadOnlyAttach,
		"CLONE_VOLUME":                 controller.SupportsClone,
		"CONTROLLER_ATTACH_DETACH":     controller.SupportsAttachDetach,
		"CREATE_DELETE_SNAPSHOT":       controller.SupportsCreateDeleteSnapshot,
		"CREATE_DELETE_VOLUME":         controller.SupportsCreateDelete,
		"EXPAND_VOLUME":                controller.SupportsExpand || node.SupportsExpand,
		"GET_CAPACITY":                 controller.SupportsGetCapacity,
		"GET_VOLUME":                   controller.SupportsGet,
		"GET_VOLUME_STATS":             node.SupportsStats,
		"LIST_SNAPSHOTS":               controller.SupportsListSnapshots,
		"LIST_VOLUMES":                 controller.SupportsListVolumes,
		"LIST_VOLUMES_PUBLISHED_NODES": controller.SupportsListVolumesAttachedNodes,
		"STAGE_UNSTAGE_VOLUME":         node.RequiresNodeStageVolume,
		"VOLUME_CONDITION":             controller.SupportsCondition || node.SupportsCondition,
	}) {
		if has {
			names = append(names, name)
		}
	}
	return names
}
