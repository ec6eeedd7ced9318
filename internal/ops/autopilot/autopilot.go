// Package autopilot decides which servers are in Raft. It forms the first cluster,
// keeps the peers in step with gossip on the leader's own authority, runs
// autopilot, and serves the operator's routes for all of these.
//
// Gossip only suggests a change. It lags and keeps stale entries, so before a
// server is added or removed, the servers concerned are asked directly.
package autopilot

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/api/link"
	"muster/internal/cluster"
)

// Config is what a Manager works with.
type Config struct {
	// MayBePeer, if set, must accept a server's node ID before it is added to Raft.
	MayBePeer func(nodeID string) bool

	Server     *cluster.Server // nil on a client agent, whose Manager only has Routes
	Pool       *cluster.Pool
	Link       *link.Link
	Datacenter string
	Expect     int             // bootstrap_expect
	Autopilot  InitialSettings // for a cluster that has none stored
	Logger     hclog.Logger
}

// A Manager manages Raft's membership on one server.
type Manager struct {
	Config
	servers       serverList
	bootstrapping atomic.Bool
	delegate      atomic.Pointer[delegate] // nil unless leading

	changing sync.Mutex         // held during a change of peers, including the checks before it
	removed  map[string]removal // by node ID; guarded by changing
}

// New returns a Manager, and lets its server find peers through gossip.
func New(config Config) *Manager {
	m := &Manager{Config: config, servers: serverList{pool: config.Pool, datacenter: config.Datacenter}, removed: map[string]removal{}}
	if m.Server != nil {
		m.Server.SetAddressLookup(m.locate)
	}
	return m
}

// LeaderTasks returns the tasks that keep Raft's peers in step with gossip and run autopilot.
func (m *Manager) LeaderTasks() []cluster.LeaderTask {
	return []cluster.LeaderTask{
		{Name: "reconcile Raft peers", Run: m.reconcilePeers},
		{Name: "autopilot", Prepare: m.storeInitialSettings, Run: m.runAutopilot},
	}
}

// retryEvery is the pause between attempts that depend on other servers.
const retryEvery = 250 * time.Millisecond

// repeat calls step at each change of membership and each interval, until it returns true or ctx ends.
func (m *Manager) repeat(ctx context.Context, interval time.Duration, step func() (done bool)) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	changed := m.Pool.Changed()
	for ctx.Err() == nil {
		done := step()
		if done {
			return
		}
		select {
		case <-changed:
			changed = m.Pool.Changed()
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}
