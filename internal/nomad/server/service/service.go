// Package service keeps Nomad's own service registrations: where the
// allocations that are running can be reached. Their nodes write them.
package service

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const (
	maxPerAlloc    = 4096
	maxUpdateBytes = 16 << 20
	topicPrefix    = "workload-service/"
)

var (
	// Table holds the registrations by namespace, service name and ID.
	Table = store.NewTable("workload-services", key)

	byAlloc = store.NewIndex(Table, func(s *api.ServiceRegistration) []string { return []string{s.AllocID} })
	byJob   = store.NewIndex(Table, func(s *api.ServiceRegistration) []string { return []string{store.Key(s.Namespace, s.JobID)} })
	// byTags has one value for all the registrations of a service that have the same tags.
	byTags = store.NewIndex(Table, func(s *api.ServiceRegistration) []string {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q", s.Tags))
		return []string{store.Key(s.Namespace, s.ServiceName, base64.RawStdEncoding.EncodeToString(sum[:16]))}
	})
)

func key(s *api.ServiceRegistration) string { return store.Key(s.Namespace, s.ServiceName, s.ID) }

func init() {
	Table.OnChange("10-topics", func(tx *store.Tx, before, after *api.ServiceRegistration) {
		s := cmp.Or(after, before)
		tx.Touch(topicPrefix + store.Key(s.Namespace, s.ServiceName))
	})
	state.Allocs.OnChange("40-deregister-services", func(tx *store.Tx, before, after *state.Alloc) {
		if before != nil && !before.Ended() && (after == nil || after.Ended()) {
			replace(tx, before.ID, nil)
		}
	})
	// Nothing checks the services of an unknown allocation. Its node sends them again when it is back.
	state.Allocs.OnChangeSince(store.Level2, "45-deregister-unknown", func(tx *store.Tx, before, after *state.Alloc) {
		if after.Unknown() && !before.Unknown() {
			replace(tx, after.ID, nil)
		}
	})
}

// A servicesUpdate is what one node has sent in one call of nodeapi.ReplaceServices.
type servicesUpdate struct {
	NodeID string
	Offers []nodeapi.AllocServices
}

var applyUpdate = store.NewCommand("service-offer", func(tx *store.Tx, batch servicesUpdate) (struct{}, error) {
	n := state.Nodes.Get(tx.Snapshot, batch.NodeID)
	for _, services := range batch.Offers {
		a := state.Allocs.Get(tx.Snapshot, services.AllocID)
		if n == nil || a == nil || a.NodeID != n.ID || a.Ended() || a.Unknown() {
			continue
		}
		var rows []*api.ServiceRegistration
		for _, i := range services.Instances {
			rows = append(rows, &api.ServiceRegistration{
				ID: i.ID, ServiceName: i.Name, Tags: append([]string{}, i.Tags...), Address: i.Address, Port: i.Port,
				Namespace: a.Job.Namespace, JobID: a.Job.ID, AllocID: a.ID, NodeID: n.ID, Datacenter: n.Datacenter,
			})
		}
		replace(tx, a.ID, rows)
	}
	return struct{}{}, nil
})

// replace sets an allocation's registrations. It leaves the rows that have not changed alone, so that nobody who watches them wakes.
func replace(tx *store.Tx, allocID string, rows []*api.ServiceRegistration) {
	kept := map[string]bool{}
	for _, row := range rows {
		kept[key(row)] = true
		row.CreateIndex = tx.Index
		old := Table.Get(tx.Snapshot, key(row))
		if old != nil {
			row.CreateIndex = old.CreateIndex
			row.ModifyIndex = old.ModifyIndex
		}
		if !reflect.DeepEqual(old, row) {
			row.ModifyIndex = tx.Index
			Table.Put(tx, row)
		}
	}
	for _, old := range slices.Collect(byAlloc.Find(tx.Snapshot, allocID)) {
		if !kept[key(old)] {
			Table.Delete(tx, key(old))
		}
	}
}

var remove = store.NewCommand("service-delete", func(tx *store.Tx, key string) (struct{}, error) {
	deleted := Table.Delete(tx, key)
	if deleted == nil {
		return struct{}{}, wire.NotFound("service registration not found")
	}
	return struct{}{}, nil
})
