package node

import (
	"slices"

	"muster/internal/auth/enrol"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

func init() {
	enrol.Machines.OnChangeSince(store.Level2, "20-purge-evicted-node", func(tx *store.Tx, before, after *enrol.Machine) {
		if !enrol.IsEviction(before, after) {
			return
		}
		for _, n := range slices.Collect(state.Nodes.Scan(tx.Snapshot, "")) {
			if n.Name == after.Name {
				Purge(tx, n.ID)
			}
		}
	})
}
