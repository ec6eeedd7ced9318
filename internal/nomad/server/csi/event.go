package csi

import (
	"cmp"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// Observed are the tables whose changes are events of the topic CSIVolume.
var Observed = []store.Observable{state.CSIVolumes, claims}

// EventOf returns the type of a change's event, and the volume as it is in after. The volume is nil if there is no event.
func EventOf(change store.Change, after *store.Snapshot) (kind string, _ *api.CSIVolume) {
	switch row := cmp.Or(change.After, change.Before).(type) {
	case *state.CSIVolume:
		if change.After == nil {
			return "CSIVolumeDeregistered", viewOf(after, row)
		}
		return "CSIVolumeRegistered", viewOf(after, row)
	case *claim:
		madeOrEnded := change.Before == nil || change.After == nil
		if v := state.CSIVolumes.Get(after, row.Volume.Key()); v != nil && madeOrEnded {
			return "CSIVolumeClaim", viewOf(after, v)
		}
	}
	return "", nil
}
