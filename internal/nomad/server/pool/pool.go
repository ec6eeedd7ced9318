// Package pool serves node pools: the named parts of a cluster that jobs are confined to.
package pool

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/lib/pattern"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const maxDescription = 256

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
	case state.IsBuiltinPool(p.Name):
		return wire.BadRequest("modifying node pool %q is not allowed", p.Name)
	case len(p.Description) > maxDescription:
		return wire.BadRequest("the description is longer than %d bytes", maxDescription)
	case p.SchedulerConfiguration != nil:
		return wire.BadRequest("Muster lacks a node pool's scheduler_config")
	}
	return CheckName(p.Name)
}

var put = store.NewCommand("node-pool-put", func(tx *store.Tx, p *api.NodePool) (struct{}, error) {
	p.CreateIndex = tx.Index
	p.ModifyIndex = tx.Index
	if old := state.GetNodePool(tx.Snapshot, p.Name); old != nil {
		p.CreateIndex = old.CreateIndex
	}
	state.NodePools.Put(tx, p)
	return struct{}{}, nil
})

var remove = store.NewCommand("node-pool-delete", func(tx *store.Tx, name string) (struct{}, error) {
	if state.IsBuiltinPool(name) {
		return struct{}{}, wire.BadRequest("deleting node pool %q is not allowed", name)
	}
	deleted := state.NodePools.Delete(tx, name)
	if deleted == nil {
		return struct{}{}, wire.NotFound("node pool %.128q not found", name)
	}
	for n := range state.Nodes.Scan(tx.Snapshot, "") {
		if n.NodePool == name {
			return struct{}{}, wire.BadRequest("node pool %q still has nodes", name)
		}
	}
	if state.HostVolumesByPool.First(tx.Snapshot, name) != nil {
		return struct{}{}, wire.BadRequest("node pool %q still has dynamic host volumes", name)
	}
	for j := range state.Jobs.Scan(tx.Snapshot, "") {
		if j.NodePool == name && j.Status != state.JobDead {
			return struct{}{}, wire.BadRequest("node pool %q still has non-terminal jobs", name)
		}
	}
	return struct{}{}, nil
})
