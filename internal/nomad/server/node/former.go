package node

import (
	"fmt"

	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// A formerNode keeps the secret of a node that was purged or collected, so that it can come back by itself.
type formerNode struct {
	ID, SecretDigest string
	Index            uint64
	Pool             string
	Purged           bool // by an operator, so that it needs an introduction as a new node does
}

var (
	formerNodes      = store.NewTable("departed-nodes", func(d *formerNode) string { return d.ID }).Since(store.Level2)
	formerNodesByAge = store.NewIndex(formerNodes, func(d *formerNode) []string { return []string{fmt.Sprintf("%020d", d.Index)} })
)

func init() {
	state.Nodes.OnChangeSince(store.Level2, "30-departures", func(tx *store.Tx, before, after *state.Node) {
		if before == nil {
			formerNodes.Delete(tx, after.ID)
		} else if after == nil {
			formerNodes.Put(tx, &formerNode{ID: before.ID, SecretDigest: before.SecretDigest, Index: tx.Index, Pool: before.NodePool})
			forgetOldestFormerNode(tx)
		}
	})
}

// Purge deletes a node at an operator's request.
func Purge(tx *store.Tx, id string) {
	state.Nodes.Delete(tx, id)
	if d := formerNodes.Get(tx.Snapshot, id); d != nil {
		purged := *d
		purged.Purged = true
		formerNodes.Put(tx, &purged)
	}
}

// forgetOldestFormerNode keeps the table to maxNodes rows.
func forgetOldestFormerNode(tx *store.Tx) {
	if formerNodes.Len(tx.Snapshot) <= maxNodes {
		return
	}
	var oldest *formerNode
	for oldest = range formerNodesByAge.Scan(tx.Snapshot, "") {
		break
	}
	formerNodes.Delete(tx, oldest.ID)
}

// isOwnNode reports whether the state holds n's ID and secret, or did until n was purged or collected.
func isOwnNode(s *store.Snapshot, n *state.Node) bool {
	if stored := state.Nodes.Get(s, n.ID); stored != nil {
		return stored.SecretDigest == n.SecretDigest
	}
	d := formerNodes.Get(s, n.ID)
	return d != nil && d.SecretDigest == n.SecretDigest
}
