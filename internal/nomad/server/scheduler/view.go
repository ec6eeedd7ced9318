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
	changes  int // to usage

	volumeUsers []state.HostVolumeUser // nil until hostVolumeUsers is first called
}

// A clusterView is all that the plans of one round are made from.
type clusterView struct {
	state    *store.Snapshot
	settings *api.SchedulerConfiguration
	now      time.Time
	source   *rand.ChaCha8
	random   *rand.Rand

	nodes    []*state.Node    // the schedulable nodes
	hosts    map[string]*host // the nodes that have been looked at, by ID
	released map[string]bool  // allocations that the plans so far stop
	csi      plannedCSI
	latest   *placer // the last that was made; see firstNode
	carried  int     // where the round before stopped, if it was full; otherwise 0

	explainer *explainer // is told of each group that finds no node; nil in the leader's loop
}

func schedulableNodes(s *store.Snapshot) []*state.Node {
	return slices.DeleteFunc(slices.Collect(state.Nodes.Scan(s, "")), func(n *state.Node) bool { return !n.Schedulable() })
}

func newClusterView(s *store.Snapshot, nodes []*state.Node, now time.Time, seed [32]byte) *clusterView {
	source := rand.NewChaCha8(seed)
	return &clusterView{
		state: s, settings: settings.Get(s), now: now, source: source, random: rand.New(source),
		nodes: nodes, hosts: map[string]*host{}, released: map[string]bool{}, csi: plannedCSI{},
	}
}

// host returns the node with that ID, or nil. The node of an active allocation always exists.
func (view *clusterView) host(id string) *host {
	if h := view.hosts[id]; h != nil {
		return h
	}
	if n := state.Nodes.Get(view.state, id); n != nil {
		return view.hostOf(n)
	}
	return nil
}

func (view *clusterView) hostOf(n *state.Node) *host {
	h := view.hosts[n.ID]
	if h == nil {
		h = &host{Node: n, capacity: nodeapi.Capacity(&n.Node), usage: state.UsageOf(view.state, n.ID)}
		view.hosts[n.ID] = h
	}
	return h
}

func (view *clusterView) newID() string {
	return uuid.Must(uuid.NewRandomFromReader(view.source)).String()
}

// release frees an allocation's resources and claims, and reports whether it held any.
func (view *clusterView) release(a *state.Alloc) bool {
	if !a.Active() || view.released[a.ID] {
		return false
	}
	h := view.host(a.NodeID)
	h.usage = h.usage.Without(a)
	h.changes++
	view.released[a.ID] = true
	return true
}

// occupy takes the resources and claims of a new allocation, or undoes a release.
func (view *clusterView) occupy(a *state.Alloc) {
	h := view.host(a.NodeID)
	h.usage.Add(a)
	h.changes++
	delete(view.released, a.ID)
}
