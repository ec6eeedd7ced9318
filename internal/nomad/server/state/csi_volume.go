package state

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// A CSIRef names a CSI volume.
type CSIRef struct{ Namespace, ID string }

// Key is the volume's key in CSIVolumes.
func (r CSIRef) Key() string { return store.Key(r.Namespace, r.ID) }

// A CSIStorage names a volume as its storage provider does. Several registered volumes may have the same one.
type CSIStorage struct{ PluginID, ExternalID string }

// Key finds the storage in an index.
func (s CSIStorage) Key() string { return store.Key(s.PluginID, s.ExternalID) }

// A CSITopology is a place, as a plugin's segments give it: zone = "a".
type CSITopology map[string]string

// A CSIVolume is a volume of a storage provider that jobs may use.
type CSIVolume struct {
	CSIRef
	CSIStorage
	Name         string
	Capabilities []nodeapi.CSIUsage
	MountOptions nodeapi.CSIMountOptions

	Secrets             map[string]acl.Secret `cbor:",omitempty"`
	Parameters, Context map[string]string     `cbor:",omitempty"`
	SnapshotID, CloneID string                `cbor:",omitempty"`

	// Bytes is its size, or 0 if that is unknown. MinBytes and MaxBytes are what was asked for.
	Bytes, MinBytes, MaxBytes int64 `cbor:",omitempty"`
	// Topologies are the places from which it can be reached. With none, that is everywhere.
	Topologies, Required, Preferred []CSITopology `cbor:",omitempty"`

	Attaches       bool `cbor:",omitempty"` // a controller must attach it to a node before it is mounted there
	ExpandsOnNodes bool `cbor:",omitempty"` // it has grown, and each node that mounts it must grow its file system
	Deleting       bool `cbor:",omitempty"` // the provider is being asked to delete it

	CreateTime, ModifyTime int64 // Unix nanoseconds
	store.Stamp
}

// Key is the volume's key in CSIVolumes.
func (v *CSIVolume) Key() string { return v.CSIRef.Key() }

var (
	// CSIVolumes holds the CSI volumes by namespace and ID.
	CSIVolumes = store.NewTable("csi-volumes", (*CSIVolume).Key).Since(store.Level2)
	// CSIVolumesByStorage finds volumes by CSIStorage.Key.
	CSIVolumesByStorage = store.NewIndex(CSIVolumes, func(v *CSIVolume) []string { return []string{v.CSIStorage.Key()} })
)

func init() {
	CSIVolumes.OnChangeSince(store.Level2, "10-capacity", func(tx *store.Tx, _, after *CSIVolume) {
		if after != nil {
			tx.Touch(CapacityTopic)
		}
	})
}

// HasCSIVolumes reports whether a namespace holds a CSI volume.
func HasCSIVolumes(s *store.Snapshot, namespace string) bool {
	for range CSIVolumes.Scan(s, store.Key(namespace, "")) {
		return true
	}
	return false
}

// narrowerModes lists, for each access mode, the others that ask no more of a volume.
var narrowerModes = map[api.CSIVolumeAccessMode][]api.CSIVolumeAccessMode{
	api.CSIVolumeAccessModeSingleNodeWriter: {api.CSIVolumeAccessModeSingleNodeReader},
	api.CSIVolumeAccessModeMultiNodeReader:  {api.CSIVolumeAccessModeSingleNodeReader},
	api.CSIVolumeAccessModeMultiNodeSingleWriter: {
		api.CSIVolumeAccessModeSingleNodeReader, api.CSIVolumeAccessModeSingleNodeWriter, api.CSIVolumeAccessModeMultiNodeReader,
	},
	api.CSIVolumeAccessModeMultiNodeMultiWriter: {
		api.CSIVolumeAccessModeSingleNodeReader, api.CSIVolumeAccessModeSingleNodeWriter, api.CSIVolumeAccessModeMultiNodeReader, api.CSIVolumeAccessModeMultiNodeSingleWriter,
	},
}

// Allows reports whether one of the volume's capabilities is that usage, or a wider one.
func (v *CSIVolume) Allows(usage nodeapi.CSIUsage) bool {
	return slices.ContainsFunc(v.Capabilities, func(c nodeapi.CSIUsage) bool {
		return c.AttachmentMode == usage.AttachmentMode && (c.AccessMode == usage.AccessMode || slices.Contains(narrowerModes[c.AccessMode], usage.AccessMode))
	})
}

// ReachableFrom reports whether a node plugin is in one of the volume's topologies.
func (v *CSIVolume) ReachableFrom(node *api.CSINodeInfo) bool {
	return len(v.Topologies) == 0 || slices.ContainsFunc(v.Topologies, func(t CSITopology) bool {
		for key, value := range t {
			if node.AccessibleTopology == nil || node.AccessibleTopology.Segments[key] != value {
				return false
			}
		}
		return true
	})
}
