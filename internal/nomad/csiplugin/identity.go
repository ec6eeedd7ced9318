package csiplugin

import (
	"context"
	"errors"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/hashicorp/nomad/api"
	"google.golang.org/protobuf/proto"
)

// maxNodeInfo bounds, in bytes, what a plugin adds to its node's description.
const maxNodeInfo = 4 << 10

// An Identity is what a plugin says of itself.
type Identity struct {
	Provider, Version       string
	HasController, Topology bool
}

// Probe returns nil if the plugin is ready.
func (p *Plugin) Probe(ctx context.Context) error {
	reply, err := p.identity.Probe(ctx, new(csi.ProbeRequest))
	if ready := reply.GetReady(); ready != nil && !ready.GetValue() {
		return errors.New("it says that it is not ready")
	}
	return err
}

// Identity asks the plugin what it is.
func (p *Plugin) Identity(ctx context.Context) (Identity, error) {
	info, err := p.identity.GetPluginInfo(ctx, new(csi.GetPluginInfoRequest))
	if err != nil {
		return Identity{}, err
	}
	reply, err := p.identity.GetPluginCapabilities(ctx, new(csi.GetPluginCapabilitiesRequest))
	has := map[csi.PluginCapability_Service_Type]bool{}
	for _, c := range reply.GetCapabilities() {
		has[c.GetService().GetType()] = true
	}
	return Identity{
		Provider: oneLine(info.GetName()), Version: oneLine(info.GetVendorVersion()),
		HasController: has[csi.PluginCapability_Service_CONTROLLER_SERVICE], Topology: has[csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS],
	}, err
}

// ControllerInfo asks a controller what it can do.
func (p *Plugin) ControllerInfo(ctx context.Context) (*api.CSIControllerInfo, error) {
	reply, err := p.controller.ControllerGetCapabilities(ctx, new(csi.ControllerGetCapabilitiesRequest))
	if err != nil {
		return nil, err
	}
	has := map[csi.ControllerServiceCapability_RPC_Type]bool{}
	for _, c := range reply.GetCapabilities() {
		has[c.GetRpc().GetType()] = true
	}
	return &api.CSIControllerInfo{
		SupportsCreateDelete:             has[csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME],
		SupportsAttachDetach:             has[csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME],
		SupportsListVolumes:              has[csi.ControllerServiceCapability_RPC_LIST_VOLUMES],
		SupportsGetCapacity:              has[csi.ControllerServiceCapability_RPC_GET_CAPACITY],
		SupportsCreateDeleteSnapshot:     has[csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT],
		SupportsListSnapshots:            has[csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS],
		SupportsClone:                    has[csi.ControllerServiceCapability_RPC_CLONE_VOLUME],
		SupportsReadOnlyAttach:           has[csi.ControllerServiceCapability_RPC_PUBLISH_READONLY],
		SupportsExpand:                   has[csi.ControllerServiceCapability_RPC_EXPAND_VOLUME],
		SupportsListVolumesAttachedNodes: has[csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES],
		SupportsGet:                      has[csi.ControllerServiceCapability_RPC_GET_VOLUME],
	}, nil
}

// NodeInfo asks a node plugin where it is, and what it can do.
func (p *Plugin) NodeInfo(ctx context.Context) (*api.CSINodeInfo, error) {
	place, err := p.node.NodeGetInfo(ctx, new(csi.NodeGetInfoRequest))
	if err != nil {
		return nil, err
	}
	if size := proto.Size(place); size > maxNodeInfo {
		return nil, fmt.Errorf("its node ID and topology take %d bytes, and the limit is %d", size, maxNodeInfo)
	}
	reply, err := p.node.NodeGetCapabilities(ctx, new(csi.NodeGetCapabilitiesRequest))
	if err != nil {
		return nil, err
	}
	has := map[csi.NodeServiceCapability_RPC_Type]bool{}
	for _, c := range reply.GetCapabilities() {
		has[c.GetRpc().GetType()] = true
	}
	info := &api.CSINodeInfo{
		ID: place.GetNodeId(), MaxVolumes: max(place.GetMaxVolumesPerNode(), 0),
		RequiresNodeStageVolume: has[csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME],
		SupportsStats:           has[csi.NodeServiceCapability_RPC_GET_VOLUME_STATS],
		SupportsExpand:          has[csi.NodeServiceCapability_RPC_EXPAND_VOLUME],
	}
	if segments := place.GetAccessibleTopology().GetSegments(); len(segments) > 0 {
		info.AccessibleTopology = &api.CSITopology{Segments: segments}
	}
	return info, nil
}
