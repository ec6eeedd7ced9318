package csi

import (
	"cmp"
	"net/http"
	"slices"

	"muster/internal/api/wire"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// This file has the commands that change volumes.

const maxVolumes = 100_000

var errNoVolume = wire.NotFound("volume not found")

// checkPut refuses a volume that cannot be stored. It runs before the provider is asked for anything, and again in Apply.
func checkPut(s *store.Snapshot, v *state.CSIVolume) error {
	old := cmp.Or(state.CSIVolumes.Get(s, v.Key()), new(state.CSIVolume))
	if old.ModifyIndex != v.ModifyIndex {
		return wire.Conflict("volume %q was changed meanwhile", v.ID)
	}
	if old.ID == "" && state.CSIVolumes.Len(s) >= maxVolumes {
		return wire.Errorf(http.StatusTooManyRequests, "the cluster has %d CSI volumes already", maxVolumes)
	}
	for c := range claimsByVolume.Find(s, v.Key()) {
		if !v.Allows(c.Usage) {
			return wire.Conflict("%s uses volume %q as %s, so that capability must stay", c.holder(), v.ID, c.Usage.AccessMode)
		}
	}
	for other := range state.CSIVolumesByStorage.Find(s, v.CSIStorage.Key()) {
		if other.Deleting && other.CSIRef != v.CSIRef {
			return wire.Conflict("the provider is being asked to delete the volume with that external ID")
		}
	}
	return state.CheckNamespace(s, v.Namespace)
}

// put stores a volume. Its Stamp is that of the row which it replaces.
var put = store.NewCommand("csi-volume-put", func(tx *store.Tx, v state.CSIVolume) (*state.CSIVolume, error) {
	if err := checkPut(tx.Snapshot, &v); err != nil {
		return nil, err
	}
	return save(tx, v), nil
}).Since(store.Level2)

func save(tx *store.Tx, v state.CSIVolume) *state.CSIVolume {
	v.Stamp = v.Next(tx)
	v.ModifyTime = tx.Now.UnixNano()
	v.CreateTime = cmp.Or(v.CreateTime, v.ModifyTime)
	state.CSIVolumes.Put(tx, &v)
	return &v
}

// checkUnused refuses to take away a volume that an allocation is meant to use, or that has a claim.
func checkUnused(s *store.Snapshot, v *state.CSIVolume) error {
	if c := claimsByVolume.First(s, v.Key()); c != nil {
		return wire.Conflict("volume %q is in use by %s: %s", v.ID, c.holder(), c.explain(s))
	}
	if a := state.ActiveAllocsByCSIVolume.First(s, v.Key()); a != nil {
		return wire.Conflict("volume %q is in use by allocation %.8s, which has yet to mount it", v.ID, a.ID)
	}
	return nil
}

// beginDelete keeps a volume from new claims while the provider deletes it.
var beginDelete = store.NewCommand("csi-volume-begin-delete", func(tx *store.Tx, ref state.CSIRef) (*state.CSIVolume, error) {
	v := state.CSIVolumes.Get(tx.Snapshot, ref.Key())
	if v == nil {
		return nil, errNoVolume
	}
	for other := range state.CSIVolumesByStorage.Find(tx.Snapshot, v.CSIStorage.Key()) {
		if other != v {
			return nil, wire.Conflict("another volume has the external ID of %q, and would lose its data: deregister one of them", v.ID)
		}
	}
	if err := cmp.Or(checkUnused(tx.Snapshot, v), checkReported(tx.Snapshot, v.PluginID)); err != nil {
		return nil, err
	}
	next := *v
	next.Deleting = true
	return save(tx, next), nil
}).Since(store.Level2)

// A removal forgets a volume. With Force it also drops the claims of allocations that are no longer meant to run.
type removal struct {
	Volume state.CSIRef
	Force  bool `cbor:",omitempty"`
}

var remove = store.NewCommand("csi-volume-remove", func(tx *store.Tx, q removal) (struct{}, error) {
	v := state.CSIVolumes.Get(tx.Snapshot, q.Volume.Key())
	if v == nil {
		return struct{}{}, errNoVolume
	}
	for _, c := range slices.Collect(claimsByVolume.Find(tx.Snapshot, v.Key())) {
		if q.Force && c.checkFreeable(tx.Snapshot) == nil {
			claims.Delete(tx, claimKey(c.CSIClaimRef))
		}
	}
	if err := checkUnused(tx.Snapshot, v); err != nil {
		return struct{}{}, err
	}
	state.CSIVolumes.Delete(tx, v.Key())
	return struct{}{}, nil
}).Since(store.Level2)
