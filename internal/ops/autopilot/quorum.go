// Package autopilot decides which servers are in Raft. It forms the first cluster,
// keeps the peers in step with gossip on the leader's own authority, runs
// autopilot, and serves the operator's routes for all of these.
//
// Gossip only suggests a change. It lags and keeps stale entries, so before a
// server is added or removed, those concerned are asked directly.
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

// Config is what a Keeper works with.
type Config struct {
	Server     *cluster.Server // nil on a client agent, whose Keeper only has Routes
	Pool       *cluster.Pool
	Link       *link.Link
	Datacenter string
	Expect     int             // bootstrap_expect
	Autopilot  InitialSettings // for a cluster that has none stored
	Logger     hclog.Logger
}

// A Keeper looks after one server's part in Raft's membership.
type Keeper struct {
	Config
	roster   roster
	founding atomic.Bool
	pilot    atomic.Pointer[pilot] // nil unless leading

	changing sync.Mutex         // held from the checks for a change of peers to its end
	removed  map[string]removal // by node ID; guarded by changing
}

// New returns a Keeper, and lets its server find peers through gossip.
func New(config Config) *Keeper {
	k := &Keeper{Config: config, roster: roster{pool: config.Pool, datacenter: config.Datacenter}, removed: map[string]removal{}}
	if k.Server != nil {
		k.Server.SetAddressLookup(k.locate)
	}
	return k
}

// LeaderTasks returns the leader's part.
func (k *Keeper) LeaderTasks() []cluster.LeaderTask {
	return []cluster.LeaderTask{
		{Name: "reconcile Raft peers", Run: k.keepPeers},
		{Name: "autopilot", Prepare: k.seedSettings, Run: k.fly},
	}
}

// retryEvery paces what waits for other servers.
const retryEvery = 250 * time.Millisecond

// repeat calls step at each change of membership and each interval, until it returns true or ctx ends.
func (k *Keeper) repeat(ctx context.Context, interval time.Duration, step func() (done bool)) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for changed := k.Pool.Changed(); ctx.Err() == nil && !step(); {
		select {
		case <-changed:
			changed = k.Pool.Changed()
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// A reminder keeps a lasting condition in the log without flooding it.
type reminder map[string]time.Time

const remindEvery = 30 * time.Second

func (r reminder) due(message string) bool {
	for old, at := range r {
		if time.Since(at) > remindEvery {
			delete(r, old)
		}
	}
	_, recent := r[message]
	if !recent {
		r[message] = time.Now()
	}
	return !recent
}
