package csiplugin

import (
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/hashicorp/nomad/api"
	"google.golang.org/grpc/codes"

	"muster/internal/nomad/nodeapi"
)

// A Volume is what a controller is told of a volume.
type Volume struct {
	Name, ExternalID             string
	Capabilities                 []nodeapi.CSIUsage
	MountOptions                 nodeapi.CSIMountOptions
	Secrets, Parameters, Context map[string]string
	MinBytes, MaxBytes           int64
	Required, Preferred          []map[string]string // topologies
	SnapshotID, CloneID          string
}

func (v Volume) capabilities() (all []*csi.VolumeCapability) {
	for _, usage := range v.Capabilities {
		all = append(all, capabilityOf(usage, v.MountOptions))
	}
	return all
}

func (v Volume) capacity() *csi.CapacityRange {
	if v.MinBytes == 0 && v.MaxBytes == 0 {
		return nil
	}
	return &csi.CapacityRange{RequiredBytes: v.MinBytes, LimitBytes: v.MaxBytes}
}

func topologies(segments []map[string]string) (all []*csi.Topology) {
	for _, s := range segments {
		all = append(all, &csi.Topology{Segments: s})
	}
	return all
}

// Created is what the storage provider says of a new volume.
type Created struct {
	ExternalID string
	Bytes      int64
	Context    map[string]string
	Topologies []map[string]string
}

// Create makes a volume, or finds the one that has v's name.
func (p *Plugin) Create(ctx context.Context, v Volume) (Created, error) {
	request := &csi.CreateVolumeRequest{Name: v.Name, CapacityRange: v.capacity(), VolumeCapabilities: v.capabilities(), Parameters: v.Parameters, Secrets: v.Secrets}
	if len(v.Required)+len(v.Preferred) > 0 {
		request.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: topologies(v.Required), Preferred: topologies(v.Preferred)}
	}
	if v.SnapshotID != "" {
		source := &csi.VolumeContentSource_SnapshotSource{SnapshotId: v.SnapshotID}
		request.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: source}}
	} else if v.CloneID != "" {
		source := &csi.VolumeContentSource_VolumeSource{VolumeId: v.CloneID}
		request.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: source}}
	}
	reply, err := p.controller.CreateVolume(ctx, request)
	if err != nil {
		return Created{}, err
	}
	made := reply.GetVolume()
	if made.GetVolumeId() == "" {
		return Created{}, errors.New("CreateVolume: the reply has no volume ID")
	}
	created := Created{ExternalID: made.GetVolumeId(), Bytes: made.GetCapacityBytes(), Context: made.GetVolumeContext()}
	for _, t := range made.GetAccessibleTopology() {
		created.Topologies = append(created.Topologies, t.GetSegments())
	}
	return created, nil
}

// Validate returns an error if the provider lacks the volume, or says that it lacks one of the capabilities.
// Many controllers do not implement the call, or neither confirm nor object, and those pass.
func (p *Plugin) Validate(ctx context.Context, v Volume) error {
	request := &csi.ValidateVolumeCapabilitiesRequest{
		VolumeId: v.ExternalID, VolumeContext: v.Context, VolumeCapabilities: v.capabilities(), Parameters: v.Parameters, Secrets: v.Secrets,
	}
	reply, err := p.controller.ValidateVolumeCapabilities(ctx, request)
	if CodeOf(err) == codes.Unimplemented {
		return nil
	}
	if reply.GetConfirmed() == nil && reply.GetMessage() != "" {
		return &Error{"ValidateVolumeCapabilities", codes.InvalidArgument, quote(reply.GetMessage(), request)}
	}
	return err
}

// Expand grows a volume to v's capacity. It returns the new size, and whether each node must grow the file system too.
func (p *Plugin) Expand(ctx context.Context, v Volume) (bytes int64, onNodes bool, err error) {
	reply, err := p.controller.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId: v.ExternalID, CapacityRange: v.capacity(), Secrets: v.Secrets, VolumeCapability: v.capabilities()[0],
	})
	return reply.GetCapacityBytes(), reply.GetNodeExpansionRequired(), err
}

// Delete destroys a volume and its data.
func (p *Plugin) Delete(ctx context.Context, externalID string, secrets map[string]string) error {
	_, err := p.controller.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: externalID, Secrets: secrets})
	return unlessNotFound(err)
}

// Attach makes a volume available on a node, and returns what the node plugin needs to find it.
// mayBeReadOnly says that the controller can attach for reading alone.
func (p *Plugin) Attach(ctx context.Context, g nodeapi.CSIGrant, externalNodeID string, mayBeReadOnly bool) (publishContext map[string]string, err error) {
	reply, err := p.controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: g.ExternalID, NodeId: externalNodeID, VolumeCapability: capabilityOf(g.Usage, g.MountOptions),
		Readonly: g.Usage.ReadOnly && mayBeReadOnly, Secrets: g.Secrets, VolumeContext: g.Context,
	})
	return reply.GetPublishContext(), err
}

// Detach takes a volume away from a node. By CSI, NotFound here means that the plugin cannot tell whether it is detached, so that is an error.
func (p *Plugin) Detach(ctx context.Context, externalID, externalNodeID string, secrets map[string]string) error {
	_, err := p.controller.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: externalID, NodeId: externalNodeID, Secrets: secrets})
	return err
}

// A Page selects a part of one of the provider's lists.
type Page struct {
	Size  int32 // 0 leaves it to the plugin
	Token string
}

// Volumes lists the provider's volumes, registered or not.
func (p *Plugin) Volumes(ctx context.Context, page Page) (api.CSIVolumeListExternalResponse, error) {
	reply, err := p.controller.ListVolumes(ctx, &csi.ListVolumesRequest{MaxEntries: page.Size, StartingToken: page.Token})
	list := api.CSIVolumeListExternalResponse{Volumes: []*api.CSIVolumeExternalStub{}, NextToken: reply.GetNextToken()}
	for _, entry := range reply.GetEntries() {
		v := entry.GetVolume()
		list.Volumes = append(list.Volumes, &api.CSIVolumeExternalStub{
			ExternalID: v.GetVolumeId(), CapacityBytes: v.GetCapacityBytes(), VolumeContext: v.GetVolumeContext(),
			CloneID: v.GetContentSource().GetVolume().GetVolumeId(), SnapshotID: v.GetContentSource().GetSnapshot().GetSnapshotId(),
			PublishedExternalNodeIDs: entry.GetStatus().GetPublishedNodeIds(),
		})
	}
	return list, err
}

// CreateSnapshot takes a snapshot of a volume, or finds the one that has that name.
func (p *Plugin) CreateSnapshot(ctx context.Context, externalID, name string, secrets, parameters map[string]string) (*api.CSISnapshot, error) {
	reply, err := p.controller.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{SourceVolumeId: externalID, Name: name, Secrets: secrets, Parameters: parameters})
	return snapshotOf(reply.GetSnapshot()), err
}

// DeleteSnapshot destroys a snapshot.
func (p *Plugin) DeleteSnapshot(ctx context.Context, id string, secrets map[string]string) error {
	_, err := p.controller.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: id, Secrets: secrets})
	return err
}

// Snapshots lists the provider's snapshots or, if id is not empty, only that one.
func (p *Plugin) Snapshots(ctx context.Context, id string, page Page, secrets map[string]string) (all []*api.CSISnapshot, nextToken string, err error) {
	reply, err := p.controller.ListSnapshots(ctx, &csi.ListSnapshotsRequest{SnapshotId: id, MaxEntries: page.Size, StartingToken: page.Token, Secrets: secrets})
	for _, entry := range reply.GetEntries() {
		all = append(all, snapshotOf(entry.GetSnapshot()))
	}
	return all, reply.GetNextToken(), err
}

func snapshotOf(s *csi.Snapshot) *api.CSISnapshot {
	return &api.CSISnapshot{
		ID: s.GetSnapshotId(), ExternalSourceVolumeID: s.GetSourceVolumeId(), SizeBytes: s.GetSizeBytes(),
		CreateTime: s.GetCreationTime().GetSeconds(), IsReady: s.GetReadyToUse(),
	}
}
