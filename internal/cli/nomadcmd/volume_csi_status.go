package nomadcmd

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
	"muster/internal/nomad/nodeapi"
)

func bytesText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func csiVolumeView() view[*api.CSIVolumeListStub] {
	return view[*api.CSIVolumeListStub]{
		empty:  "No CSI volumes",
		header: "ID|Name|Namespace|Plugin ID|Schedulable|Access Mode",
		row: func(v *api.CSIVolumeListStub) row {
			return row{v.ID, v.Name, v.Namespace, v.PluginID, v.Schedulable, v.AccessMode}
		},
	}
}

// findCSIVolume returns the one volume whose ID is, or starts with, prefix, and makes the call use its namespace.
func (c *call) findCSIVolume(prefix string) (*api.CSIVolumeListStub, error) {
	id := func(v *api.CSIVolumeListStub) string { return v.ID }
	v, err := search[*api.CSIVolumeListStub]{noun: "CSI volume", view: csiVolumeView(), id: id, fetch: c.api.CSIVolumes().List}.find(c, prefix)
	if err == nil {
		c.useNamespace(v.Namespace)
	}
	return v, err
}

func (c *call) csiVolume(id string) (nodeapi.CSIVolumeDetail, error) {
	v := nodeapi.CSIVolumeDetail{CSIVolume: new(api.CSIVolume)}
	_, err := c.api.Raw().Query(csiVolumePath(id), &v, nil)
	return v, err
}

func listCSIVolumes(c *call, nodeID string) error {
	if nodeID != "" {
		c.page.Params = map[string]string{"node_id": nodeID}
	}
	externalID := func(v *api.CSIVolumeListStub) any { return v.ExternalID }
	return csiVolumeView().with(c.verbose, 6, "External ID", externalID).list(c, c.api.CSIVolumes().List)
}

// printProviderVolumes lists what the provider of each plugin has, whether it is registered or not.
func printProviderVolumes(c *call) {
	plugins, _, err := c.api.CSIPlugins().List(nil)
	if err != nil {
		c.Report(command.Failf("Warning: the providers' own volumes are not listed: %v", err))
		return
	}
	external := view[*api.CSIVolumeExternalStub]{
		empty:  "No volumes",
		header: "External ID|Capacity|Condition|Nodes",
		row: func(v *api.CSIVolumeExternalStub) row {
			condition := "OK"
			if v.IsAbnormal {
				condition = fmt.Sprintf("Abnormal (%s)", v.Status)
			}
			return row{v.ExternalID, bytesText(v.CapacityBytes), condition, v.PublishedExternalNodeIDs}
		},
	}
	for _, p := range plugins {
		if !p.ControllerRequired {
			continue
		}
		c.heading("Volumes at the provider of " + p.ID)
		all, err := c.providerVolumes(p.ID)
		if err != nil {
			c.Printf("Not listed: %v\n", err)
			continue
		}
		external.print(c, all)
	}
}

func (c *call) providerVolumes(pluginID string) (all []*api.CSIVolumeExternalStub, _ error) {
	const maxPages = 1000 // in case a plugin never says that a page is the last
	var next string
	for range maxPages {
		page, _, err := c.api.CSIVolumes().ListExternal(pluginID, &api.QueryOptions{NextToken: next})
		if err != nil {
			return nil, err
		}
		all = append(all, page.Volumes...)
		next = page.NextToken
		if next == "" {
			return all, nil
		}
	}
	return nil, fmt.Errorf("the plugin has more than %d pages of volumes", maxPages)
}

func describeCSIVolume(c *call, short bool) error {
	stub, err := c.findCSIVolume(c.Arg(0))
	if err != nil {
		return err
	}
	v, err := c.csiVolume(stub.ID)
	return show(c, v, err, func(c *call, v nodeapi.CSIVolumeDetail) {
		printCSIVolume(c, v)
		if short {
			return
		}
		if len(v.Topologies) > 0 {
			c.heading("Topologies")
			c.table("Topology|Segments", numbered(v.Topologies))
		}
		c.heading("Capabilities")
		c.table("Access Mode|Attachment Mode", each(v.RequestedCapabilities, func(can *api.CSIVolumeCapability) row {
			return row{can.AccessMode, can.AttachmentMode}
		}))
		printCSIClaims(c, v.Claims)
		c.heading("Allocations")
		allocView(c).print(c, v.Allocations)
	})
}

func printCSIVolume(c *call, v nodeapi.CSIVolumeDetail) {
	about := row{
		"ID", v.ID,
		"Name", v.Name,
		"Namespace", v.Namespace,
		"External ID", v.ExternalID,
		"Plugin ID", v.PluginID,
		"Provider", v.Provider,
		"Version", v.ProviderVersion,
		"Capacity", bytesText(v.Capacity),
		"Schedulable", v.Schedulable,
		"Controllers Healthy", v.ControllersHealthy,
		"Controllers Expected", v.ControllersExpected,
		"Nodes Healthy", v.NodesHealthy,
		"Nodes Expected", v.NodesExpected,
		"Access Mode", v.AccessMode,
		"Attachment Mode", v.AttachmentMode,
		"Mount Options", mountOptionsText(v.MountOptions),
	}
	if v.Deleting {
		about = append(about, "Deleting", "true; if this lasts, delete it again, or register it to keep it")
	}
	c.fields(about...)
}

// mountOptionsText leaves out the flags, which may hold passwords.
func mountOptionsText(o *api.CSIMountOptions) string {
	var parts []string
	if fsType := value(o).FSType; fsType != "" {
		parts = append(parts, "fs_type: "+fsType)
	}
	if len(value(o).MountFlags) > 0 {
		parts = append(parts, "flags: [REDACTED]")
	}
	return strings.Join(parts, " ")
}

func numbered(topologies []*api.CSITopology) (rows []row) {
	for i, t := range topologies {
		rows = append(rows, row{fmt.Sprintf("%02d", i), segments(t)})
	}
	return rows
}

func segments(t *api.CSITopology) (pairs []string) {
	for key, v := range sorted(value(t).Segments) {
		pairs = append(pairs, key+"="+v)
	}
	return pairs
}

func printCSIClaims(c *call, claims []nodeapi.CSIClaimStatus) {
	if len(claims) == 0 {
		return
	}
	c.heading("Claims")
	c.table("Alloc ID|Node ID|Node Name|Mode|State|Since|Reason", each(claims, func(claim nodeapi.CSIClaimStatus) row {
		mode := "write"
		if claim.ReadOnly {
			mode = "read"
		}
		return row{c.id(claim.AllocID), c.id(claim.NodeID), claim.NodeName, mode, claim.State, c.age(claim.Since.UnixNano()), claim.Reason}
	}))
}
