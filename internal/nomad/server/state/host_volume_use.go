package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// This file decides which host volumes an allocation gets. The planner and Apply both use it.
//
// Unlike a Claim, a volume is held until the allocation has ended, not only until it is told to stop.
// An update must stop one allocation and place the next in one plan, so a job may place a writer behind
// its own stopping one. The new one has AwaitsVolumes set, and may not write until the old one has ended.

// OfferedHostVolume returns the volume that a node has under a name for one volume block of a job
// in a namespace, in whatever state, or says why it has none.
func OfferedHostVolume(s *store.Snapshot, n *Node, namespace, name string, asked *api.VolumeRequest) (use nodeapi.HostVolumeUse, why string) {
	use = nodeapi.HostVolumeUse{Block: asked.Name, Name: name, Writes: !asked.ReadOnly}
	mode := asked.AccessMode
	static := n.HostVolumes[name]
	switch v := HostVolumeNamed(s, n.ID, name); {
	case v != nil && v.Namespace == namespace:
		use.ID = v.ID
		attachment := cmp.Or(asked.AttachmentMode, jobspec.FileSystem)
		modes := jobspec.AccessModesFor(asked)
		i := slices.IndexFunc(modes, func(mode string) bool { return slices.Contains(v.Capabilities, HostVolumeCapability{mode, attachment}) })
		if i < 0 {
			return use, fmt.Sprintf("host volume %q lacks the capability %s, %s", name, modes[0], attachment)
		}
		mode = modes[i]
	case static == nil:
		return use, fmt.Sprintf("missing host volume %q", name)
	case static.ReadOnly && use.Writes:
		return use, fmt.Sprintf("host volume %q is read-only", name)
	}
	use.SingleWriter = use.Writes && mode == jobspec.SingleWriter
	return use, ""
}

// HostVolumesFor returns the volumes that a new allocation with those volume blocks would
// use on a node, or says why it cannot go there. It does not look at other allocations.
func HostVolumesFor(s *store.Snapshot, n *Node, a *Alloc, blocks []*api.VolumeRequest) (uses []nodeapi.HostVolumeUse, why string) {
	for _, asked := range blocks {
		name := asked.Source
		if asked.PerAlloc {
			name = fmt.Sprintf("%s[%d]", name, a.Index)
		}
		use, why := OfferedHostVolume(s, n, a.Job.Namespace, name, asked)
		if why == "" && isSticky(a, asked) {
			why = whyNotClaimable(s, n, a, use)
		}
		if why != "" {
			return nil, why
		}
		if v := HostVolumes.Get(s, use.ID); v != nil && v.State() != api.HostVolumeStateReady {
			return nil, fmt.Sprintf("host volume %q is %s", name, v.State())
		}
		uses = append(uses, use)
	}
	return uses, ""
}

// isSticky is false for a system job, whose allocations never change nodes.
func isSticky(a *Alloc, asked *api.VolumeRequest) bool {
	return asked.Sticky && !jobspec.IsSystem(a.JobType)
}

func whyNotClaimable(s *store.Snapshot, n *Node, a *Alloc, use nodeapi.HostVolumeUse) string {
	claim := claimOf(s, a, use.Name)
	switch {
	case claim != nil && (claim.NodeID != n.ID || claim.VolumeID != use.ID):
		return fmt.Sprintf("sticky host volume %q is the one on node %.8s, by volume claim %.8s", use.Name, claim.NodeID, claim.ID)
	case claim == nil && use.SingleWriter && claimedBySibling(s, a, n.ID, use):
		return fmt.Sprintf("sticky host volume %q is claimed by another allocation of the group", use.Name)
	}
	return ""
}

// A HostVolumeUser is an allocation that has not ended, with the volumes that it uses or waits for.
type HostVolumeUser struct {
	*Alloc
	Uses []nodeapi.HostVolumeUse
}

// HostVolumeUsers returns the users of a node's volumes.
func HostVolumeUsers(s *store.Snapshot, nodeID string) (users []HostVolumeUser) {
	for a := range AllocsByNode.Find(s, nodeID) {
		if a.Ended() {
			continue
		}
		if uses := a.HostVolumeUses(s); len(uses) > 0 {
			users = append(users, HostVolumeUser{a, uses})
		}
	}
	return users
}

// HostVolumeUses returns the allocation's volumes. One that was placed at feature level 1 has no record of them, and only static ones.
func (a *Alloc) HostVolumeUses(s *store.Snapshot) []nodeapi.HostVolumeUse {
	if a.HostVolumes != nil {
		return a.HostVolumes
	}
	spec := a.Spec(s)
	if spec == nil {
		return nil
	}
	var uses []nodeapi.HostVolumeUse
	for _, asked := range jobspec.HostVolumes(spec.LookupTaskGroup(a.Group)) {
		uses = append(uses, nodeapi.HostVolumeUse{Block: asked.Name, Name: asked.Source, Writes: !asked.ReadOnly})
	}
	return uses
}

// Users returns the allocations that use the volume, or wait for it, and have not ended.
func (v *HostVolume) Users(s *store.Snapshot) (allocs []*Alloc) {
	for _, user := range HostVolumeUsers(s, v.NodeID) {
		if slices.ContainsFunc(user.Uses, func(use nodeapi.HostVolumeUse) bool { return use.ID == v.ID }) {
			allocs = append(allocs, user.Alloc)
		}
	}
	return allocs
}

// TakeHostVolumes reports whether a new allocation can still have the volumes that the planner gave it.
// If so, it stores the allocation's sticky claims and sets its AwaitsVolumes.
func TakeHostVolumes(tx *store.Tx, n *Node, a *Alloc, group *api.TaskGroup) bool {
	blocks := jobspec.HostVolumes(group)
	if tx.Level < store.Level2 || len(blocks) == 0 {
		return true
	}
	uses, why := HostVolumesFor(tx.Snapshot, n, a, blocks)
	if why != "" || !slices.Equal(uses, a.HostVolumes) {
		return false
	}
	for _, user := range HostVolumeUsers(tx.Snapshot, n.ID) {
		if nodeapi.HostVolumeConflict(uses, user.Uses) == "" {
			continue
		}
		if user.Job != a.Job || !user.Stopped {
			return false
		}
		a.AwaitsVolumes = a.AwaitsVolumes || !user.AwaitsVolumes // one that was stopped while it waited will never write
	}
	for i, asked := range blocks {
		if isSticky(a, asked) {
			saveHostVolumeClaim(tx, a, uses[i])
		}
	}
	return true
}

func init() {
	Allocs.OnChangeSince(store.Level2, "60-host-volumes", func(tx *store.Tx, before, after *Alloc) {
		for _, use := range cmp.Or(after, before).HostVolumes {
			if use.ID != "" {
				tx.Touch(hostVolumeTopic + use.ID)
			}
		}
		justEnded := before != nil && !before.Ended() && (after == nil || after.Ended())
		if justEnded && len(before.HostVolumeUses(tx.Snapshot)) > 0 {
			tx.Touch(CapacityTopic)
			handOverHostVolumes(tx, before.NodeID)
		}
	})
}

// handOverHostVolumes lets the allocations on a node start whose volumes have no other writer any more.
// Two active allocations never conflict, so those that it lets start cannot conflict with each other.
func handOverHostVolumes(tx *store.Tx, nodeID string) {
	users := HostVolumeUsers(tx.Snapshot, nodeID)
	for _, next := range users {
		blocks := func(other HostVolumeUser) bool {
			return !other.AwaitsVolumes && nodeapi.HostVolumeConflict(next.Uses, other.Uses) != ""
		}
		if next.AwaitsVolumes && next.Active() && !slices.ContainsFunc(users, blocks) {
			granted := *next.Alloc
			granted.AwaitsVolumes = false
			SaveDesiredState(tx, granted)
		}
	}
}
