package reconcile

import (
	"muster/internal/auth/enrol"
	"muster/internal/consul/catalog"
	"muster/internal/store"
)

func init() {
	enrol.Machines.OnChangeSince(store.Level2, "10-deregister-evicted-node", func(tx *store.Tx, before, after *enrol.Machine) {
		if enrol.IsEviction(before, after) && catalog.GetNode(tx.Snapshot, after.Name) != nil {
			catalog.DeleteNode(tx, after.Name)
		}
	})
}
