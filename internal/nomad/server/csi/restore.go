package csi

import (
	"slices"

	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// A restored snapshot lacks the claims that were made after it, and their tasks may still be writing. So each node
// then reports what it has mounted, and no volume of a plugin is granted until its nodes that are up have done so.

// An unreportedNode has not reported its mounts since the last restore.
type unreportedNode struct{ ID string }

var unreportedNodes = store.NewTable("csi-unreported-nodes", func(n *unreportedNode) string { return n.ID }).Since(store.Level2)

func init() {
	store.OnRestore(store.Level2, func(tx *store.Tx, _ *store.Snapshot) {
		if state.CSIVolumes.Len(tx.Snapshot) == 0 {
			return
		}
		for _, n := range slices.Collect(state.Nodes.Scan(tx.Snapshot, "")) { // any may have been given a plugin since
			unreportedNodes.Put(tx, &unreportedNode{n.ID})
		}
	})
	state.Nodes.OnChangeSince(store.Level2, "40-csi-unreported", func(tx *store.Tx, before, after *state.Node) {
		if after == nil {
			unreportedNodes.Delete(tx, before.ID)
		}
	})
}

func owesReport(s *store.Snapshot, nodeID string) bool { return unreportedNodes.Get(s, nodeID) != nil }

// checkReported returns a 409 while a node may have a volume of the plugin mounted without a claim.
func checkReported(s *store.Snapshot, pluginID string) error {
	if unreportedNodes.Len(s) == 0 {
		return nil
	}
	for n := range state.NodesByCSIPlugin.Find(s, pluginID) {
		if n.Up() && owesReport(s, n.ID) {
			return wire.Conflict("a snapshot was restored, and node %s has yet to report what it has mounted, or to miss its heartbeat. "+
				"If the machine is off, purge the node", n.Name)
		}
	}
	return nil
}

// A mountsReport is all that a node has mounted, or has unmounted and not released.
type mountsReport struct {
	NodeID string
	Mounts []nodeapi.CSIMount
}

// reportMounts gives each mount a claim, even if another excludes it. A node is believed only once after each restore.
var reportMounts = store.NewCommand("csi-report-mounts", func(tx *store.Tx, report mountsReport) (struct{}, error) {
	if unreportedNodes.Delete(tx, report.NodeID) == nil {
		return struct{}{}, nil
	}
	tx.Touch(nodeTopicPrefix + report.NodeID)
	n := state.Nodes.Get(tx.Snapshot, report.NodeID)
	mounted := map[nodeapi.CSIClaimRef]bool{}
	for _, m := range report.Mounts {
		mounted[m.CSIClaimRef] = true
		if c := claimOfMount(tx.Snapshot, n, m); c != nil {
			c.Since = tx.Now.UnixNano()
			claims.Put(tx, c)
		}
	}
	// A claim that has no mount may have ended since the snapshot, so its volume is attached again before it is granted.
	for _, c := range slices.Collect(claimsByNode.Find(tx.Snapshot, n.ID)) {
		if c.Attaches && c.State == attached && !mounted[c.CSIClaimRef] && state.Allocs.Get(tx.Snapshot, c.AllocID).Active() {
			next := *c
			next.State = attaching
			claims.Put(tx, &next)
		}
	}
	return struct{}{}, nil
}).Since(store.Level2)

// claimOfMount returns the claim that a mount lacks. It is nil if the mount has one, or its volume is not registered.
func claimOfMount(s *store.Snapshot, n *state.Node, m nodeapi.CSIMount) *claim {
	storage := state.CSIStorage{PluginID: m.PluginID, ExternalID: m.ExternalID}
	v := state.CSIVolumesByStorage.First(s, storage.Key())
	a := state.Allocs.Get(s, m.AllocID)
	if v == nil || a != nil && a.NodeID != n.ID || claims.Get(s, claimKey(m.CSIClaimRef)) != nil {
		return nil
	}
	if use, err := (claimRequest{m.CSIClaimRef, n.ID}).use(s); err == nil {
		if own := state.CSIVolumes.Get(s, a.CSIRef(use).Key()); own != nil && own.CSIStorage == storage {
			return newClaim(s, m.CSIClaimRef, own, use.CSIUsage, n, m.ExternalNodeID)
		}
	}
	c := newClaim(s, m.CSIClaimRef, v, m.Usage, n, m.ExternalNodeID)
	c.State = attached
	c.Reported = true
	return c
}
