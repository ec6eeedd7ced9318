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
		switch {
		case !after.Up():
			markNodeAllocsLost(tx, id)
		case after.Schedulable():
			tx.Touch(CapacityTopic)
			EvaluateSystemJobs(tx, id)
		}
	})
}

// markNodeAllocsLost marks the allocations of a node that is down or gone as lost. If the node
// comes back, it finds them stopped.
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

// EvaluateSystemJobs creates an evaluation of every system and sysbatch job, because of a change to a node.
func EvaluateSystemJobs(tx *store.Tx, nodeID string) {
	for _, j := range slices.Collect(JobsByKind.Find(tx.Snapshot, SystemKind)) {
		Evaluate(tx, j.JobRef, api.Evaluation{TriggeredBy: TriggerNodeUpdate, NodeID: nodeID, NodeModifyIndex: tx.Index})
	}
}
