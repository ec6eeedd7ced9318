package state

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// A phase is when in an allocation's life a task runs. Tasks that never run at the same time share their resources.
type phase int

const (
	beforeMain phase = iota
	withMain
	afterMain
	throughout // prestart sidecars
	phases     // the number of them
)

func phaseOf(task *api.Task) phase {
	switch life := task.Lifecycle; {
	case life == nil:
	case life.Hook == api.TaskLifecycleHookPoststop:
		return afterMain
	case life.Hook == api.TaskLifecycleHookPrestart && life.Sidecar:
		return throughout
	case life.Hook == api.TaskLifecycleHookPrestart:
		return beforeMain
	}
	return withMain
}

// LoadOf returns what one allocation of a prepared group needs, but for the MHz of its cores, which depend on the node.
func LoadOf(group *api.TaskGroup) nodeapi.Load {
	var loads [phases]nodeapi.Load
	for _, task := range group.Tasks {
		own := nodeapi.Load{CPU: int64(*task.Resources.CPU), MemoryMB: int64(*task.Resources.MemoryMB) + jobspec.SecretsMB(task)}
		loads[phaseOf(task)] = loads[phaseOf(task)].Plus(own)
	}
	before, main, after := loads[beforeMain], loads[withMain], loads[afterMain]
	return loads[throughout].Plus(nodeapi.Load{
		CPU: max(before.CPU, main.CPU, after.CPU), MemoryMB: max(before.MemoryMB, main.MemoryMB, after.MemoryMB),
		DiskMB: int64(*group.EphemeralDisk.SizeMB), Allocs: 1,
	})
}

// A Usage is what a node's active allocations hold. The zero Usage is an idle node's.
type Usage struct {
	NodeID string
	Load   nodeapi.Load
	// Claims has a shared claim once for each allocation that holds it.
	Claims []Claim `cbor:"Ports,omitempty"`
}

var usages = store.NewTable("node-usage", func(u *Usage) string { return u.NodeID })

// CapacityTopic is touched by every change that may let a blocked evaluation place something.
const CapacityTopic = "room"

// UsageOf returns a node's usage.
func UsageOf(s *store.Snapshot, nodeID string) Usage {
	u := storedUsage(s, nodeID)
	u.Claims = slices.Clip(u.Claims)
	return u
}

// storedUsage is UsageOf with the spare capacity of its Claims, which belongs to the store's writer.
func storedUsage(s *store.Snapshot, nodeID string) Usage {
	if u := usages.Get(s, nodeID); u != nil {
		return *u
	}
	return Usage{NodeID: nodeID}
}

// With returns u with a added.
func (u Usage) With(a *Alloc) Usage {
	if added := len(a.Ports) + len(a.Cores) + len(a.Devices); added > 0 {
		u.Claims = append(make([]Claim, 0, len(u.Claims)+added), u.Claims...)
	}
	u.Add(a)
	return u
}

// Add adds a to u, and appends to its Claims in place.
func (u *Usage) Add(a *Alloc) {
	u.Load = u.Load.Plus(a.Load)
	for _, claim := range a.Claims() {
		u.Claims = append(u.Claims, claim)
	}
}

// Without returns u with a taken away.
func (u Usage) Without(a *Alloc) Usage {
	u.Load = u.Load.Minus(a.Load)
	for _, claim := range a.Claims() {
		if i := slices.Index(u.Claims, claim); i >= 0 {
			u.Claims = slices.Concat(u.Claims[:i], u.Claims[i+1:])
		}
	}
	return u
}

func updateUsage(tx *store.Tx, a *Alloc, active bool) {
	u := storedUsage(tx.Snapshot, a.NodeID)
	if active {
		// Only the writer appends, and only to the latest row, so no reader of an older row sees the claims beyond its own.
		if tx.Previewing {
			u.Claims = slices.Clip(u.Claims)
		}
		u.Add(a)
		usages.Put(tx, &u)
		return
	}
	tx.Touch(CapacityTopic)
	u = u.Without(a)
	if u.Load.Allocs > 0 {
		usages.Put(tx, &u)
	} else {
		usages.Delete(tx, a.NodeID)
	}
}
