// Package lost keeps the services of lost allocations out of Consul's catalog, where one state holds both the catalog and the scheduler.
//
// A node that was cut off learns that its allocations were replaced only some time after gossip finds it
// healthy again. Without these hooks, DNS would answer with their instances until then.
package lost

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/consul/catalog"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

var servicesByAlloc = store.NewIndex(catalog.Services, func(s *catalog.Service) []string {
	if id, ok := jobspec.AllocOfService(s.ID); ok {
		return []string{id}
	}
	return nil
})

// isLost also holds for an unknown allocation that has been told to stop. The
// services of any other unknown one stay, and their checks and gossip decide who is sent to them.
func isLost(a *state.Alloc) bool {
	return a != nil && a.Status == api.AllocClientStatusLost || a.Unknown() && a.Stopped
}

func init() {
	state.Allocs.OnChangeSince(store.Level2, "50-deregister-lost", func(tx *store.Tx, before, after *state.Alloc) {
		if isLost(before) || !isLost(after) {
			return
		}
		for _, s := range slices.Collect(servicesByAlloc.Find(tx.Snapshot, after.ID)) {
			catalog.DeleteService(tx, s.Node, s.ID)
		}
	})
	// The node's agent registers again what it finds missing from the catalog.
	catalog.Services.OnChangeSince(store.Level2, "20-keep-out-lost", func(tx *store.Tx, _, after *catalog.Service) {
		if after == nil {
			return
		}
		if id, ok := jobspec.AllocOfService(after.ID); ok && isLost(state.Allocs.Get(tx.Snapshot, id)) {
			catalog.DeleteService(tx, after.Node, after.ID)
		}
	})
}
