package state

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

const maxNodeEvents = 10 // that a node's row keeps

// A Node is a stored node. Replies hold only the embedded api.Node, never the digest of its secret.
type Node struct {
	api.Node
	SecretDigest string
	// DrainedByRun names the run of the node's agent whose drain_on_shutdown made the node ineligible.
	// A later run makes it eligible again. An operator's change to its drain or eligibility clears the field.
	DrainedByRun string `cbor:",omitempty" level:"2"`
}

// Nodes holds the nodes by ID.
var Nodes = store.NewTable("workload-nodes", func(n *Node) string { return n.ID })

// NodeTopic is touched by every change to one node.
func NodeTopic(id string) store.Topic { return store.Exactly(nodeTopicPrefix + id) }

const nodeTopicPrefix = "workload-node/"

func init() {
	Nodes.OnChange("10-topics", func(tx *store.Tx, before, after *Node) {
		if after == nil {
			after = before
		}
		tx.Touch(nodeTopicPrefix + after.ID)
	})
}

// Up reports whether the node is there and heartbeats. A nil Node is not.
func (n *Node) Up() bool { return n != nil && n.Status == api.NodeStatusReady }

// Schedulable reports whether the node takes new allocations.
func (n *Node) Schedulable() bool {
	return n.Up() && n.SchedulingEligibility == api.NodeSchedulingEligible
}

// Version returns the version of Muster that the node runs.
func (n *Node) Version() string { return n.Attributes[nodeapi.VersionAttribute] }

// Level returns the highest feature level that the node's agent knows.
func (n *Node) Level() store.Level { return store.ParseLevel(n.Attributes[nodeapi.LevelAttribute]) }

// SaveNode stores a changed copy of a node, with an event if message is not empty.
func SaveNode(tx *store.Tx, n Node, subsystem, message string) {
	if message != "" {
		kept := n.Events[max(len(n.Events)+1-maxNodeEvents, 0):]
		n.Events = append(slices.Clip(kept), &api.NodeEvent{Subsystem: subsystem, Message: message, Timestamp: tx.Now, CreateIndex: tx.Index})
	}
	n.Drain = n.DrainStrategy != nil
	n.ModifyIndex = tx.Index
	Nodes.Put(tx, &n)
}

// ErrNodeNotFound is the reply for an ID that no node has.
var ErrNodeNotFound = wire.NotFound("node not found")
