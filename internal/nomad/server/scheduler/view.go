package scheduler

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/settings"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// A host is a node, with its usage as the plans so far would leave it.
type host struct {
	*state.Node
	capacity nodeapi.Load
	usage    state.Usage
}

// A clusterView is all that the plans of one round are made from.
type clusterView struct {
	state    *store.Snapshot
	settings *api.SchedulerConfiguration
	now      time.Time
	source   *rand.ChaCha8
	random   *rand.Rand

	nodes    []*state.Node    // those that take new allocations
	hosts    map[string]*host // those that have been looked at
	released map[string]bool  // allocations that the plans so far stop
}

func schedulableNodes(s *store.Snapshot) []*state.Node {
	return slices.DeleteFunc(slices.Collect(state.Nodes.Scan(s, "")), func(n *state.Node) bool { return !n.Schedulable() })
}

func newClusterView(s *store.Snapshot, open []*state.Node, now time.Time, seed [32]byte) *clusterView {
	source := rand.NewChaCha8(seed)
	return &clusterView{
		state: s, settings: settings.Get(s), now: now, source: source, random: rand.New(source),
		nodes: open, hosts: map[string]*host{}, released: map[string]bool{},
	}
}

// host returns the node with that ID, or nil. An active allocation's is always there.
func (f *clusterView) host(id string) *host {
	if h := f.hosts[id]; h != nil {
		return h
	}
	if n := state.Nodes.Get(f.state, id); n != nil {
		return f.hostOf(n)
	}
	return nil
}

func (f *clusterView) hostOf(n *state.Node) *host {
	h := f.hosts[n.ID]
	if h == nil {
		h = &host{n, nodeapi.Capacity(&n.Node), state.UsageOf(f.state, n.ID)}
		f.hosts[n.ID] = h
	}
	return h
}

func (f *clusterView) newID() string { return uuid.Must(uuid.NewRandomFromReader(f.source)).String() }

// release gives an allocation's room back, and reports whether it held any.
func (f *clusterView) release(a *state.Alloc) bool {
	if !a.Active() || f.released[a.ID] {
		return false
	}
	h := f.host(a.NodeID)
	h.usage, f.released[a.ID] = h.usage.Without(a), true
	return true
}

// occupy takes room for a new allocation, or for one that release was wrong about.
func (f *clusterView) occupy(a *state.Alloc) {
	h := f.host(a.NodeID)
	h.usage = h.usage.With(a)
	delete(f.released, a.ID)
}
