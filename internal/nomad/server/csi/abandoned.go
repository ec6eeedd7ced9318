package csi

import (
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/lib/shell"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// This file ends the claims that their nodes cannot release, and says why a claim is still there.

func init() {
	state.Nodes.OnChangeSince(store.Level2, "40-csi-claims", func(tx *store.Tx, before, after *state.Node) {
		if before != nil && !after.Up() {
			releaseAbandoned(tx, slices.Collect(claimsByNode.Find(tx.Snapshot, before.ID)))
		}
	})
	state.Allocs.OnChangeSince(store.Level2, "40-csi-claims", func(tx *store.Tx, before, after *state.Alloc) {
		if before == nil || len(before.CSIVolumes) == 0 || after.Active() {
			return
		}
		for _, c := range slices.Collect(claims.Scan(tx.Snapshot, store.Key(before.ID, ""))) {
			releaseAbandoned(tx, c.siblings(tx.Snapshot))
		}
	})
}

// abandoned reports whether the claim's allocation is no longer meant to run, and its node is not there to release it.
func (c *claim) abandoned(s *store.Snapshot) bool {
	return !state.Nodes.Get(s, c.NodeID).Up() && !state.Allocs.Get(s, c.AllocID).Active()
}

// tasksEnded reports whether the claim's node has said that none of the allocation's tasks runs.
func (c *claim) tasksEnded(s *store.Snapshot) bool {
	a := state.Allocs.Get(s, c.AllocID)
	return c.State == attached && c.Fault != "" || a != nil && a.Status == api.AllocClientStatusComplete
}

// harmless reports whether the claim can end although its node has not released it. A writer that
// never had the volume to itself keeps its claim only until its node is garbage collected or purged.
func (c *claim) harmless(s *store.Snapshot) bool {
	shared := !slices.ContainsFunc(c.volume(s).Capabilities, c.Usage.Excludes)
	return c.Usage.ReadOnly || c.tasksEnded(s) || shared && state.Nodes.Get(s, c.NodeID) == nil
}

// releaseAbandoned releases those of some claims that are abandoned, if they
// are harmless or the controller will take the volume away from their node.
func releaseAbandoned(tx *store.Tx, some []*claim) {
	inUse := func(c *claim) bool { return c.State != detaching && !c.abandoned(tx.Snapshot) }
	for _, c := range some {
		if !c.abandoned(tx.Snapshot) {
			continue
		}
		if c.harmless(tx.Snapshot) || c.Attaches && !slices.ContainsFunc(c.siblings(tx.Snapshot), inUse) {
			release(tx, *c)
		}
	}
}

// explain says what the claim waits for, and what would end it.
func (c *claim) explain(s *store.Snapshot) string {
	volume := shell.Quote(c.Volume.ID)
	if c.Volume.Namespace != wire.DefaultNamespace {
		volume = "-namespace " + c.Volume.Namespace + " " + volume
	}
	detach := volume + " " + c.NodeID
	up := state.Nodes.Get(s, c.NodeID).Up()
	active := state.Allocs.Get(s, c.AllocID).Active()
	switch {
	case c.State == attaching && c.Fault != "":
		return fmt.Sprintf("it could not be attached to node %s, which is tried again until the allocation is stopped: %s. "+
			"If the provider has it attached to a node that no longer uses it, run `volume detach %s NODE`", c.NodeName, c.Fault, volume)
	case c.State == attaching:
		return "it is being attached to node " + c.NodeName
	case c.State == detaching && c.Fault != "":
		return fmt.Sprintf("it could not be detached from node %s, which is tried again: %s. If the provider has detached it, run `volume detach -force %s`", c.NodeName, c.Fault, detach)
	case c.State == detaching:
		return "it is being detached from node " + c.NodeName
	case active && up:
		return "it is in use on node " + c.NodeName
	case active:
		return fmt.Sprintf("node %s is disconnected, and the allocation may still be running there. To give that up, run `alloc stop %.8s`", c.NodeName, c.AllocID)
	case !up:
		return fmt.Sprintf("node %s is down and may still be writing, and the plugin cannot take the volume from it. Once the machine is off, run `volume detach %s`", c.NodeName, detach)
	case c.Fault != "":
		return fmt.Sprintf("node %s could not unmount it, and tries again: %s. Once it is unmounted by hand, run `volume detach %s`", c.NodeName, c.Fault, detach)
	}
	return "the allocation is stopping on node " + c.NodeName
}

// checkFreeable refuses an operator's order to end a claim whose tasks are meant to run, or are known to be running.
func (c *claim) checkFreeable(s *store.Snapshot) error {
	a := state.Allocs.Get(s, c.AllocID)
	if a == nil || c.State == detaching || c.abandoned(s) || !a.Active() && c.tasksEnded(s) {
		return nil
	}
	return wire.Conflict("volume %q is in use by %s: %s", c.Volume.ID, c.holder(), c.explain(s))
}

// A detachOrder is an operator's word that a node no longer uses a volume.
type detachOrder struct {
	Volume state.CSIRef
	NodeID string
	Force  bool `cbor:",omitempty"` // the provider has detached it too, so the controller is not asked
}

func (o detachOrder) claims(s *store.Snapshot) []*claim {
	return slices.DeleteFunc(slices.Collect(claimsByVolume.Find(s, o.Volume.Key())), func(c *claim) bool { return c.NodeID != o.NodeID })
}

// detachUnclaimed has the controller detach a volume from a node that has no claim on it, as a restore or a forced order can leave it.
func (o detachOrder) detachUnclaimed(tx *store.Tx) {
	v := state.CSIVolumes.Get(tx.Snapshot, o.Volume.Key())
	n := state.Nodes.Get(tx.Snapshot, o.NodeID)
	if v == nil || n == nil || n.CSINodePlugins[v.PluginID] == nil {
		return
	}
	c := newClaim(tx.Snapshot, nodeapi.CSIClaimRef{Name: tx.NewID("detach")}, v, v.Capabilities[0], n, n.CSINodePlugins[v.PluginID].NodeInfo.ID)
	release(tx, *c)
}

var detachByOrder = store.NewCommand("csi-detach", func(tx *store.Tx, o detachOrder) (struct{}, error) {
	held := o.claims(tx.Snapshot)
	if len(held) == 0 && !o.Force {
		o.detachUnclaimed(tx)
	}
	for _, c := range held {
		if err := c.checkFreeable(tx.Snapshot); err != nil {
			return struct{}{}, err
		}
		if o.Force {
			claims.Delete(tx, claimKey(c.CSIClaimRef))
		} else {
			release(tx, *c)
		}
	}
	return struct{}{}, nil
}).Since(store.Level2)
