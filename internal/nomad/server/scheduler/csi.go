package scheduler

import (
	"iter"
	"slices"

	"muster/internal/nomad/server/state"
)

// plannedCSI holds the allocations with CSI volumes that the plans so far place, by the keys of their volumes and the IDs of their nodes.
type plannedCSI map[string][]*state.Alloc

func (p plannedCSI) add(a *state.Alloc) {
	if len(a.CSIVolumes) == 0 {
		return
	}
	p[a.NodeID] = append(p[a.NodeID], a)
	for _, use := range a.CSIVolumes {
		key := a.CSIRef(use).Key()
		p[key] = append(p[key], a)
	}
}

// meantToRun yields those of some stored allocations that the plans so far leave running, and then the planned ones.
func (view *clusterView) meantToRun(stored iter.Seq[*state.Alloc], planned []*state.Alloc) iter.Seq[*state.Alloc] {
	return func(yield func(*state.Alloc) bool) {
		for a := range stored {
			if a.Active() && !view.released[a.ID] && !yield(a) {
				return
			}
		}
		slices.Values(planned)(yield)
	}
}

// whyCSIUnavailable says why a new allocation can have its CSI volumes on no node, or returns "".
func (view *clusterView) whyCSIUnavailable(a *state.Alloc) string {
	if len(a.CSIVolumes) == 0 {
		return ""
	}
	return state.WhyCSIVolumesUnavailable(view.state, a, func(key string) iter.Seq[*state.Alloc] {
		return view.meantToRun(state.ActiveAllocsByCSIVolume.Find(view.state, key), view.csi[key])
	})
}

// whyNoCSI says why a new allocation cannot have its CSI volumes on a host, or returns "".
func (view *clusterView) whyNoCSI(a *state.Alloc, h *host) string {
	if a == nil || len(a.CSIVolumes) == 0 {
		return ""
	}
	if why := view.whyCSIUnavailable(a); why != "" {
		return why
	}
	return state.WhyNodeLacksCSIVolumes(view.state, h.Node, a, view.meantToRun(state.AllocsByNode.Find(view.state, h.ID), view.csi[h.ID]))
}
