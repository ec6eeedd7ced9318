package csi

import (
	"cmp"
	"fmt"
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
// One with no AllocID is an operator's order to detach the volume from a node that has no claim on it.
type claim struct {
	nodeapi.CSIClaimRef
	Volume                           state.CSIRef
	Storage                          state.CSIStorage
	Usage                            nodeapi.CSIUsage
	NodeID, NodeName, ExternalNodeID string
	Attaches                         bool `cbor:",omitempty"` // otherwise it is attached from its start to its end
	// Reported is set if it rests only on its node's report after a restore. It keeps others out, and is never granted.
	Reported bool `cbor:",omitempty"`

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

// use returns the volume block that the request is for, if its allocation is meant to run on its node.
func (q claimRequest) use(s *store.Snapshot) (state.CSIUse, error) {
	a := state.Allocs.Get(s, q.AllocID)
	if !a.Active() || a.NodeID != q.NodeID {
		return state.CSIUse{}, errNotHere
	}
	i := slices.IndexFunc(a.CSIVolumes, func(use state.CSIUse) bool { return use.Name == q.Name })
	if i < 0 {
		return state.CSIUse{}, wire.NotFound("the allocation has no CSI volume %.128q", q.Name)
	}
	return a.CSIVolumes[i], nil
}

var errNotHere = wire.NotFound("the allocation is not meant to run on this node")

// decide returns the claim that the request would add. An error is a 409 if it is worth asking again.
func (q claimRequest) decide(s *store.Snapshot) (*claim, error) {
	use, err := q.use(s)
	if err != nil {
		return nil, err
	}
	v := state.CSIVolumes.Get(s, state.Allocs.Get(s, q.AllocID).CSIRef(use).Key())
	if why := state.WhyCSIVolumeUnusable(v, use); why != "" {
		return nil, wire.BadRequest("%s", why)
	}
	n := state.Nodes.Get(s, q.NodeID)
	plugin := n.CSINodePlugins[v.PluginID]
	if !n.Up() || plugin == nil || !plugin.Healthy {
		return nil, wire.Conflict("CSI plugin %q is not healthy on this node", v.PluginID)
	}
	c := newClaim(s, q.CSIClaimRef, v, use.CSIUsage, n, plugin.NodeInfo.ID)
	if err := c.checkNotExcluded(s); err != nil {
		return nil, err
	}
	// A new claim would keep the attachment, and only its end may be what stops a lost allocation from writing.
	if slices.ContainsFunc(c.siblings(s), func(other *claim) bool { return other.State == detaching }) {
		return nil, wire.Conflict("it must first be detached from this node for an earlier allocation: see `volume status`")
	}
	return c, nil
}

func newClaim(s *store.Snapshot, ref nodeapi.CSIClaimRef, v *state.CSIVolume, usage nodeapi.CSIUsage, n *state.Node, externalNodeID string) *claim {
	c := &claim{
		CSIClaimRef: ref, Volume: v.CSIRef, Storage: v.CSIStorage, Usage: usage,
		NodeID: n.ID, NodeName: n.Name, ExternalNodeID: externalNodeID, Attaches: v.Attaches || attaches(s, v.PluginID), State: attached,
	}
	if c.Attaches {
		c.State = attaching
	}
	return c
}

// checkNotExcluded returns a 409 if another allocation has the storage in a way that excludes c, or may have.
// Stored claims exclude each other only after a restore.
func (c *claim) checkNotExcluded(s *store.Snapshot) error {
	for other := range claimsByStorage.Find(s, c.Storage.Key()) {
		switch {
		case other.AllocID == c.AllocID || !other.Usage.Excludes(c.Usage):
		case other.Volume.Namespace != c.Volume.Namespace:
			return wire.Conflict("a volume of another namespace has the same external ID, and is claimed")
		case other.Volume != c.Volume:
			return wire.Conflict("volume %q has the same external ID, and %s has that: %s", other.Volume.ID, other.holder(), other.explain(s))
		default:
			return wire.Conflict("%s has it: %s", other.holder(), other.explain(s))
		}
	}
	return checkReported(s, c.Storage.PluginID)
}

// holder names who has the claim.
func (c *claim) holder() string {
	if c.AllocID == "" {
		return "node " + c.NodeName
	}
	return fmt.Sprintf("allocation %.8s", c.AllocID)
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
