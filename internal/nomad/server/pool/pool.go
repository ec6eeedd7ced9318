// Package pool keeps node pools: the named parts of a cluster that jobs are confined to.
package pool

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/lib/pattern"
	"muster/internal/store"
)

const (
	maxDescription = 256
	maxPools       = 10_000 // beyond it, nodes cannot make more
)

// Table holds the pools, besides the two built-in ones: use Get and All.
var Table = store.NewTable("node-pools", func(p *api.NodePool) string { return p.Name })

var builtin = map[string]*api.NodePool{
	api.NodePoolAll:     {Name: api.NodePoolAll, Description: "Every node of the cluster.", CreateIndex: 1, ModifyIndex: 1},
	api.NodePoolDefault: {Name: api.NodePoolDefault, Description: "The nodes that name no other pool.", CreateIndex: 1, ModifyIndex: 1},
}

// Get returns the pool with that name, or nil.
func Get(s *store.Snapshot, name string) *api.NodePool {
	if p := builtin[name]; p != nil {
		return p
	}
	return Table.Get(s, name)
}

// All returns the pools, in no order.
func All(s *store.Snapshot) []*api.NodePool {
	return append(slices.Collect(Table.Scan(s, "")), builtin[api.NodePoolAll], builtin[api.NodePoolDefault])
}

// Covers reports whether the pool named by a job or a request includes a node's pool.
func Covers(asked, nodes string) bool { return asked == api.NodePoolAll || asked == nodes }

// Ensure creates a pool that a node names, if it is not there yet.
func Ensure(tx *store.Tx, name string) error {
	if Get(tx.Snapshot, name) != nil {
		return nil
	} else if Table.Len(tx.Snapshot) >= maxPools {
		return wire.BadRequest("the node pool %q does not exist, and there are %d already", name, maxPools)
	}
	Table.Put(tx, &api.NodePool{Name: name, CreateIndex: tx.Index, ModifyIndex: tx.Index})
	return nil
}

type occupant struct {
	what   string
	exists func(s *store.Snapshot, pool string) bool
}

var occupants []occupant

// Holds keeps a pool from being deleted while exists reports that it has what. Call it only from init.
func Holds(what string, exists func(s *store.Snapshot, pool string) bool) {
	occupants = append(occupants, occupant{what, exists})
}

var validName = pattern.New(`^[a-zA-Z0-9_-]{1,128}$`)

// CheckName refuses what cannot name a pool.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return wire.BadRequest("invalid name %.200q for a node pool: it must be 1 to 128 letters, digits, dashes and underscores", name)
	}
	return nil
}

func validate(p *api.NodePool) error {
	switch {
	case builtin[p.Name] != nil:
		return wire.BadRequest("modifying node pool %q is not allowed", p.Name)
	case len(p.Description) > maxDescription:
		return wire.BadRequest("the description is longer than %d bytes", maxDescription)
	case p.SchedulerConfiguration != nil:
		return wire.BadRequest("Muster lacks a node pool's scheduler_config")
	}
	return CheckName(p.Name)
}

var put = store.NewCommand("node-pool-put", func(tx *store.Tx, p *api.NodePool) (struct{}, error) {
	p.CreateIndex, p.ModifyIndex = tx.Index, tx.Index
	if old := Get(tx.Snapshot, p.Name); old != nil {
		p.CreateIndex = old.CreateIndex
	}
	Table.Put(tx, p)
	return struct{}{}, nil
})

var remove = store.NewCommand("node-pool-delete", func(tx *store.Tx, name string) (struct{}, error) {
	if builtin[name] != nil {
		return struct{}{}, wire.BadRequest("deleting node pool %q is not allowed", name)
	}
	if Table.Delete(tx, name) == nil {
		return struct{}{}, wire.NotFound("node pool %.128q not found", name)
	}
	for _, o := range occupants {
		if o.exists(tx.Snapshot, name) {
			return struct{}{}, wire.BadRequest("node pool %q still has %s", name, o.what)
		}
	}
	return struct{}{}, nil
})
