// Package federation knows the other datacenters' servers from WAN gossip, and keeps a link to each datacenter.
package federation

import (
	"cmp"
	"context"
	"crypto/subtle"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/ops/member"
	"muster/internal/ops/replica"
)

// Config is what a WAN works with.
type Config struct {
	Server              *cluster.Server
	Pool                *cluster.Pool // nil with ports.serf_wan = -1
	Datacenter, Primary string
	NodeSecret          acl.Secret
	Dialer              cluster.Dialer
	HoldTimeout         time.Duration
}

// A WAN is one server's view of the other datacenters. It implements route.Federation.
type WAN struct {
	Config

	mu       sync.Mutex
	outdated <-chan struct{}
	digests  map[string]string    // by name in the pool
	remotes  map[string]*remoteDC // by datacenter, except this one
	links    map[string]*link.Link
}

// A remoteDC holds the servers of another datacenter that have not left.
type remoteDC struct {
	addresses []string // of their cluster ports
	alive     []string // names
}

// New returns a WAN, which must be closed.
func New(config Config) *WAN {
	w := &WAN{Config: config, links: map[string]*link.Link{}}
	if w.Pool != nil {
		w.read()
	}
	return w
}

func (w *WAN) read() {
	w.outdated = w.Pool.Changed()
	w.digests = map[string]string{}
	w.remotes = map[string]*remoteDC{}
	for _, m := range w.Pool.Members() {
		profile := member.ProfileOf(m)
		w.digests[m.Name] = profile.SecretDigest
		if profile.Datacenter == w.Datacenter || m.Status == serf.StatusLeft {
			continue
		}
		p := cmp.Or(w.remotes[profile.Datacenter], new(remoteDC))
		p.addresses = append(p.addresses, member.ClusterAddress(m))
		if m.Status != serf.StatusFailed {
			p.alive = append(p.alive, m.Name)
		}
		w.remotes[profile.Datacenter] = p
	}
	for name, servers := range w.links {
		if w.remotes[name] == nil {
			go servers.Upstream.Close() // Close waits for any dial that is under way
			delete(w.links, name)
		}
	}
}

// lock takes w.mu, and reads the pool again if its membership has changed.
func (w *WAN) lock() {
	w.mu.Lock()
	select {
	case <-w.outdated:
		w.read()
	default:
	}
}

// Link implements route.Federation.
func (w *WAN) Link(datacenter string) (*link.Link, error) {
	w.lock()
	defer w.mu.Unlock()
	switch p := w.remotes[datacenter]; {
	case p == nil && datacenter == w.Primary:
		return nil, wire.Errorf(http.StatusInternalServerError, "No path to datacenter %q, the primary: WAN gossip knows none of its servers; see retry_join_wan", datacenter)
	case p == nil:
		return nil, wire.NoPath(datacenter)
	case p.alive == nil:
		return nil, wire.Errorf(http.StatusInternalServerError, "Remote DC has no server currently reachable: WAN gossip has lost all of %q", datacenter)
	case w.links[datacenter] == nil:
		dialer := w.Dialer
		dialer.Datacenter = datacenter
		w.links[datacenter] = &link.Link{
			OverWAN: true, NodeName: w.Pool.LocalMember().Name, NodeSecret: w.NodeSecret, DefaultToken: func() acl.Secret { return "" },
			Upstream: cluster.NewUpstream(cluster.UpstreamConfig{Dialer: dialer, HoldTimeout: w.HoldTimeout, Servers: func() []string {
				w.lock()
				defer w.mu.Unlock()
				return cmp.Or(w.remotes[datacenter], new(remoteDC)).addresses
			}}),
		}
	}
	return w.links[datacenter], nil
}

// ToPrimary returns the link to the primary datacenter.
func (w *WAN) ToPrimary() (*link.Link, error) { return w.Link(w.Primary) }

// Datacenters implements route.Federation. It sorts the others by the median round-trip time to their live servers.
func (w *WAN) Datacenters() []string {
	w.lock()
	remotes := w.remotes
	w.mu.Unlock()
	distances := map[string]time.Duration{}
	for name, p := range remotes {
		distances[name] = w.distance(p)
	}
	others := slices.SortedFunc(maps.Keys(remotes), func(a, b string) int { return cmp.Or(cmp.Compare(distances[a], distances[b]), cmp.Compare(a, b)) })
	return append([]string{w.Datacenter}, others...)
}

func (w *WAN) distance(p *remoteDC) time.Duration {
	var all []time.Duration
	own, err := w.Pool.GetCoordinate()
	for _, name := range p.alive {
		if theirs, known := w.Pool.GetCachedCoordinate(name); err == nil && known && own.IsCompatibleWith(theirs) {
			all = append(all, own.DistanceTo(theirs))
		}
	}
	slices.Sort(all)
	if all != nil {
		return all[len(all)/2]
	} else if p.alive != nil {
		return math.MaxInt64 - 1
	}
	return math.MaxInt64
}

// Verify implements route.Federation.
func (w *WAN) Verify(name string, secret acl.Secret) bool {
	w.lock()
	defer w.mu.Unlock()
	return secret != "" && subtle.ConstantTimeCompare([]byte(member.Digest(secret)), []byte(w.digests[name])) == 1
}

// ReplicatedIndex implements route.Federation.
func (w *WAN) ReplicatedIndex() uint64 { return replica.LastChange(w.Server.Store().Snapshot()) }

// AwaitReplication implements route.Federation.
func (w *WAN) AwaitReplication(ctx context.Context, index uint64) {
	replica.Await(ctx, w.Server.Store(), index)
}

// Close drops the links' connections.
func (w *WAN) Close() error {
	w.mu.Lock()
	links := slices.Collect(maps.Values(w.links))
	w.mu.Unlock()
	for _, servers := range links {
		servers.Upstream.Close()
	}
	return nil
}
