package alloc

import (
	"cmp"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/node"
	"muster/internal/store"
)

// What a change to a node means for the jobs is settled in the same command.
func init() {
	node.Table.OnChange("20-allocations", func(tx *store.Tx, before, after *node.Node) {
		id := cmp.Or(after, before).ID
		switch {
		case !after.Up():
			lose(tx, id)
		case after.Open():
			tx.Touch(Room)
			EvaluateSystemJobs(tx, id)
		}
	})
}

// lose gives up the allocations of a node that is down or gone. If it comes
// back, it finds them stopped.
func lose(tx *store.Tx, nodeID string) {
	for _, a := range slices.Collect(ByNode.Find(tx.Snapshot, nodeID)) {
		if !a.Ended() {
			giveUp(tx, *a, "alloc is lost since its node is down")
		}
	}
}

// giveUp marks an allocation as lost and, unless it was being stopped, has it replaced.
func giveUp(tx *store.Tx, a Alloc, reason string) {
	a.Status = api.AllocClientStatusLost
	if !a.Stopped {
		a.Stopped, a.Replace, a.StopReason = true, true, reason
		job.Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: job.NodeUpdated, NodeID: a.NodeID, NodeModifyIndex: tx.Index})
	}
	Want(tx, a)
}

// EvaluateSystemJobs has every system and sysbatch job looked at, for a node's sake.
func EvaluateSystemJobs(tx *store.Tx, nodeID string) {
	for _, j := range slices.Collect(job.ByKind.Find(tx.Snapshot, job.OnEveryNode)) {
		job.Evaluate(tx, j.Ref, api.Evaluation{TriggeredBy: job.NodeUpdated, NodeID: nodeID, NodeModifyIndex: tx.Index})
	}
}
