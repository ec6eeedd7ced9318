package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// A HostVolume is a stored dynamic host volume. Its name is unique on its node.
type HostVolume struct {
	ID, Namespace, Name, NodeID, NodePool string
	PluginID                              string `cbor:",omitempty"` // empty for a registered volume
	HostVolumeSpec

	// What its node reports. Path is empty until the node has first provided the volume.
	Path  string `cbor:",omitempty"`
	Bytes int64  `cbor:",omitempty"`
	Ready bool   `cbor:",omitempty"`
	Fault string `cbor:",omitempty"` // why it is not ready

	// Order is what its node has yet to do, or nil. Meanwhile the volume takes no allocation.
	Order *HostVolumeOrder `cbor:",omitempty"`
	// FailedOrder is the index of the last order that failed, and Failure says why.
	FailedOrder uint64 `cbor:",omitempty"`
	Failure     string `cbor:",omitempty"`

	CreateTime, ModifyTime int64 // Unix nanoseconds
	store.Stamp
}

// A HostVolumeSpec is the part of a volume that an update may change.
type HostVolumeSpec struct {
	Asked        nodeapi.HostVolumeParameters
	Capabilities []HostVolumeCapability
	Constraints  []HostVolumeConstraint `cbor:",omitempty"`
}

// A HostVolumeCapability is one way in which jobs may ask for a volume.
type HostVolumeCapability struct{ AccessMode, AttachmentMode string }

// A HostVolumeConstraint is a condition that the volume's node met when the volume was placed.
type HostVolumeConstraint struct{ Attribute, Operator, Value string }

// A HostVolumeOrder has a node delete a volume, or provide it as Spec says.
type HostVolumeOrder struct {
	Index  uint64
	Delete bool `cbor:",omitempty"`
	Spec   HostVolumeSpec
}

var (
	// HostVolumes holds the dynamic host volumes by ID.
	HostVolumes = store.NewTable("host-volumes", func(v *HostVolume) string { return v.ID }).Since(store.Level2)
	// HostVolumesByNamespace finds them by namespace.
	HostVolumesByNamespace = store.NewIndex(HostVolumes, func(v *HostVolume) []string { return []string{v.Namespace} })
	// HostVolumesByPool finds them by node pool.
	HostVolumesByPool = store.NewIndex(HostVolumes, func(v *HostVolume) []string { return []string{v.NodePool} })

	hostVolumesByNode = store.NewIndex(HostVolumes, func(v *HostVolume) []string { return []string{store.Key(v.NodeID, v.Name)} })
)

const (
	hostVolumeTopic      = "host-volume/"
	nodeHostVolumesTopic = "host-volumes-on/"
)

// HostVolumeTopic is touched by every change to one volume, and when an allocation that uses it changes.
func HostVolumeTopic(id string) store.Topic { return store.Exactly(hostVolumeTopic + id) }

// NodeHostVolumesTopic is touched by every change to a volume on a node.
func NodeHostVolumesTopic(nodeID string) store.Topic {
	return store.Exactly(nodeHostVolumesTopic + nodeID)
}

// HostVolumesOn yields a node's dynamic volumes in order of name.
func HostVolumesOn(s *store.Snapshot, nodeID string) iter.Seq[*HostVolume] {
	return hostVolumesByNode.Scan(s, store.Key(nodeID, ""))
}

// HostVolumeNamed returns the dynamic volume with that name on a node, of whichever namespace, or nil.
func HostVolumeNamed(s *store.Snapshot, nodeID, name string) *HostVolume {
	return hostVolumesByNode.First(s, store.Key(nodeID, name))
}

// State returns the volume's state in Nomad's words.
func (v *HostVolume) State() api.HostVolumeState {
	switch {
	case v.Order != nil && !v.Order.Delete:
		return api.HostVolumeStatePending
	case v.Order == nil && v.Ready:
		return api.HostVolumeStateReady
	}
	return api.HostVolumeStateUnavailable
}

// SaveHostVolume stores a changed copy of a volume.
func SaveHostVolume(tx *store.Tx, v HostVolume) {
	v.Stamp = v.Next(tx)
	v.ModifyTime = tx.Now.UnixNano()
	v.CreateTime = cmp.Or(v.CreateTime, v.ModifyTime)
	HostVolumes.Put(tx, &v)
}

func init() {
	HostVolumes.OnChangeSince(store.Level2, "10-topics-and-evaluations", func(tx *store.Tx, before, after *HostVolume) {
		v := cmp.Or(after, before)
		tx.Touch(hostVolumeTopic + v.ID)
		tx.Touch(nodeHostVolumesTopic + v.NodeID)
		tx.Touch(nodeTopicPrefix + v.NodeID)
		tx.Touch(CapacityTopic)
		if after == nil {
			deleteHostVolumeClaims(tx, claimsByVolume.Find(tx.Snapshot, store.Key(v.NodeID, v.Name, v.ID)))
		} else if after.State() == api.HostVolumeStateReady && (before == nil || before.State() != api.HostVolumeStateReady) {
			EvaluateSystemJobs(tx, v.NodeID)
		}
	})
	Nodes.OnChangeSince(store.Level2, "40-host-volumes", followNode)
}

// followNode keeps the volumes of a node that is down or gone, since their data is still there. If the node comes back, it reports them again.
func followNode(tx *store.Tx, before, after *Node) {
	n := cmp.Or(after, before)
	for _, v := range slices.Collect(HostVolumesOn(tx.Snapshot, n.ID)) {
		next := *v
		next.NodePool = n.NodePool
		switch {
		case after == nil && n.Attributes[nodeapi.GCVolumesAttribute] != "":
			HostVolumes.Delete(tx, v.ID)
			continue
		case after == nil:
			next.Ready = false
			next.Fault = "its node has been purged or garbage collected"
		case !after.Up():
			next.Ready = false
			next.Fault = "its node is down"
		}
		if next.Fault != v.Fault || next.NodePool != v.NodePool {
			SaveHostVolume(tx, next)
		}
	}
}

// A HostVolumeView is a volume as clients see it.
type HostVolumeView struct {
	api.HostVolume
	// StateDescription says why the volume is unavailable. Nomad has no such field.
	StateDescription string `json:",omitempty"`
}

// View returns the volume as clients see it, without its allocations.
func (v *HostVolume) View() *HostVolumeView {
	view := &HostVolumeView{StateDescription: v.Fault, HostVolume: api.HostVolume{
		ID: v.ID, Namespace: v.Namespace, Name: v.Name, PluginID: v.PluginID, NodeID: v.NodeID, NodePool: v.NodePool,
		RequestedCapacityMinBytes: v.Asked.MinBytes, RequestedCapacityMaxBytes: v.Asked.MaxBytes, CapacityBytes: v.Bytes,
		Parameters: v.Asked.Parameters, HostPath: cmp.Or(v.Asked.RegisteredPath, v.Path), State: v.State(),
		CreateIndex: v.CreateIndex, ModifyIndex: v.ModifyIndex, CreateTime: v.CreateTime, ModifyTime: v.ModifyTime,
	}}
	if v.Order != nil && v.Order.Delete {
		view.StateDescription = "it is being deleted"
	}
	for _, c := range v.Capabilities {
		view.RequestedCapabilities = append(view.RequestedCapabilities,
			&api.HostVolumeCapability{AccessMode: api.HostVolumeAccessMode(c.AccessMode), AttachmentMode: api.HostVolumeAttachmentMode(c.AttachmentMode)})
	}
	for _, c := range v.Constraints {
		view.Constraints = append(view.Constraints, api.NewConstraint(c.Attribute, c.Operator, c.Value))
	}
	return view
}

// WithHostVolumes returns the node as clients see it, with the dynamic volumes that are ready beside its configured ones.
func (n *Node) WithHostVolumes(s *store.Snapshot) *api.Node {
	all := map[string]*api.HostVolumeInfo{}
	for v := range HostVolumesOn(s, n.ID) {
		if v.Ready {
			all[v.Name] = &api.HostVolumeInfo{ID: v.ID, Path: v.Path}
		}
	}
	if len(all) == 0 {
		return &n.Node
	}
	maps.Copy(all, n.HostVolumes)
	view := n.Node
	view.HostVolumes = all
	return &view
}
