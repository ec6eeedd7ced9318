package scheduler

import (
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// whyLacksHostVolume says which of the group's volumes a node does not offer, or returns "". A volume's state
// does not count here, so that nothing is stopped because a volume is unavailable for a while.
func (r *requirements) whyLacksHostVolume(n *state.Node) string {
	for _, asked := range r.volumes {
		if asked.PerAlloc { // its name depends on the allocation
			continue
		}
		if _, why := state.OfferedHostVolume(r.snapshot, n, *r.spec.Namespace, asked.Source, asked); why != "" {
			return why
		}
	}
	return ""
}

// whyHostVolumesUnusable says why the allocation being placed cannot have its volumes on a host now, or returns "".
func (pl *placer) whyHostVolumesUnusable(h *host) string {
	if len(pl.volumes) == 0 || pl.placing == nil {
		return ""
	}
	uses, why := state.HostVolumesFor(pl.state, h.Node, pl.placing, pl.volumes)
	if why != "" {
		return why
	}
	for _, user := range pl.hostVolumeUsers(h) {
		name := nodeapi.HostVolumeConflict(uses, user.Uses)
		stopping := user.Stopped || pl.released[user.ID]
		switch {
		case name == "", stopping && user.Job == pl.Job: // the new allocation waits for it to end
		case stopping:
			return fmt.Sprintf("host volume %q takes a single writer, and its writer is still stopping", name)
		default:
			return fmt.Sprintf("host volume %q takes a single writer, and has a writer", name)
		}
	}
	return ""
}

// hostVolumeUsers returns the users of a host's volumes, with those that the plans so far add.
func (view *clusterView) hostVolumeUsers(h *host) []state.HostVolumeUser {
	if h.volumeUsers == nil {
		h.volumeUsers = append([]state.HostVolumeUser{}, state.HostVolumeUsers(view.state, h.ID)...)
	}
	return h.volumeUsers
}

// assignHostVolumes gives an allocation its volumes on a host where they are usable.
func (pl *placer) assignHostVolumes(a *state.Alloc, h *host) {
	if len(pl.volumes) == 0 || pl.state.Level < store.Level2 {
		return
	}
	a.HostVolumes, _ = state.HostVolumesFor(pl.state, h.Node, a, pl.volumes)
	h.volumeUsers = append(pl.hostVolumeUsers(h), state.HostVolumeUser{Alloc: a, Uses: a.HostVolumes})
}

// placesByIndex reports whether one index of the group may fit where another does not.
func (r *requirements) placesByIndex() bool {
	return jobspec.HasPerAllocVolume(r.group) || slices.ContainsFunc(r.volumes, func(asked *api.VolumeRequest) bool { return asked.Sticky })
}

// prefersNodeOf reports whether a replacement should stay with its predecessor's data if there is room.
func (r *requirements) prefersNodeOf(previous *state.Alloc) bool {
	dynamic := slices.ContainsFunc(previous.HostVolumes, func(use nodeapi.HostVolumeUse) bool { return use.ID != "" && use.Writes })
	return dynamic || *r.group.EphemeralDisk.Sticky || jobspec.MigratesDisk(r.group)
}

// HostVolumeConstraints returns a test that names the first of a volume's constraints which a node fails, or returns "".
func HostVolumeConstraints(constraints []state.HostVolumeConstraint) func(*state.Node) string {
	var conditions []*condition
	for _, c := range constraints {
		conditions = append(conditions, &condition{left: c.Attribute, operator: c.Operator, right: c.Value})
	}
	return func(n *state.Node) string {
		for _, c := range conditions {
			if !c.holds(n) {
				return c.String()
			}
		}
		return ""
	}
}
