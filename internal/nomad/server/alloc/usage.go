package alloc

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/node"
	"muster/internal/store"
)

// A Load is an amount of each resource that allocations share out.
type Load struct{ CPU, MemoryMB, DiskMB, Allocs int64 }

// LoadOf returns what one allocation of a prepared group needs.
func LoadOf(group *api.TaskGroup) Load {
	// Tasks that never run at the same time share their room.
	var before, main, after, sidecars Load
	for _, task := range group.Tasks {
		phase := &main
		switch life := task.Lifecycle; {
		case life == nil:
		case life.Hook == api.TaskLifecycleHookPoststop:
			phase = &after
		case life.Hook == api.TaskLifecycleHookPrestart && life.Sidecar:
			phase = &sidecars
		case life.Hook == api.TaskLifecycleHookPrestart:
			phase = &before
		}
		*phase = phase.Plus(Load{CPU: int64(*task.Resources.CPU), MemoryMB: int64(*task.Resources.MemoryMB) + jobspec.SecretsMB(task)})
	}
	return sidecars.Plus(Load{
		CPU: max(before.CPU, main.CPU, after.CPU), MemoryMB: max(before.MemoryMB, main.MemoryMB, after.MemoryMB),
		DiskMB: int64(*group.EphemeralDisk.SizeMB), Allocs: 1,
	})
}

// Capacity returns what a node has for allocations. Allocs is 0 for no limit.
func Capacity(n *api.Node) Load {
	has, keeps := n.NodeResources, n.ReservedResources
	return Load{
		has.Cpu.CpuShares - int64(keeps.Cpu.CpuShares), has.Memory.MemoryMB - int64(keeps.Memory.MemoryMB),
		has.Disk.DiskMB - int64(keeps.Disk.DiskMB), int64(n.NodeMaxAllocs),
	}
}

// Plus returns the sum.
func (l Load) Plus(m Load) Load {
	return Load{l.CPU + m.CPU, l.MemoryMB + m.MemoryMB, l.DiskMB + m.DiskMB, l.Allocs + m.Allocs}
}

// Minus returns the difference.
func (l Load) Minus(m Load) Load { return l.Plus(Load{-m.CPU, -m.MemoryMB, -m.DiskMB, -m.Allocs}) }

// Exceeds names, in Nomad's words, the first resource of which l has more than capacity, or returns "".
func (l Load) Exceeds(capacity Load) string {
	switch {
	case capacity.Allocs > 0 && l.Allocs > capacity.Allocs:
		return "max allocation exceeded"
	case l.CPU > capacity.CPU:
		return "cpu"
	case l.MemoryMB > capacity.MemoryMB:
		return "memory"
	case l.DiskMB > capacity.DiskMB:
		return "disk"
	}
	return ""
}

// A Port is a port on one of a node's addresses.
type Port struct {
	IP     string
	Number int
}

// A Usage is what a node's active allocations hold. The zero Usage is an idle node's.
type Usage struct {
	NodeID string
	Load   Load
	Ports  []Port `cbor:",omitempty"`
}

var usages = store.NewTable("node-usage", func(u *Usage) string { return u.NodeID })

// Room is the topic of every change that may let something be placed which could not be.
const Room = "room"

// UsageOf returns a node's usage.
func UsageOf(s *store.Snapshot, nodeID string) Usage {
	if u := usages.Get(s, nodeID); u != nil {
		return *u
	}
	return Usage{NodeID: nodeID}
}

// With returns u with a added.
func (u Usage) With(a *Alloc) Usage {
	u.Load, u.Ports = u.Load.Plus(a.Load), slices.Clip(u.Ports)
	for _, port := range a.Ports {
		u.Ports = append(u.Ports, Port{port.HostIP, port.Value})
	}
	return u
}

// Without returns u with a taken away.
func (u Usage) Without(a *Alloc) Usage {
	u.Load = u.Load.Minus(a.Load)
	for _, port := range a.Ports {
		if i := slices.Index(u.Ports, Port{port.HostIP, port.Value}); i >= 0 {
			u.Ports = slices.Concat(u.Ports[:i], u.Ports[i+1:])
		}
	}
	return u
}

func account(tx *store.Tx, a *Alloc, active bool) {
	u := UsageOf(tx.Snapshot, a.NodeID)
	if active {
		usages.Put(tx, new(u.With(a)))
		return
	}
	tx.Touch(Room)
	if u = u.Without(a); u.Load.Allocs > 0 {
		usages.Put(tx, &u)
	} else {
		usages.Delete(tx, a.NodeID)
	}
}

// Totals are a node's true load, whichever of its allocations the reader may see.
type Totals struct{ Allocated, Capacity Load }

// TotalsPath is the route of a node's Totals.
func TotalsPath(nodeID string) string { return "/v1/muster/node/" + nodeID + "/totals" }

func totalsOf(s *store.Snapshot, n *node.Node) Totals {
	return Totals{UsageOf(s, n.ID).Load, Capacity(&n.Node)}
}
