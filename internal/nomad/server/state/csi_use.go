package state

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// This file has the scheduler's rules for CSI volumes, which the planner and Apply share. They keep it from
// placing allocations that could never run together. What keeps two from mounting a volume at once is a claim, in package csi.

// A CSIUse is one volume block of an allocation.
type CSIUse struct {
	Name, VolumeID string // the block's label, and its source with any index of per_alloc
	nodeapi.CSIUsage
}

// ActiveAllocsByCSIVolume finds the active allocations that use a volume, by CSIRef.Key.
var ActiveAllocsByCSIVolume = store.NewIndex(Allocs, func(a *Alloc) (keys []string) {
	for _, use := range a.CSIVolumes {
		if key := a.CSIRef(use).Key(); a.Active() && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
})

// CSIRef returns the volume of one of the allocation's uses.
func (a *Alloc) CSIRef(use CSIUse) CSIRef { return CSIRef{a.Job.Namespace, use.VolumeID} }

// CSIUsesOf returns the uses of a prepared group's allocation with that index, in order.
func CSIUsesOf(group *api.TaskGroup, index int) (uses []CSIUse) {
	if len(group.Volumes) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(group.Volumes)) {
		asked := group.Volumes[name]
		if asked.Type != jobspec.CSIVolume {
			continue
		}
		use := CSIUse{name, asked.Source, nodeapi.CSIUsageOf(asked)}
		if asked.PerAlloc {
			use.VolumeID = fmt.Sprintf("%s[%d]", asked.Source, index)
		}
		uses = append(uses, use)
	}
	return uses
}

// WhyCSIVolumeUnusable says why nobody can use the volume with that ID in that way, or returns "". v is nil if there is none.
func WhyCSIVolumeUnusable(v *CSIVolume, use CSIUse) string {
	switch {
	case v == nil:
		return fmt.Sprintf("missing CSI Volume %s", use.VolumeID)
	case v.Deleting:
		return fmt.Sprintf("CSI volume %s is being deleted", v.ID)
	case !v.Allows(use.CSIUsage):
		return fmt.Sprintf("CSI volume %s has no capability for %s as a %s", v.ID, use.AccessMode, use.AttachmentMode)
	}
	return ""
}

// WhyCSIVolumesUnavailable says why a new allocation can have its volumes on no node, or returns "".
// users yields the allocations that use the volume with a key, and are meant to run.
func WhyCSIVolumesUnavailable(s *store.Snapshot, a *Alloc, users func(key string) iter.Seq[*Alloc]) string {
	for _, use := range a.CSIVolumes {
		key := a.CSIRef(use).Key()
		if why := WhyCSIVolumeUnusable(CSIVolumes.Get(s, key), use); why != "" {
			return why
		}
		for other := range users(key) {
			if !slices.ContainsFunc(other.CSIVolumes, func(theirs CSIUse) bool { return theirs.VolumeID == use.VolumeID && theirs.Excludes(use.CSIUsage) }) {
				continue
			}
			why := "the access modes do not allow both"
			if other.Unknown() {
				why = fmt.Sprintf("may still be running on its disconnected node; `alloc stop %.8s` gives it up", other.ID)
			}
			return fmt.Sprintf("CSI volume %s has exhausted its available claims: %s has it, and %s", use.VolumeID, other.Name(), why)
		}
	}
	return ""
}

// WhyNodeLacksCSIVolumes says why a node cannot mount a new allocation's volumes, which must exist, or returns "".
// neighbours yields the allocations that are meant to run on the node.
func WhyNodeLacksCSIVolumes(s *store.Snapshot, n *Node, a *Alloc, neighbours iter.Seq[*Alloc]) string {
	for _, use := range a.CSIVolumes {
		v := CSIVolumes.Get(s, a.CSIRef(use).Key())
		plugin := n.CSINodePlugins[v.PluginID]
		switch {
		case plugin == nil:
			return fmt.Sprintf("CSI plugin %s is missing from the client", v.PluginID)
		case !plugin.Healthy:
			return fmt.Sprintf("CSI plugin %s is unhealthy on the client", v.PluginID)
		case !v.ReachableFrom(plugin.NodeInfo):
			return fmt.Sprintf("did not meet the topology requirement of CSI volume %s", v.ID)
		}
		limit := plugin.NodeInfo.MaxVolumes
		if limit > 0 && countCSIVolumes(s, v.PluginID, append(slices.Collect(neighbours), a)) > limit {
			return fmt.Sprintf("CSI plugin %s has the maximum number of volumes on the client, %d", v.PluginID, limit)
		}
	}
	return ""
}

// countCSIVolumes counts the volumes of one plugin that some allocations use.
func countCSIVolumes(s *store.Snapshot, pluginID string, allocs []*Alloc) int64 {
	used := map[string]bool{}
	for _, a := range allocs {
		for _, use := range a.CSIVolumes {
			if v := CSIVolumes.Get(s, a.CSIRef(use).Key()); v != nil && v.PluginID == pluginID {
				used[v.ExternalID] = true
			}
		}
	}
	return int64(len(used))
}

// FitsCSIVolumes is Apply's check that a new allocation can have its volumes on its node.
func FitsCSIVolumes(s *store.Snapshot, n *Node, a *Alloc) bool {
	if len(a.CSIVolumes) == 0 {
		return true
	}
	users := func(key string) iter.Seq[*Alloc] { return ActiveAllocsByCSIVolume.Find(s, key) }
	neighbours := slices.DeleteFunc(slices.Collect(AllocsByNode.Find(s, n.ID)), func(other *Alloc) bool { return !other.Active() })
	return WhyCSIVolumesUnavailable(s, a, users) == "" && WhyNodeLacksCSIVolumes(s, n, a, slices.Values(neighbours)) == ""
}
