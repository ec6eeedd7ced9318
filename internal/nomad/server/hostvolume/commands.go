// Package hostvolume serves dynamic host volumes and the claims of sticky ones.
//
// No agent dials a node, so a request stores an order in the volume's row. The node watches
// its volumes, carries the order out and reports, and the request waits for that report.
// An order therefore outlives a change of leader and a restart of the node's agent.
package hostvolume

import (
	"fmt"
	"strings"

	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const (
	maxVolumes = 1_000_000
	maxPerNode = 4096
)

var (
	errNotFound  = wire.NotFound("volume not found")
	errNameTaken = wire.Conflict("the node has a host volume of that name already")
	errBusy      = wire.Conflict("the volume's node has yet to carry out an earlier request for it")
)

// add stores a new volume, with the order to provide it.
var add = store.NewCommand("host-volume-add", func(tx *store.Tx, v state.HostVolume) (*state.HostVolume, error) {
	n := state.Nodes.Get(tx.Snapshot, v.NodeID)
	switch {
	case n == nil:
		return nil, state.ErrNodeNotFound
	case state.HostVolumes.Get(tx.Snapshot, v.ID) != nil, hasVolumeNamed(tx.Snapshot, n, v.Name):
		return nil, errNameTaken
	case state.HostVolumes.Len(tx.Snapshot) >= maxVolumes, countOn(tx.Snapshot, n.ID) >= maxPerNode:
		return nil, wire.BadRequest("a node may have at most %d dynamic host volumes, and a cluster %d", maxPerNode, maxVolumes)
	}
	v.NodePool = n.NodePool
	v.Order = &state.HostVolumeOrder{Index: tx.Index, Spec: v.HostVolumeSpec}
	state.SaveHostVolume(tx, v)
	return state.HostVolumes.Get(tx.Snapshot, v.ID), state.CheckNamespace(tx.Snapshot, v.Namespace)
}).Since(store.Level2)

// An updateRequest is a new specification for a volume.
type updateRequest struct {
	ID   string
	Spec state.HostVolumeSpec
}

// update stores the order to provide a volume anew. The volume keeps its specification until the node has done so.
var update = store.NewCommand("host-volume-update", func(tx *store.Tx, c updateRequest) (*state.HostVolume, error) {
	v, err := unused(tx.Snapshot, c.ID)
	if err != nil {
		return nil, err
	} else if v.Order != nil {
		return nil, errBusy
	}
	next := *v
	next.Order = &state.HostVolumeOrder{Index: tx.Index, Spec: c.Spec}
	state.SaveHostVolume(tx, next)
	return state.HostVolumes.Get(tx.Snapshot, v.ID), nil
}).Since(store.Level2)

// A deleteRequest has a volume deleted or, with Forget, only its row.
type deleteRequest struct {
	ID     string
	Forget bool
}

// remove returns the volume with the order to delete it, or nil if its node has nothing to do.
var remove = store.NewCommand("host-volume-delete", func(tx *store.Tx, c deleteRequest) (*state.HostVolume, error) {
	v, err := unused(tx.Snapshot, c.ID)
	switch {
	case err != nil:
		return nil, err
	case c.Forget, v.PluginID == "", v.Path == "" && v.Order == nil:
		state.HostVolumes.Delete(tx, v.ID)
		return nil, nil
	case v.Order != nil && v.Order.Delete:
		return v, nil
	case v.Order != nil:
		return nil, errBusy
	}
	next := *v
	next.Order = &state.HostVolumeOrder{Index: tx.Index, Delete: true, Spec: v.HostVolumeSpec}
	state.SaveHostVolume(tx, next)
	return state.HostVolumes.Get(tx.Snapshot, v.ID), nil
}).Since(store.Level2)

// unused returns a volume that no allocation uses.
func unused(s *store.Snapshot, id string) (*state.HostVolume, error) {
	v := state.HostVolumes.Get(s, id)
	if v == nil {
		return nil, errNotFound
	}
	if users := v.Users(s); len(users) > 0 {
		return nil, wire.Conflict("volume %s is in use by %d allocations that have not ended, such as %s", v.ID, len(users), users[0].ID)
	}
	return v, nil
}

// A nodeReport is a report with its sender.
type nodeReport struct {
	NodeID string
	Report nodeapi.HostVolumeReport
}

// applyReport skips a report that is out of date, or on another node's volume.
var applyReport = store.NewCommand("host-volume-report", func(tx *store.Tx, c nodeReport) (struct{}, error) {
	report := c.Report
	v := state.HostVolumes.Get(tx.Snapshot, report.ID)
	if v == nil || v.NodeID != c.NodeID || report.Order != orderIndex(v) {
		return struct{}{}, nil
	}
	deleting := v.Order != nil && v.Order.Delete
	if report.Error == "" && !deleting {
		report.Error = whyPathTaken(tx.Snapshot, v, report.Path)
	}
	next := *v
	next.Order = nil
	switch {
	case report.Error == "" && deleting:
		state.HostVolumes.Delete(tx, v.ID)
		return struct{}{}, nil
	case report.Error == "":
		if v.Order != nil {
			next.HostVolumeSpec = v.Order.Spec
		}
		next.Path = report.Path
		next.Bytes = report.Bytes
		next.Ready = true
		next.Fault = ""
	default:
		next.Ready = false // after a failed order the node checks the volume as it was, and reports again
		next.Fault = report.Error
		if v.Order != nil {
			next.FailedOrder = report.Order
			next.Failure = report.Error
		}
	}
	if v.Order != nil || next.Fault != v.Fault || next.Ready != v.Ready || next.Path != v.Path || next.Bytes != v.Bytes {
		state.SaveHostVolume(tx, next)
	}
	return struct{}{}, nil
}).Since(store.Level2)

func orderIndex(v *state.HostVolume) uint64 {
	if v.Order == nil {
		return 0
	}
	return v.Order.Index
}

// whyPathTaken keeps two volumes from sharing files, which would get round their namespaces and a single writer.
func whyPathTaken(s *store.Snapshot, v *state.HostVolume, path string) string {
	for other := range state.HostVolumesOn(s, v.NodeID) {
		overlaps := strings.HasPrefix(path+"/", other.Path+"/") || strings.HasPrefix(other.Path, path+"/")
		if other.ID != v.ID && other.Path != "" && overlaps {
			return fmt.Sprintf("%s is, holds or lies in another dynamic host volume", path)
		}
	}
	return ""
}

var removeClaim = store.NewCommand("host-volume-claim-delete", func(tx *store.Tx, id string) (struct{}, error) {
	state.HostVolumeClaims.Delete(tx, id)
	tx.Touch(state.CapacityTopic)
	return struct{}{}, nil
}).Since(store.Level2)
