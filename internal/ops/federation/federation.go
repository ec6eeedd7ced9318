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
	digests  map[string]string // by name in the pool
	places   map[string]*place // by datacenter, this one left out
	links    map[string]*link.Link
}

// A place is the servers of a datacenter that have not left.
type place struct {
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
	w.outdated, w.digests, w.places = w.Pool.Changed(), map[string]string{}, map[string]*place{}
	for _, m := range w.Pool.Members() {
		profile := member.ProfileOf(m)
		if w.digests[m.Name] = profile.SecretDigest; profile.Datacenter == w.Datacenter || m.Status == serf.StatusLeft {
			continue
		}
		p := cmp.Or(w.places[profile.Datacenter], new(place))
		if p.addresses = append(p.addresses, member.ClusterAddress(m)); m.Status != serf.StatusFailed {
			p.alive = append(p.alive, m.Name)
		}
		w.places[profile.Datacenter] = p
	}
	for name, servers := range w.links {
		if w.places[name] == nil {
			go servers.Upstream.Close() // it waits for a dial
			delete(w.links, name)
		}
	}
}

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
	switch p := w.places[datacenter]; {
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
				return cmp.Or(w.places[datacenter], new(place)).addresses
			}}),
		}
	}
	return w.links[datacenter], nil
}

// ToPrimary returns the link to the primary datacenter.
func (w *WAN) ToPrimary() (*link.Link, error) { return w.Link(w.Primary) }

// Datacenters implements route.Federation. A datacenter is as far as the median of its live servers.
func (w *WAN) Datacenters() []string {
	w.lock()
	places := w.places
	w.mu.Unlock()
	distances := map[string]time.Duration{}
	for name, p := range places {
		distances[name] = w.distance(p)
	}
	others := slices.SortedFunc(maps.Keys(places), func(a, b string) int { return cmp.Or(cmp.Compare(distances[a], distances[b]), cmp.Compare(a, b)) })
	return append([]string{w.Datacenter}, others...)
}

func (w *WAN) distance(p *place) time.Duration {
	var all []time.Duration
	own, err := w.Pool.GetCoordinate()
	for _, name := range p.alive {
		if theirs, known := w.Pool.GetCachedCoordinate(name); err == nil && known && own.IsCompatibleWith(theirs) {
			all = append(all, own.DistanceTo(theirs))
		}
	}
	if slices.Sort(all); all != nil {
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
func (w *WAN) ReplicatedIndex() uint64 { return replica.Mark(w.Server.Store().Snapshot()) }

// AwaitReplication implements route.Federation.
func (w *WAN) AwaitReplication(ctx context.Context, mark uint64) {
	replica.Await(ctx, w.Server.Store(), mark)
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
