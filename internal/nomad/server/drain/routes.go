package drain

import (
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/node"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const maxBody = 64 << 10 // a drain's metadata is stored

// Routes returns the routes that change a node's standing.
func Routes() []route.Route {
	write := []acl.Need{acl.NomadNodeWrite.Need()}
	byID := func(command store.Command[string, updateResult]) func(*route.Request) (any, error) {
		return func(r *route.Request) (any, error) { return command.Run(r.Context(), r, r.PathValue("id")) }
	}
	return []route.Route{{
		Pattern: "PUT /v1/node/{id}/drain", Doc: "Start, change or cancel a node's drain", Needs: write, MaxBody: maxBody,
		Handle: func(r *route.Request) (any, error) {
			c := drainChange{AccessorID: r.Caller.Accessor}
			if err := r.Decode(&c.Asked); err != nil {
				return nil, err
			}
			if err := setNodeID(r, &c.Asked.NodeID); err != nil {
				return nil, err
			}
			return setDrain.Run(r.Context(), r, c)
		},
	}, {
		Pattern: "PUT /v1/node/{id}/eligibility", Doc: "Open a node to new allocations, or close it", Needs: write,
		Handle: func(r *route.Request) (any, error) {
			var c api.NodeUpdateEligibilityRequest
			if err := r.Decode(&c); err != nil {
				return nil, err
			}
			if c.Eligibility != api.NodeSchedulingEligible && c.Eligibility != api.NodeSchedulingIneligible {
				return nil, wire.BadRequest("invalid scheduling eligibility %.32q: use eligible or ineligible", c.Eligibility)
			}
			if err := setNodeID(r, &c.NodeID); err != nil {
				return nil, err
			}
			return setEligibility.Run(r.Context(), r, c)
		},
	}, {
		Pattern: "PUT /v1/node/{id}/evaluate", Doc: "Have the scheduler look again at the jobs on a node", Needs: write, Handle: byID(evaluate),
	}, {
		Pattern: "PUT /v1/node/{id}/purge", Doc: "Forget a node and its secret; its allocations are lost", Needs: write, Handle: byID(purge),
	}}
}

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
}

var setDrain = store.NewCommand("node-drain", func(tx *store.Tx, c drainChange) (updateResult, error) {
	return changeNode(tx, c.Asked.NodeID, func(n state.Node) error {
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
		return nil
	})
})

var setEligibility = store.NewCommand("node-eligibility", func(tx *store.Tx, c api.NodeUpdateEligibilityRequest) (updateResult, error) {
	return changeNode(tx, c.NodeID, func(n state.Node) error {
		if n.Drain && c.Eligibility == api.NodeSchedulingEligible {
			return wire.BadRequest("can not set node's scheduling eligibility to eligible while it is draining")
		}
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

// setNodeID sets a body's NodeID to the path's, and refuses one that names another node.
func setNodeID(r *route.Request, id *string) error {
	if *id != "" && !strings.EqualFold(*id, r.PathValue("id")) {
		return wire.BadRequest("Node ID does not match request path")
	}
	*id = r.PathValue("id")
	return nil
}
