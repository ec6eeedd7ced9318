package state

import (
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/store"
)

// An allocation whose group has lost_after, or replace = false, is not lost with its node's heartbeats.
// It becomes unknown and stays active, so it keeps its resources and claims. It stops being unknown when its
// node reports on it again, when its deadline passes, or when an operator stops it or purges the node.

// An Absence is what the servers keep about an allocation from when it becomes unknown. It ends with the node's
// next report or, if the allocation has been replaced by then, once the scheduler has chosen between the two.
type Absence struct {
	Until int64 // the end of lost_after, in Unix nanoseconds
	// Pinned says that the group had replace = false. The allocation then stays unknown after Until.
	Pinned bool `cbor:",omitempty"`
	// Overdue is set on a pinned allocation once Until has passed.
	Overdue bool `cbor:",omitempty"`
}

// Unknown reports whether the allocation's node has gone silent, and has not reported on it since. A nil Alloc is not unknown.
func (a *Alloc) Unknown() bool { return a != nil && a.Status == api.AllocClientStatusUnknown }

// Pinned reports whether the allocation is unknown, and nothing may take its place.
func (a *Alloc) Pinned() bool { return a.Unknown() && a.Absence.Pinned && !a.Stopped }

// awaited reports whether the allocation is unknown and within its lost_after. Its node is then disconnected, not down.
func (a *Alloc) awaited() bool { return a.Unknown() && !a.Absence.Overdue }

// Deadline returns when ExpireAbsences is due for an unknown allocation, and false if it never is.
func (a *Alloc) Deadline() (time.Time, bool) {
	return time.Unix(0, a.Absence.Until), a.awaited() || !a.Pinned()
}

// HeldSince is the index at which the allocation last got its place in its group.
func (a *Alloc) HeldSince() uint64 { return max(a.CreateIndex, a.KeptIndex) }

// UnknownAllocs finds the unknown allocations by their node's ID.
var UnknownAllocs = store.NewIndex(Allocs, func(a *Alloc) []string {
	if !a.Unknown() {
		return nil
	}
	return []string{a.NodeID}
})

func init() {
	Allocs.OnChangeSince(store.Level2, "30-absence", func(tx *store.Tx, before, after *Alloc) {
		if before == nil || after == nil || before.Absence == nil && after.Absence == nil {
			return
		}
		if before.Status != after.Status {
			refuseOpenPlans(tx, after.Job)
		}
		if before.awaited() && !after.awaited() {
			markDownIfNothingAwaited(tx, after.NodeID)
		}
	})
}

// refuseOpenPlans makes Apply refuse the job's plans that were made before this command.
func refuseOpenPlans(tx *store.Tx, ref JobRef) { UpdateJob(tx, ref, func(j *Job) { j.Plans++ }) }

func markDownIfNothingAwaited(tx *store.Tx, nodeID string) {
	n := Nodes.Get(tx.Snapshot, nodeID)
	if n == nil || n.Status != api.NodeStatusDisconnected {
		return
	}
	for a := range UnknownAllocs.Find(tx.Snapshot, nodeID) {
		if a.awaited() {
			return
		}
	}
	next := *n
	next.Status = api.NodeStatusDown
	next.StatusUpdatedAt = tx.Now.Unix()
	SaveNode(tx, next, api.NodeEventSubsystemCluster, "Node is down: no allocation waits for it any longer")
}

func (a *Alloc) group(s *store.Snapshot) *api.TaskGroup { return a.Spec(s).LookupTaskGroup(a.Group) }

// SilentStatus returns the status of a node that has missed its heartbeat.
func SilentStatus(s *store.Snapshot, nodeID string) string {
	for a := range AllocsByNode.Find(s, nodeID) {
		if a.awaited() || a.Active() && !a.Unknown() && jobspec.DisconnectOf(a.group(s)).LostAfter > 0 {
			return api.NodeStatusDisconnected
		}
	}
	return api.NodeStatusDown
}

// markUnknown marks an allocation on a silent node as unknown if its group asks for that, and reports whether it is unknown.
func markUnknown(tx *store.Tx, a Alloc) bool {
	if !a.Unknown() {
		d := jobspec.DisconnectOf(a.group(tx.Snapshot))
		if a.Stopped || d.LostAfter == 0 && d.Replace {
			return false
		}
		a.Status = api.AllocClientStatusUnknown
		a.Description = "alloc is unknown since its node is disconnected"
		a.Absence = &Absence{Until: tx.Now.Add(d.LostAfter).UnixNano(), Pinned: !d.Replace, Overdue: d.LostAfter == 0}
		SaveDesiredState(tx, a)
	}
	Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: TriggerNodeUpdate, NodeID: a.NodeID, NodeModifyIndex: tx.Index})
	return true
}

// askAboutUnknown sends a node that is back its unknown allocations, which has it report on each.
func askAboutUnknown(tx *store.Tx, nodeID string) {
	for _, a := range slices.Collect(UnknownAllocs.Find(tx.Snapshot, nodeID)) {
		SaveDesiredState(tx, *a)
	}
}

// reconnect prepares an unknown allocation for a report of that status, and reports whether the report counts. While the node
// is not up, only an end does: nothing would make the allocation unknown again if the heartbeats stayed away.
func reconnect(tx *store.Tx, a *Alloc, status string) bool {
	if !isTerminalStatus(status) && !Nodes.Get(tx.Snapshot, a.NodeID).Up() {
		return false
	}
	didItsWork := status == api.AllocClientStatusComplete && a.JobType == api.JobTypeBatch
	if a.Next == "" || a.Stopped || isTerminalStatus(status) && !didItsWork {
		a.Absence = nil
	}
	a.WantIndex = tx.Index // the node registers its services again
	Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: TriggerReconnect, NodeID: a.NodeID})
	return true
}

// KeepAlloc gives an allocation that is back its place in its group again. The plan stops its replacement.
func KeepAlloc(tx *store.Tx, id string) {
	a := Allocs.Get(tx.Snapshot, id)
	if a == nil || a.Absence == nil || a.Unknown() {
		return
	}
	next := *a
	next.Absence = nil
	next.Next = ""
	next.KeptIndex = tx.Index
	cancelMigration(tx, &next)
	reclaimHostVolumes(tx, &next)
	SaveAlloc(tx, next)
}

// ExpireAbsences acts on those of the allocations that are unknown and past their deadlines.
func ExpireAbsences(tx *store.Tx, ids []string) {
	for _, id := range ids {
		a := Allocs.Get(tx.Snapshot, id)
		if !a.Unknown() || a.Absence.Until > tx.Now.UnixNano() {
			continue
		}
		next := *a
		if a.Pinned() {
			next.Absence = &Absence{Until: a.Absence.Until, Pinned: true, Overdue: true}
			SaveAlloc(tx, next)
			continue
		}
		next.lose("alloc is lost since its node was disconnected for longer than lost_after")
		SaveDesiredState(tx, next)
		Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: TriggerDisconnectTimeout, NodeID: a.NodeID})
	}
}

// stopWaiting is an operator's word that an allocation on a silent node no longer runs, so that it may be replaced now.
func stopWaiting(tx *store.Tx, a *Alloc) {
	if a.Unknown() {
		a.lose("alloc was stopped while its node was disconnected")
		a.WantIndex = tx.Index
	}
	endReplacementDelay(tx, a)
}
