package csi

import (
	"cmp"
	"slices"

	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// A claimState is how far a claim is. A claim passes through the states in order, and is then deleted.
type claimState string

const (
	attaching claimState = "attaching" // the controller has yet to attach the volume to the node
	attached  claimState = "attached"  // the node may mount it
	detaching claimState = "detaching" // the node is done with it or is down, and the controller has yet to detach it
)

// A claim lets one volume block of one allocation mount a volume. It excludes others in every state.
type claim struct {
	nodeapi.CSIClaimRef
	Volume                           state.CSIRef
	Storage                          state.CSIStorage
	Usage                            nodeapi.CSIUsage
	NodeID, NodeName, ExternalNodeID string
	Attaches                         bool `cbor:",omitempty"` // otherwise it is attached from its start to its end

	State          claimState
	PublishContext map[string]string `cbor:",omitempty"`
	Fault          string            `cbor:",omitempty"` // why it has not left its state
	Since          int64             // when it reached its state, in Unix nanoseconds
}

func claimKey(ref nodeapi.CSIClaimRef) string { return store.Key(ref.AllocID, ref.Name) }

var (
	claims          = store.NewTable("csi-claims", func(c *claim) string { return claimKey(c.CSIClaimRef) }).Since(store.Level2)
	claimsByVolume  = store.NewIndex(claims, func(c *claim) []string { return []string{c.Volume.Key()} })
	claimsByStorage = store.NewIndex(claims, func(c *claim) []string { return []string{c.Storage.Key()} })
	claimsByNode    = store.NewIndex(claims, func(c *claim) []string { return []string{c.NodeID} })
)

const nodeTopicPrefix = "csi-claims-on/"

func init() {
	store.Enum(store.Level2, attaching, attached, detaching)
	claims.OnChangeSince(store.Level2, "10-topics", func(tx *store.Tx, before, after *claim) {
		tx.Touch(nodeTopicPrefix + cmp.Or(after, before).NodeID)
	})
	state.CSIVolumes.OnChangeSince(store.Level2, "20-wake-nodes", func(tx *store.Tx, before, after *state.CSIVolume) {
		if before != nil && after != nil && expandTo(before) != expandTo(after) {
			for c := range claimsByVolume.Find(tx.Snapshot, after.Key()) {
				tx.Touch(nodeTopicPrefix + c.NodeID)
			}
		}
	})
}

// expandTo is nodeapi.CSIGrant.ExpandTo.
func expandTo(v *state.CSIVolume) int64 {
	if v.ExpandsOnNodes {
		return v.Bytes
	}
	return 0
}

// volume returns the claim's volume. A volume is not removed while it has claims.
func (c *claim) volume(s *store.Snapshot) *state.CSIVolume {
	return state.CSIVolumes.Get(s, c.Volume.Key())
}

// siblings returns the claims on the same storage and node, c among them. They share one attachment.
func (c *claim) siblings(s *store.Snapshot) []*claim {
	return slices.DeleteFunc(slices.Collect(claimsByStorage.Find(s, c.Storage.Key())), func(other *claim) bool { return other.NodeID != c.NodeID })
}

// grant returns what a plugin needs for the claim. The job's mount options come before the volume's.
func (c *claim) grant(s *store.Snapshot) nodeapi.CSIGrant {
	v := c.volume(s)
	g := nodeapi.CSIGrant{
		PluginID: v.PluginID, Namespace: v.Namespace, VolumeID: v.ID, ExternalID: v.ExternalID, Usage: c.Usage,
		MountOptions: v.MountOptions, Secrets: reveal(v.Secrets), Context: v.Context, PublishContext: c.PublishContext, ExpandTo: expandTo(v),
	}
	a := state.Allocs.Get(s, c.AllocID)
	if a == nil {
		return g
	}
	if own := a.Spec(s).LookupTaskGroup(a.Group).Volumes[c.Name].MountOptions; own != nil {
		g.MountOptions.FSType = cmp.Or(own.FSType, v.MountOptions.FSType)
		if len(own.MountFlags) > 0 {
			g.MountOptions.Flags = own.MountFlags
		}
	}
	return g
}

// A claimRequest is a node's request for a claim.
type claimRequest struct {
	nodeapi.CSIClaimRef
	NodeID string
}

// decide returns the claim that the request would add. An error is a 409 if it is worth asking again.
func (q claimRequest) decide(s *store.Snapshot) (*claim, error) {
	a := state.Allocs.Get(s, q.AllocID)
	if !a.Active() || a.NodeID != q.NodeID {
		return nil, wire.NotFound("the allocation is not meant to run on this node")
	}
	i := slices.IndexFunc(a.CSIVolumes, func(use state.CSIUse) bool { return use.Name == q.Name })
	if i < 0 {
		return nil, wire.NotFound("the allocation has no CSI volume %.128q", q.Name)
	}
	use := a.CSIVolumes[i]
	v := state.CSIVolumes.Get(s, a.CSIRef(use).Key())
	if why := state.WhyCSIVolumeUnusable(v, use); why != "" {
		return nil, wire.BadRequest("%s", why)
	}
	n := state.Nodes.Get(s, a.NodeID)
	plugin := n.CSINodePlugins[v.PluginID]
	if !n.Up() || plugin == nil || !plugin.Healthy {
		return nil, wire.Conflict("CSI plugin %q is not healthy on this node", v.PluginID)
	}
	for other := range claimsByStorage.Find(s, v.CSIStorage.Key()) {
		if other.AllocID == a.ID || !other.Usage.Excludes(use.CSIUsage) {
			continue
		}
		if other.Volume.Namespace != v.Namespace {
			return nil, wire.Conflict("a volume of another namespace has the same external ID, and is claimed")
		}
		return nil, wire.Conflict("allocation %.8s has it: %s", other.AllocID, other.explain(s))
	}
	c := &claim{
		CSIClaimRef: q.CSIClaimRef, Volume: v.CSIRef, Storage: v.CSIStorage, Usage: use.CSIUsage,
		NodeID: n.ID, NodeName: n.Name, ExternalNodeID: plugin.NodeInfo.ID, Attaches: v.Attaches || attaches(s, v.PluginID), State: attached,
	}
	if c.Attaches {
		c.State = attaching
	}
	return c, nil
}

var addClaim = store.NewCommand("csi-claim", func(tx *store.Tx, q claimRequest) (struct{}, error) {
	if claims.Get(tx.Snapshot, claimKey(q.CSIClaimRef)) != nil {
		return struct{}{}, nil
	}
	c, err := q.decide(tx.Snapshot)
	if err == nil {
		c.Since = tx.Now.UnixNano()
		claims.Put(tx, c)
	}
	return struct{}{}, err
}).Since(store.Level2)

// A releaseRequest is a node's release of one of its claims.
type releaseRequest struct {
	nodeapi.CSIRelease
	NodeID string
}

var releaseClaim = store.NewCommand("csi-release", func(tx *store.Tx, q releaseRequest) (struct{}, error) {
	c := claims.Get(tx.Snapshot, claimKey(q.CSIClaimRef))
	switch {
	case c == nil || c.NodeID != q.NodeID || c.State == detaching:
	case q.Fault != "":
		next := *c
		next.Fault = q.Fault
		claims.Put(tx, &next)
	default:
		release(tx, *c)
	}
	return struct{}{}, nil
}).Since(store.Level2)

// release ends a claim, or hands it to the leader if the controller must detach the volume first.
func release(tx *store.Tx, c claim) {
	if !c.Attaches {
		claims.Delete(tx, claimKey(c.CSIClaimRef))
	} else if c.State != detaching {
		c.State = detaching
		c.Fault = ""
		c.Since = tx.Now.UnixNano()
		claims.Put(tx, &c)
	}
}
