package csiplugin

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"muster/internal/nomad/nodeapi"
)

// Paths are where a volume is mounted, as its plugin sees them. Staging is empty for a plugin that does not stage.
type Paths struct{ Staging, Target string }

// Mount stages a volume on the node, if the plugin does that, and publishes it for one allocation.
func (p *Plugin) Mount(ctx context.Context, g nodeapi.CSIGrant, at Paths) error {
	capability := capabilityOf(g.Usage, g.MountOptions)
	if at.Staging != "" {
		_, err := p.node.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
			VolumeId: g.ExternalID, PublishContext: g.PublishContext, StagingTargetPath: at.Staging,
			VolumeCapability: capability, Secrets: g.Secrets, VolumeContext: g.Context,
		})
		if err != nil {
			return err
		}
	}
	_, err := p.node.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
		VolumeId: g.ExternalID, PublishContext: g.PublishContext, StagingTargetPath: at.Staging, TargetPath: at.Target,
		VolumeCapability: capability, Readonly: g.Usage.ReadOnly, Secrets: g.Secrets, VolumeContext: g.Context,
	})
	return err
}

// ExpandMount grows a mounted volume's file system to the grant's ExpandTo.
func (p *Plugin) ExpandMount(ctx context.Context, g nodeapi.CSIGrant, at Paths) error {
	_, err := p.node.NodeExpandVolume(ctx, &csi.NodeExpandVolumeRequest{
		VolumeId: g.ExternalID, VolumePath: at.Target, StagingTargetPath: at.Staging, CapacityRange: &csi.CapacityRange{RequiredBytes: g.ExpandTo},
		VolumeCapability: capabilityOf(g.Usage, g.MountOptions), Secrets: g.Secrets,
	})
	return err
}

// Unpublish unmounts a volume from one allocation's target.
func (p *Plugin) Unpublish(ctx context.Context, externalID, target string) error {
	_, err := p.node.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: externalID, TargetPath: target})
	return unlessNotFound(err)
}

// Unstage unmounts a volume that no allocation of the node has any more.
func (p *Plugin) Unstage(ctx context.Context, externalID, staging string) error {
	_, err := p.node.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: externalID, StagingTargetPath: staging})
	return unlessNotFound(err)
}
