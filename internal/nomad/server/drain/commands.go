package drain

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/server/node"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// An updateResult is the reply to a change to a node.
type updateResult struct {
	EvalIDs                                 []string
	EvalCreateIndex, NodeModifyIndex, Index uint64
}

// changeNode runs change on a copy of a node, and reports the evaluations that followed.
func changeNode(tx *store.Tx, id string, change func(state.Node) error) (updateResult, error) {
	n := state.Nodes.Get(tx.Snapshot, id)
	if n == nil {
		return updateResult{}, state.ErrNodeNotFound
	}
	if err := change(*n); err != nil {
		return updateResult{}, err
	}
	result := updateResult{NodeModifyIndex: tx.Index, Index: tx.Index}
	for e := range state.OpenEvals.Find(tx.Snapshot, api.EvalStatusPending) {
		if e.CreateIndex == tx.Index {
			result.EvalIDs = append(result.EvalIDs, e.ID)
			result.EvalCreateIndex = tx.Index
		}
	}
	return result, nil
}

type drainChange struct {
	Asked      api.NodeUpdateDrainRequest
	AccessorID string
	// Run is set if the node drains itself; see state.Node.DrainedByRun.
	Run string `cbor:",omitempty" level:"2"`
}

var setDrain = store.NewCommand("node-drain", func(tx *store.Tx, c drainChange) (updateResult, error) {
	return changeNode(tx, c.Asked.NodeID, func(n state.Node) error {
		if n.SchedulingEligibility == api.NodeSchedulingEligible || n.DrainedByRun != "" {
			n.DrainedByRun = c.Run
		}
		c.apply(tx, n)
		return nil
	})
})

func (c drainChange) apply(tx *store.Tx, n state.Node) {
	spec := c.Asked.DrainSpec
	message := ""
	record := api.DrainMetadata{StartedAt: tx.Now, UpdatedAt: tx.Now, Status: api.DrainStatusDraining, AccessorID: c.AccessorID, Meta: c.Asked.Meta}
	if n.Drain {
		record.StartedAt = n.LastDrain.StartedAt
		if record.Meta == nil {
			record.Meta = n.LastDrain.Meta
		}
	}
	switch {
	case spec != nil:
		n.DrainStrategy = &api.DrainStrategy{DrainSpec: *spec, StartedAt: record.StartedAt}
		n.LastDrain = &record
		if spec.Deadline != 0 { // a negative one has passed already
			n.DrainStrategy.ForceDeadline = tx.Now.Add(spec.Deadline)
		}
		n.SchedulingEligibility = api.NodeSchedulingIneligible
		message = "Node drain strategy set"
	case n.Drain:
		record.Status = api.DrainStatusCanceled
		n.DrainStrategy = nil
		n.LastDrain = &record
		message = "Node drain disabled"
	}
	if spec == nil && c.Asked.MarkEligible {
		n.SchedulingEligibility = api.NodeSchedulingEligible
	}
	state.SaveNode(tx, n, api.NodeEventSubsystemDrain, message)
}

var setEligibility = store.NewCommand("node-eligibility", func(tx *store.Tx, c api.NodeUpdateEligibilityRequest) (updateResult, error) {
	return changeNode(tx, c.NodeID, func(n state.Node) error {
		if n.Drain && c.Eligibility == api.NodeSchedulingEligible {
			return wire.BadRequest("can not set node's scheduling eligibility to eligible while it is draining")
		}
		n.DrainedByRun = ""
		message := ""
		if n.SchedulingEligibility != c.Eligibility {
			n.SchedulingEligibility = c.Eligibility
			message = "Node marked as " + c.Eligibility + " for scheduling"
		}
		state.SaveNode(tx, n, api.NodeEventSubsystemCluster, message)
		return nil
	})
})

var evaluate = store.NewCommand("node-evaluate", func(tx *store.Tx, id string) (updateResult, error) {
	return changeNode(tx, id, func(state.Node) error {
		for _, a := range slices.Collect(state.AllocsByNode.Find(tx.Snapshot, id)) {
			state.Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: state.TriggerNodeUpdate, NodeID: id})
		}
		state.EvaluateSystemJobs(tx, id)
		return nil
	})
})

var purge = store.NewCommand("node-purge", func(tx *store.Tx, id string) (updateResult, error) {
	return changeNode(tx, id, func(state.Node) error {
		node.Purge(tx, id)
		return nil
	})
})

// An agentRun is a node's agent from one start to its exit.
type agentRun struct{ NodeID, Run string }

// followsDrain reports whether an earlier run has drained the node, and no operator has stepped in since. n may be nil.
func (a agentRun) followsDrain(n *state.Node) bool {
	return n != nil && n.DrainedByRun != "" && n.DrainedByRun != a.Run
}

var undoDrain = store.NewCommand("node-drain-undo", func(tx *store.Tx, a agentRun) (struct{}, error) {
	n := state.Nodes.Get(tx.Snapshot, a.NodeID)
	if !a.followsDrain(n) {
		return struct{}{}, nil
	}
	if n.Drain {
		drainChange{}.apply(tx, *n) // with no spec, it cancels the drain
	}
	next := *state.Nodes.Get(tx.Snapshot, a.NodeID)
	next.DrainedByRun = ""
	next.SchedulingEligibility = api.NodeSchedulingEligible
	state.SaveNode(tx, next, api.NodeEventSubsystemDrain, "Node marked as eligible for scheduling: its agent is back after drain_on_shutdown")
	return struct{}{}, nil
}).Since(store.Level2)
