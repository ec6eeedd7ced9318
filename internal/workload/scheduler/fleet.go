package scheduler

import (
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
	"muster/internal/workload/alloc"
	"muster/internal/workload/node"
	"muster/internal/workload/settings"
)

// A host is a node, with its usage as the plans so far would leave it.
type host struct {
	*node.Node
	capacity alloc.Load
	usage    alloc.Usage
}

// A fleet is all that the plans of one round are made from.
type fleet struct {
	state    *store.Snapshot
	settings *api.SchedulerConfiguration
	now      time.Time
	source   *rand.ChaCha8
	random   *rand.Rand

	open     []*host // those that take new allocations
	hosts    map[string]*host
	released map[string]bool // allocations that the plans so far stop
}

func newFleet(s *store.Snapshot, now time.Time, seed [32]byte) *fleet {
	f := &fleet{state: s, settings: settings.Get(s), now: now, source: rand.NewChaCha8(seed), released: map[string]bool{}}
	f.random, f.hosts = rand.New(f.source), make(map[string]*host, node.Table.Len(s))
	for n := range node.Table.Scan(s, "") {
		h := &host{n, alloc.Capacity(&n.Node), alloc.UsageOf(s, n.ID)}
		if f.hosts[n.ID] = h; n.Open() {
			f.open = append(f.open, h)
		}
	}
	return f
}

func (f *fleet) newID() string { return uuid.Must(uuid.NewRandomFromReader(f.source)).String() }

// release gives an allocation's room back, and reports whether it held any.
func (f *fleet) release(a *alloc.Alloc) bool {
	if !a.Active() || f.released[a.ID] {
		return false
	}
	h := f.hosts[a.NodeID]
	h.usage, f.released[a.ID] = h.usage.Without(a), true
	return true
}

// occupy takes room for a new allocation, or for one that release was wrong about.
func (f *fleet) occupy(a *alloc.Alloc) {
	h := f.hosts[a.NodeID]
	h.usage = h.usage.With(a)
	delete(f.released, a.ID)
}
