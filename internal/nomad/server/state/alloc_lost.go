package state

import (
	"cmp"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// What a change to a node means for the jobs is settled in the same command.
func init() {
	Nodes.OnChange("20-allocations", func(tx *store.Tx, before, after *Node) {
		id := cmp.Or(after, before).ID
		switch {
		case !after.Up():
			markNodeAllocsLost(tx, id)
		case after.Schedulable():
			tx.Touch(CapacityTopic)
			EvaluateSystemJobs(tx, id)
		}
	})
}

// markNodeAllocsLost gives up the allocations of a node that is down or gone. If it comes
// back, it finds them stopped.
func markNodeAllocsLost(tx *store.Tx, nodeID string) {
	for _, a := range slices.Collect(AllocsByNode.Find(tx.Snapshot, nodeID)) {
		if !a.Ended() {
			markLost(tx, *a, "alloc is lost since its node is down")
		}
	}
}

// markLost marks an allocation as lost and, unless it was being stopped, has it replaced.
func markLost(tx *store.Tx, a Alloc, reason string) {
	a.Status = api.AllocClientStatusLost
	if !a.Stopped {
		a.Stopped = true
		a.Replace = true
		a.StopReason = reason
		Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: TriggerNodeUpdate, NodeID: a.NodeID, NodeModifyIndex: tx.Index})
	}
	SaveDesiredState(tx, a)
}

// EvaluateSystemJobs has every system and sysbatch job looked at, for a node's sake.
func EvaluateSystemJobs(tx *store.Tx, nodeID string) {
	for _, j := range slices.Collect(JobsByKind.Find(tx.Snapshot, SystemKind)) {
		Evaluate(tx, j.JobRef, api.Evaluation{TriggeredBy: TriggerNodeUpdate, NodeID: nodeID, NodeModifyIndex: tx.Index})
	}
}
