package state

import (
	"cmp"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// The command that changes a node also marks its allocations lost, or creates the evaluations that the change calls for.
func init() {
	Nodes.OnChange("20-allocations", func(tx *store.Tx, before, after *Node) {
		id := cmp.Or(after, before).ID
		if after.Up() && !before.Up() {
			askAboutUnknown(tx, id)
		}
		switch {
		case after != nil && !after.Up() && before != nil && !before.Up(): // its allocations were dealt with when it went silent
		case !after.Up():
			markNodeAllocsLost(tx, id, after == nil)
		case after.Schedulable():
			tx.Touch(CapacityTopic)
			EvaluateSystemJobs(tx, id)
		}
	})
}

// markNodeAllocsLost marks the allocations of a node that is down or gone as lost. If the node
// comes back, it finds them stopped. Unless the node is gone, a disconnect block may make them unknown instead.
func markNodeAllocsLost(tx *store.Tx, nodeID string, gone bool) {
	for _, a := range slices.Collect(AllocsByNode.Find(tx.Snapshot, nodeID)) {
		if a.Ended() {
			continue
		}
		if !gone {
			unknown := markUnknown(tx, *a)
			if unknown {
				continue
			}
		}
		next := *a
		if a.Active() && !a.Unknown() {
			delayReplacement(tx, &next)
		}
		markLost(tx, next, "alloc is lost since its node is down")
	}
}

// markLost marks an allocation as lost and, unless it was being stopped, has it replaced.
func markLost(tx *store.Tx, a Alloc, reason string) {
	if !a.Stopped {
		Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: TriggerNodeUpdate, NodeID: a.NodeID, NodeModifyIndex: tx.Index})
	}
	a.lose(reason)
	SaveDesiredState(tx, a)
}

// lose sets the fields of an allocation that is lost.
func (a *Alloc) lose(reason string) {
	if a.Unknown() {
		a.Description = ""
	}
	a.Status = api.AllocClientStatusLost
	a.Absence = nil
	if !a.Stopped {
		a.Stopped = true
		a.Replace = true
		a.StopReason = reason
	}
}

// EvaluateSystemJobs creates an evaluation of every system and sysbatch job, because of a change to a node.
func EvaluateSystemJobs(tx *store.Tx, nodeID string) {
	for _, j := range slices.Collect(JobsByKind.Find(tx.Snapshot, SystemKind)) {
		Evaluate(tx, j.JobRef, api.Evaluation{TriggeredBy: TriggerNodeUpdate, NodeID: nodeID, NodeModifyIndex: tx.Index})
	}
}
