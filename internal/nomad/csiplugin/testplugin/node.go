//go:build linux

package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (p *plugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	reply := &csi.NodeGetInfoResponse{NodeId: p.node, MaxVolumesPerNode: p.maxVolumes}
	if p.zone != "" {
		reply.AccessibleTopology = &csi.Topology{Segments: map[string]string{"zone": p.zone}}
	}
	return reply, nil
}

func (*plugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	reply := new(csi.NodeGetCapabilitiesResponse)
	for _, call := range []csi.NodeServiceCapability_RPC_Type{csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, csi.NodeServiceCapability_RPC_EXPAND_VOLUME} {
		rpc := &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: call}}
		reply.Capabilities = append(reply.Capabilities, &csi.NodeServiceCapability{Type: rpc})
	}
	return reply, nil
}

// isMounted also knows a mount whose source has been removed.
func isMounted(name string) bool {
	var info unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, name, 0, 0, &info) == nil && info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// bind mounts source at target, unless something is mounted there.
func bind(source, target string, readOnly bool) error {
	if isMounted(target) {
		return nil
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil || !readOnly {
		return err
	}
	return unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

func unbind(target string) error {
	if !isMounted(target) {
		return nil
	}
	return unix.Unmount(target, 0)
}

func (p *plugin) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	if err := required(r.GetVolumeId() != "", r.GetStagingTargetPath() != "", r.GetVolumeCapability() != nil); err != nil {
		return nil, err
	}
	it, err := p.find(volumes, r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if _, here := it.Attached[p.node]; p.attaches && (!here || r.GetPublishContext()["node"] != p.node) {
		return nil, status.Error(codes.FailedPrecondition, "it is not attached to this node")
	}
	if it.Zone != "" && it.Zone != p.zone {
		return nil, status.Error(codes.InvalidArgument, "it is in another zone")
	}
	return new(csi.NodeStageVolumeResponse), bind(p.data(it), r.GetStagingTargetPath(), false)
}

func (*plugin) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	if err := required(r.GetVolumeId() != "", r.GetStagingTargetPath() != ""); err != nil {
		return nil, err
	}
	return new(csi.NodeUnstageVolumeResponse), unbind(r.GetStagingTargetPath())
}

func (p *plugin) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if err := required(r.GetVolumeId() != "", r.GetTargetPath() != "", r.GetVolumeCapability() != nil); err != nil {
		return nil, err
	}
	if !isMounted(r.GetStagingTargetPath()) {
		return nil, status.Error(codes.FailedPrecondition, "it is not staged")
	}
	if r.GetVolumeCapability().GetBlock() != nil {
		it, err := p.find(volumes, r.GetVolumeId())
		if err != nil {
			return nil, err
		}
		return new(csi.NodePublishVolumeResponse), p.publishBlock(it, r.GetStagingTargetPath(), r.GetTargetPath())
	}
	if err := os.Mkdir(r.GetTargetPath(), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	readOnly := r.GetReadonly() || slices.Contains(r.GetVolumeCapability().GetMount().GetMountFlags(), "ro")
	return new(csi.NodePublishVolumeResponse), bind(r.GetStagingTargetPath(), r.GetTargetPath(), readOnly)
}

func (p *plugin) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := required(r.GetVolumeId() != "", r.GetTargetPath() != ""); err != nil {
		return nil, err
	}
	if err := unbind(r.GetTargetPath()); err != nil {
		return nil, err
	}
	if loop := p.loops[r.GetTargetPath()]; loop != nil {
		_ = loop.Close()
		delete(p.loops, r.GetTargetPath())
	}
	if err := os.Remove(r.GetTargetPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return new(csi.NodeUnpublishVolumeResponse), nil
}

func (p *plugin) NodeExpandVolume(_ context.Context, r *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	if err := required(r.GetVolumeId() != "", r.GetVolumePath() != ""); err != nil {
		return nil, err
	}
	it, err := p.find(volumes, r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if !isMounted(r.GetVolumePath()) {
		return nil, status.Error(codes.NotFound, "it is not mounted there")
	}
	it.NodeBytes = it.Bytes
	return &csi.NodeExpandVolumeResponse{CapacityBytes: it.Bytes}, p.save(it)
}
