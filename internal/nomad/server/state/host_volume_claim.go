package state

import (
	"iter"
	"slices"
	"strconv"

	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// A HostVolumeClaim ties one index of a group to the volume that its sticky volume block was first given.
// It lasts until it, its volume or its job is deleted.
type HostVolumeClaim struct {
	ID                 string
	Job                JobRef
	Group              string
	Index              int
	AllocID            string // the latest with that index
	NodeID, VolumeName string
	VolumeID           string `cbor:",omitempty"` // empty for a volume from the node's configuration
	store.Stamp
}

var (
	// HostVolumeClaims holds the claims by ID.
	HostVolumeClaims = store.NewTable("host-volume-claims", func(c *HostVolumeClaim) string { return c.ID }).Since(store.Level2)

	claimsByHolder = store.NewIndex(HostVolumeClaims, func(c *HostVolumeClaim) []string {
		return []string{store.Key(c.Job.Key(), c.Group, strconv.Itoa(c.Index), c.VolumeName)}
	})
	claimsByVolume = store.NewIndex(HostVolumeClaims, func(c *HostVolumeClaim) []string {
		return []string{store.Key(c.NodeID, c.VolumeName, c.VolumeID)}
	})
)

func claimOf(s *store.Snapshot, a *Alloc, volumeName string) *HostVolumeClaim {
	return claimsByHolder.First(s, store.Key(a.Job.Key(), a.Group, strconv.Itoa(a.Index), volumeName))
}

// claimedBySibling reports whether another index of a's group has a claim on a volume.
func claimedBySibling(s *store.Snapshot, a *Alloc, nodeID string, use nodeapi.HostVolumeUse) bool {
	for c := range claimsByVolume.Find(s, store.Key(nodeID, use.Name, use.ID)) {
		if c.Job == a.Job && c.Group == a.Group && c.Index != a.Index {
			return true
		}
	}
	return false
}

func saveHostVolumeClaim(tx *store.Tx, a *Alloc, use nodeapi.HostVolumeUse) {
	claim := HostVolumeClaim{ID: tx.NewID(a.ID + use.Name), Job: a.Job, Group: a.Group, Index: a.Index, NodeID: a.NodeID, VolumeName: use.Name, VolumeID: use.ID}
	if old := claimOf(tx.Snapshot, a, use.Name); old != nil {
		claim.ID = old.ID
		claim.Stamp = old.Stamp
	}
	claim.AllocID = a.ID
	claim.Stamp = claim.Next(tx)
	HostVolumeClaims.Put(tx, &claim)
}

// reclaimHostVolumes points an index's claims at the volumes of an allocation that stays in place of its replacement.
func reclaimHostVolumes(tx *store.Tx, a *Alloc) {
	for _, use := range a.HostVolumes {
		if isSticky(a, a.group(tx.Snapshot).Volumes[use.Block]) {
			saveHostVolumeClaim(tx, a, use)
		}
	}
}

func deleteHostVolumeClaims(tx *store.Tx, claims iter.Seq[*HostVolumeClaim]) {
	for _, c := range slices.Collect(claims) {
		HostVolumeClaims.Delete(tx, c.ID)
	}
}

func init() {
	Jobs.OnChangeSince(store.Level2, "60-host-volume-claims", func(tx *store.Tx, before, after *Job) {
		if after == nil {
			deleteHostVolumeClaims(tx, claimsByHolder.Scan(tx.Snapshot, store.Key(before.Key(), "")))
		}
	})
}
