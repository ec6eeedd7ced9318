package state

import (
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// A CSI plugin has no row. It is the jobs that run it, and what their nodes say of it.
var (
	// NodesByCSIPlugin finds the nodes that run a plugin, as a controller or for the node, by its ID.
	NodesByCSIPlugin = store.NewIndex(Nodes, func(n *Node) []string {
		ids := slices.AppendSeq(slices.Collect(maps.Keys(n.CSINodePlugins)), maps.Keys(n.CSIControllerPlugins))
		slices.Sort(ids)
		return slices.Compact(ids)
	})
	// VersionsByCSIPlugin finds the versions of jobs that have a plugin, by its ID.
	VersionsByCSIPlugin = store.NewIndex(JobVersions, func(v *JobVersion) []string { return CSIPluginIDs(v.Spec) })
)

// CSIPluginIDs returns the IDs in a job's csi_plugin blocks, in order. The job need not have been prepared.
func CSIPluginIDs(spec *api.Job) (ids []string) {
	for _, group := range spec.TaskGroups {
		if group == nil {
			continue
		}
		for _, task := range group.Tasks {
			if task != nil && task.CSIPluginConfig != nil {
				ids = append(ids, task.CSIPluginConfig.ID)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// CSIPluginJobs returns the current versions of the jobs that have a plugin and are not stopped.
func CSIPluginJobs(s *store.Snapshot, pluginID string) (specs []*api.Job) {
	for v := range VersionsByCSIPlugin.Find(s, pluginID) {
		if j := GetJob(s, JobRefOf(v.Spec)); j != nil && !j.Stopped && j.SpecIndex == *v.Spec.JobModifyIndex {
			specs = append(specs, v.Spec)
		}
	}
	return specs
}

// RunsCSINodePlugin reports whether an allocation is one of the node's plugins, which other allocations need to unmount their volumes.
func (n *Node) RunsCSINodePlugin(allocID string) bool {
	for _, info := range n.CSINodePlugins {
		if info.AllocID == allocID {
			return true
		}
	}
	return false
}
