package csi

import (
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// This file shows volumes as clients see them: with no secret and no mount flag.

func stubOf(v *state.CSIVolume, p *plugin, held []*claim) *api.CSIVolumeListStub {
	stub := &api.CSIVolumeListStub{
		ID: v.ID, Namespace: v.Namespace, Name: v.Name, ExternalID: v.ExternalID, Topologies: topologyViews(v.Topologies),
		Schedulable: !v.Deleting && p.NodesHealthy > 0 && (!v.Attaches || p.ControllersHealthy > 0),
		PluginID:    p.ID, Provider: p.Provider, ControllerRequired: p.ControllerRequired || v.Attaches,
		ControllersHealthy: p.ControllersHealthy, ControllersExpected: p.ControllersExpected, NodesHealthy: p.NodesHealthy, NodesExpected: p.NodesExpected,
		CreateIndex: v.CreateIndex, ModifyIndex: v.ModifyIndex, CreateTime: v.CreateTime, ModifyTime: v.ModifyTime,
	}
	for _, c := range held {
		if c.Usage.ReadOnly {
			stub.CurrentReaders++
		} else {
			stub.CurrentWriters++
		}
		if stub.AccessMode == "" || !c.Usage.ReadOnly {
			stub.AccessMode = c.Usage.AccessMode
			stub.AttachmentMode = c.Usage.AttachmentMode
		}
	}
	return stub
}

func topologyViews(all []state.CSITopology) (views []*api.CSITopology) {
	for _, t := range all {
		views = append(views, &api.CSITopology{Segments: t})
	}
	return views
}

// viewOf returns a stored volume, without its allocations.
func viewOf(s *store.Snapshot, v *state.CSIVolume) *api.CSIVolume {
	p := pluginOf(s, v.PluginID)
	if p == nil { // the volume has been removed since
		p = &plugin{CSIPlugin: api.CSIPlugin{ID: v.PluginID}}
	}
	held := slices.Collect(claimsByVolume.Find(s, v.Key()))
	stub := stubOf(v, p, held)
	view := &api.CSIVolume{
		ID: v.ID, Name: v.Name, ExternalID: v.ExternalID, Namespace: v.Namespace, Topologies: stub.Topologies,
		AccessMode: stub.AccessMode, AttachmentMode: stub.AttachmentMode, Parameters: v.Parameters, Context: v.Context,
		Capacity: v.Bytes, RequestedCapacityMin: v.MinBytes, RequestedCapacityMax: v.MaxBytes, CloneID: v.CloneID, SnapshotID: v.SnapshotID,
		ReadAllocs: map[string]*api.Allocation{}, WriteAllocs: map[string]*api.Allocation{}, Allocations: []*api.AllocationListStub{},
		Schedulable: stub.Schedulable, PluginID: p.ID, Provider: p.Provider, ProviderVersion: p.Version, ControllerRequired: stub.ControllerRequired,
		ControllersHealthy: p.ControllersHealthy, ControllersExpected: p.ControllersExpected, NodesHealthy: p.NodesHealthy, NodesExpected: p.NodesExpected,
		CreateIndex: v.CreateIndex, ModifyIndex: v.ModifyIndex, CreateTime: v.CreateTime, ModifyTime: v.ModifyTime,
	}
	if len(v.Required)+len(v.Preferred) > 0 {
		view.RequestedTopologies = &api.CSITopologyRequest{Required: topologyViews(v.Required), Preferred: topologyViews(v.Preferred)}
	}
	if o := v.MountOptions; len(o.Flags) > 0 {
		view.MountOptions = &api.CSIMountOptions{FSType: o.FSType, MountFlags: []string{redacted}}
	} else if o.FSType != "" {
		view.MountOptions = &api.CSIMountOptions{FSType: o.FSType}
	}
	for _, c := range v.Capabilities {
		view.RequestedCapabilities = append(view.RequestedCapabilities, &api.CSIVolumeCapability{AccessMode: c.AccessMode, AttachmentMode: c.AttachmentMode})
	}
	for _, c := range held { // as in Nomad, these maps hold only keys
		switch {
		case c.AllocID == "":
		case c.Usage.ReadOnly:
			view.ReadAllocs[c.AllocID] = nil
		default:
			view.WriteAllocs[c.AllocID] = nil
		}
	}
	return view
}

// detailOf returns a volume with its claims, and with those of their allocations that the caller may read.
func detailOf(r *route.Request, v *state.CSIVolume) nodeapi.CSIVolumeDetail {
	detail := nodeapi.CSIVolumeDetail{CSIVolume: viewOf(r.State, v), Deleting: v.Deleting, Claims: []nodeapi.CSIClaimStatus{}}
	allocs := slices.Collect(state.ActiveAllocsByCSIVolume.Find(r.State, v.Key()))
	for c := range claimsByVolume.Find(r.State, v.Key()) {
		detail.Claims = append(detail.Claims, nodeapi.CSIClaimStatus{
			AllocID: c.AllocID, NodeID: c.NodeID, NodeName: c.NodeName, CSIUsage: c.Usage,
			State: string(c.State), Since: time.Unix(0, c.Since).UTC(), Reason: c.explain(r.State),
		})
		if a := state.Allocs.Get(r.State, c.AllocID); a != nil && !slices.Contains(allocs, a) {
			allocs = append(allocs, a)
		}
	}
	detail.Allocations = readableStubs(r, allocs)
	return detail
}
