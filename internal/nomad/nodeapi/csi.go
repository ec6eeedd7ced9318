package nodeapi

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// The paths on which a node uses CSI volumes.
const (
	CSIClaimsPath     = "/v1/muster/node/csi/claims"
	CSIReleasePath    = "/v1/muster/node/csi/release"
	CSIMountsPath     = "/v1/muster/node/csi/mounts"
	CSIControllerPath = "/v1/muster/node/csi/controller"
)

// A CSIUsage is how one volume block uses its volume.
type CSIUsage struct {
	AccessMode     api.CSIVolumeAccessMode
	AttachmentMode api.CSIVolumeAttachmentMode
	ReadOnly       bool `cbor:",omitempty"`
}

// CSIUsageOf returns the usage of a prepared volume block.
func CSIUsageOf(asked *api.VolumeRequest) CSIUsage {
	mode := api.CSIVolumeAccessMode(asked.AccessMode)
	readerOnly := mode == api.CSIVolumeAccessModeSingleNodeReader || mode == api.CSIVolumeAccessModeMultiNodeReader
	return CSIUsage{mode, api.CSIVolumeAttachmentMode(asked.AttachmentMode), asked.ReadOnly || readerOnly}
}

// Excludes reports whether two allocations may not use one volume in these ways at the same time.
func (u CSIUsage) Excludes(other CSIUsage) bool {
	switch {
	case u.singleNode() || other.singleNode():
		return true
	case u.ReadOnly && other.ReadOnly:
		return false
	case u.AttachmentMode != other.AttachmentMode:
		return true
	case u.ReadOnly || other.ReadOnly:
		return false
	}
	return u.AccessMode != api.CSIVolumeAccessModeMultiNodeMultiWriter || other.AccessMode != api.CSIVolumeAccessModeMultiNodeMultiWriter
}

func (u CSIUsage) singleNode() bool {
	return u.AccessMode == api.CSIVolumeAccessModeSingleNodeReader || u.AccessMode == api.CSIVolumeAccessModeSingleNodeWriter
}

// CSIMountOptions say how a file system is mounted. The flags may hold passwords.
type CSIMountOptions struct {
	FSType string   `cbor:",omitempty"`
	Flags  []string `cbor:",omitempty"`
}

// A CSIClaimRef names a claim: one volume block of one allocation.
type CSIClaimRef struct{ AllocID, Name string }

// A CSIGrant is all that a plugin needs to attach and mount the volume of a claim. It holds secrets.
type CSIGrant struct {
	PluginID, Namespace, VolumeID, ExternalID string

	Usage                            CSIUsage
	MountOptions                     CSIMountOptions
	Secrets, Context, PublishContext map[string]string
	// ExpandTo is the volume's size in bytes if it has grown and each node must grow its file system, and otherwise 0.
	ExpandTo int64
}

// ClaimCSIVolume asks for an allocation's volume. It may be repeated. While another
// allocation holds the volume, or it is not attached yet, the error is a 409 that says so.
func ClaimCSIVolume(ctx context.Context, servers *link.Link, ref CSIClaimRef) (grant CSIGrant, err error) {
	_, err = servers.Call(ctx, link.Call{Method: http.MethodPut, Path: CSIClaimsPath, Body: ref}, &grant)
	return grant, err
}

// A CSIRelease says that an allocation's tasks have ended, and that its volume is unmounted or else why it is not.
type CSIRelease struct {
	CSIClaimRef
	Fault string `cbor:",omitempty"`
}

// ReleaseCSIVolume sends a release. It returns once the volume is detached, or after some seconds. The leader then goes on alone.
func ReleaseCSIVolume(ctx context.Context, servers *link.Link, release CSIRelease) error {
	_, err := servers.Call(ctx, link.Call{Method: http.MethodPut, Path: CSIReleasePath, Body: release}, nil)
	return err
}

// A CSIHeldClaim is a claim that a node has not released.
type CSIHeldClaim struct {
	CSIClaimRef
	ExpandTo int64 // as in CSIGrant
}

// CSIClaims are a node's claims.
type CSIClaims struct {
	Held []CSIHeldClaim
	// ReportMounts is set after a snapshot restore, until the node has called ReportCSIMounts.
	ReportMounts bool
}

// A CSIMount is a volume that a node has mounted, or has unmounted and not released.
type CSIMount struct {
	CSIClaimRef
	PluginID, ExternalID, ExternalNodeID string
	Usage                                CSIUsage
}

// ReportCSIMounts sends all of the node's mounts, so that those from after a restored snapshot get their claims back.
func ReportCSIMounts(ctx context.Context, servers *link.Link, mounts []CSIMount) error {
	_, err := servers.Call(ctx, link.Call{Method: http.MethodPut, Path: CSIMountsPath, Body: mounts}, nil)
	return err
}

// WatchCSIClaims waits, for up to a few minutes, until the node's claims have changed since an index.
func WatchCSIClaims(ctx context.Context, servers *link.Link, after uint64) (claims CSIClaims, index uint64, err error) {
	header, err := servers.Call(ctx, link.Call{Method: http.MethodGet, Path: fmt.Sprint(CSIClaimsPath, "?index=", after)}, &claims)
	if err != nil {
		return claims, 0, err
	}
	index, err = strconv.ParseUint(header.Get(wire.Nomad.IndexHeader()), 10, 64)
	return claims, index, err
}

// OfferCSIController opens the tunnel through which the leader calls a controller plugin of this node. The leader speaks gRPC on it.
func OfferCSIController(ctx context.Context, servers *link.Link, pluginID, allocID string) (net.Conn, error) {
	query := url.Values{"plugin_id": {pluginID}, "alloc": {allocID}}
	tunnel, _, err := servers.OpenTunnel(ctx, link.Call{Path: CSIControllerPath + "?" + query.Encode(), Target: cluster.Target{Dedicated: true}})
	return tunnel, err
}
