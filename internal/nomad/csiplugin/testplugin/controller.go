//go:build linux

package main

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
)

func (p *plugin) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	calls := []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, csi.ControllerServiceCapability_RPC_LIST_VOLUMES, csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT, csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS, csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
	}
	if p.attaches {
		calls = append(calls, csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME, csi.ControllerServiceCapability_RPC_PUBLISH_READONLY)
	}
	reply := new(csi.ControllerGetCapabilitiesResponse)
	for _, call := range calls {
		rpc := &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: call}}
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{Type: rpc})
	}
	return reply, nil
}

func volumeOf(it *item) *csi.Volume {
	v := &csi.Volume{VolumeId: it.ID, CapacityBytes: it.Bytes, VolumeContext: map[string]string{"kind": "directory"}}
	if it.Zone != "" {
		v.AccessibleTopology = []*csi.Topology{{Segments: map[string]string{"zone": it.Zone}}}
	}
	return v
}

func (p *plugin) CreateVolume(_ context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if err := required(r.GetName() != "", len(r.GetVolumeCapabilities()) > 0); err != nil {
		return nil, err
	}
	size := r.GetCapacityRange()
	it, err := p.find(volumes, idOf(volumes, r.GetName()))
	if err != nil {
		it, err = p.newVolume(r)
	} else if it.Bytes < size.GetRequiredBytes() || size.GetLimitBytes() > 0 && it.Bytes > size.GetLimitBytes() {
		err = status.Error(codes.AlreadyExists, "it exists with another size")
	}
	if err != nil {
		return nil, err
	}
	made := volumeOf(it)
	made.ContentSource = r.GetVolumeContentSource()
	return &csi.CreateVolumeResponse{Volume: made}, nil
}

func (p *plugin) newVolume(r *csi.CreateVolumeRequest) (it *item, err error) {
	it = &item{Kind: volumes, ID: idOf(volumes, r.GetName()), Bytes: cmp.Or(r.GetCapacityRange().GetRequiredBytes(), r.GetCapacityRange().GetLimitBytes(), 1<<20)}
	it.NodeBytes = it.Bytes
	if places := slices.Concat(r.GetAccessibilityRequirements().GetPreferred(), r.GetAccessibilityRequirements().GetRequisite()); len(places) > 0 {
		it.Zone = places[0].GetSegments()["zone"]
	}
	var source *item
	if from := r.GetVolumeContentSource().GetSnapshot(); from != nil {
		source, err = p.find(snapshots, from.GetSnapshotId())
	} else if from := r.GetVolumeContentSource().GetVolume(); from != nil {
		source, err = p.find(volumes, from.GetVolumeId())
	}
	if err != nil {
		return nil, err
	}
	return it, p.create(it, source)
}

func (p *plugin) DeleteVolume(_ context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if err := required(r.GetVolumeId() != ""); err != nil {
		return nil, err
	}
	it, _ := p.find(volumes, r.GetVolumeId())
	if it == nil {
		return new(csi.DeleteVolumeResponse), nil
	}
	if len(it.Attached) > 0 {
		return nil, status.Error(codes.FailedPrecondition, "it is attached")
	}
	return new(csi.DeleteVolumeResponse), os.RemoveAll(p.dir(volumes, it.ID))
}

func (p *plugin) ControllerPublishVolume(_ context.Context, r *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if err := required(r.GetVolumeId() != "", r.GetNodeId() != "", r.GetVolumeCapability() != nil); err != nil {
		return nil, err
	}
	it, err := p.find(volumes, r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(p.dir("nodes", r.GetNodeId())); err != nil {
		return nil, status.Error(codes.NotFound, "there is no such node")
	}
	mode := r.GetVolumeCapability().GetAccessMode().GetMode()
	singleNode := mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER || mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
	switch readOnly, here := it.Attached[r.GetNodeId()]; {
	case here && singleNode && readOnly != r.GetReadonly():
		return nil, status.Error(codes.AlreadyExists, "it is attached in another way")
	case !here && singleNode && len(it.Attached) > 0:
		return nil, status.Errorf(codes.FailedPrecondition, "it is attached to %v", slices.Sorted(maps.Keys(it.Attached)))
	}
	it.Attached[r.GetNodeId()] = r.GetReadonly()
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"node": r.GetNodeId()}}, p.save(it)
}

func (p *plugin) ControllerUnpublishVolume(_ context.Context, r *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	done := new(csi.ControllerUnpublishVolumeResponse)
	if err := required(r.GetVolumeId() != ""); err != nil {
		return nil, err
	}
	it, _ := p.find(volumes, r.GetVolumeId())
	if it == nil {
		return done, nil
	}
	delete(it.Attached, r.GetNodeId())
	if len(it.Attached) == 0 {
		if err := p.fence(it); err != nil {
			return nil, err
		}
	}
	return done, p.save(it)
}

func (p *plugin) ValidateVolumeCapabilities(_ context.Context, r *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if err := required(r.GetVolumeId() != "", len(r.GetVolumeCapabilities()) > 0); err != nil {
		return nil, err
	}
	if _, err := p.find(volumes, r.GetVolumeId()); err != nil {
		return nil, err
	}
	confirmed := &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.GetVolumeCapabilities(), VolumeContext: r.GetVolumeContext(), Parameters: r.GetParameters()}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: confirmed}, nil
}

func (p *plugin) ListVolumes(_ context.Context, r *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	page, next, err := p.list(volumes, r.GetStartingToken(), r.GetMaxEntries(), func(*item) bool { return true })
	reply := &csi.ListVolumesResponse{NextToken: next}
	for _, it := range page {
		nodes := &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: slices.Sorted(maps.Keys(it.Attached))}
		reply.Entries = append(reply.Entries, &csi.ListVolumesResponse_Entry{Volume: volumeOf(it), Status: nodes})
	}
	return reply, err
}

func (p *plugin) ControllerExpandVolume(_ context.Context, r *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	if err := required(r.GetVolumeId() != "", r.GetCapacityRange() != nil); err != nil {
		return nil, err
	}
	it, err := p.find(volumes, r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	it.Bytes = max(it.Bytes, r.GetCapacityRange().GetRequiredBytes())
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: it.Bytes, NodeExpansionRequired: true}, p.save(it)
}

func snapshotOf(it *item) *csi.Snapshot {
	return &csi.Snapshot{SnapshotId: it.ID, SourceVolumeId: it.Source, SizeBytes: it.Bytes, CreationTime: timestamppb.New(it.Created), ReadyToUse: true}
}

func (p *plugin) CreateSnapshot(_ context.Context, r *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	if err := required(r.GetName() != "", r.GetSourceVolumeId() != ""); err != nil {
		return nil, err
	}
	if it, err := p.find(snapshots, idOf(snapshots, r.GetName())); err == nil {
		if it.Source != r.GetSourceVolumeId() {
			return nil, status.Error(codes.AlreadyExists, "it is another volume's")
		}
		return &csi.CreateSnapshotResponse{Snapshot: snapshotOf(it)}, nil
	}
	source, err := p.find(volumes, r.GetSourceVolumeId())
	if err != nil {
		return nil, err
	}
	it := &item{Kind: snapshots, ID: idOf(snapshots, r.GetName()), Source: source.ID, Bytes: source.Bytes}
	err = p.create(it, source)
	return &csi.CreateSnapshotResponse{Snapshot: snapshotOf(it)}, err
}

func (p *plugin) DeleteSnapshot(_ context.Context, r *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	if err := required(r.GetSnapshotId() != ""); err != nil {
		return nil, err
	}
	if it, _ := p.find(snapshots, r.GetSnapshotId()); it != nil {
		return new(csi.DeleteSnapshotResponse), os.RemoveAll(p.dir(snapshots, it.ID))
	}
	return new(csi.DeleteSnapshotResponse), nil
}

func (p *plugin) ListSnapshots(_ context.Context, r *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	page, next, err := p.list(snapshots, r.GetStartingToken(), r.GetMaxEntries(), func(it *item) bool {
		return cmp.Or(r.GetSnapshotId(), it.ID) == it.ID && cmp.Or(r.GetSourceVolumeId(), it.Source) == it.Source
	})
	reply := &csi.ListSnapshotsResponse{NextToken: next}
	for _, it := range page {
		reply.Entries = append(reply.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: snapshotOf(it)})
	}
	return reply, err
}
