// Package node keeps the machines that run allocations: what they offer, whether
// they are alive, and the secret by which each proves who it is.
package node

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"net/http"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/pool"
	"muster/internal/store"
)

const maxEvents = 10 // that a node's row keeps

// A Node is a row. Replies hold the embedded part alone.
type Node struct {
	api.Node
	SecretDigest string
}

// Table holds the nodes by ID.
var Table = store.NewTable("workload-nodes", func(n *Node) string { return n.ID })

// Topic is touched by every change to one node.
func Topic(id string) store.Topic { return store.Exactly(topicPrefix + id) }

const topicPrefix = "workload-node/"

func init() {
	Table.OnChange("10-topics", func(tx *store.Tx, before, after *Node) {
		if after == nil {
			after = before
		}
		tx.Touch(topicPrefix + after.ID)
	})
	pool.Holds("nodes", func(s *store.Snapshot, name string) bool {
		for n := range Table.Scan(s, "") {
			if n.NodePool == name {
				return true
			}
		}
		return false
	})
}

// Up reports whether the node is there and heartbeats. A nil Node is not.
func (n *Node) Up() bool { return n != nil && n.Status == api.NodeStatusReady }

// Open reports whether the node takes new allocations.
func (n *Node) Open() bool { return n.Up() && n.SchedulingEligibility == api.NodeSchedulingEligible }

// Version returns the version of Muster that the node runs.
func (n *Node) Version() string { return n.Attributes[nodeapi.VersionAttribute] }

// Level returns the highest feature level that the node's agent knows.
func (n *Node) Level() store.Level { return store.ParseLevel(n.Attributes[nodeapi.LevelAttribute]) }

// Save stores a changed copy of a node, with an event if message is not empty.
func Save(tx *store.Tx, n Node, subsystem, message string) {
	if message != "" {
		kept := n.Events[max(len(n.Events)+1-maxEvents, 0):]
		n.Events = append(slices.Clip(kept), &api.NodeEvent{Subsystem: subsystem, Message: message, Timestamp: tx.Now, CreateIndex: tx.Index})
	}
	n.Drain, n.ModifyIndex = n.DrainStrategy != nil, tx.Index
	Table.Put(tx, &n)
}

// ErrNotFound is the reply for an ID that no node has.
var ErrNotFound = wire.NotFound("node not found")

func digest(secret acl.Secret) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

var (
	errUnknown  = wire.Errorf(http.StatusGone, "the servers do not know this node: it must register")
	errImpostor = wire.Errorf(http.StatusForbidden, "Permission denied: another node secret is registered for this node ID\n"+
		"to allow: if the node has lost its state, purge it with PUT /v1/node/ID/purge")
)

// Admit is the Nomad router's AdmitNode.
func Admit(s *store.Snapshot, id string, secret acl.Secret) error {
	n := Table.Get(s, id)
	if n == nil {
		return errUnknown
	}
	if subtle.ConstantTimeCompare([]byte(n.SecretDigest), []byte(digest(secret))) != 1 {
		return errImpostor
	}
	return nil
}
