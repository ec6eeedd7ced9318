package dns

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/lib/lru"
)

// How long a query waits for the servers.
const (
	// serverTimeout is for a name with an earlier answer, while the leader answers.
	serverTimeout = 500 * time.Millisecond
	// leaderlessTimeout is for a name with an earlier answer, once the leader is lost.
	leaderlessTimeout = 100 * time.Millisecond
	// uncachedTimeout is for a name with no earlier answer, once the leader has been lost for maxWait.
	uncachedTimeout = 500 * time.Millisecond
)

// Stale is the Source of a client agent. It asks the servers for each query, and while
// they do not answer it gives their last answer to the same token, within max_stale.
type Stale struct {
	Remote
	last *lru.Cache[staleKey, *lastAnswer]
}

type staleKey struct {
	kind, name, datacenter string
	token                  acl.Secret
}

type lastAnswer struct {
	value     any
	confirmed atomic.Pointer[time.Time] // when the servers last gave it
	renewing  atomic.Bool               // the servers were slow, and are being asked in the background
}

// NewStale returns a Stale that remembers nothing yet.
func NewStale(remote Remote) Stale {
	return Stale{remote, lru.New[staleKey, *lastAnswer](maxRemotePooled)}
}

// Service implements Source.
func (s Stale) Service(ctx context.Context, req Request, name string) (*Pool, error) {
	return fetchOrLast(ctx, s, req, string(req.Lookup), name, s.Remote.Service, func(p *Pool) int { return max(len(p.instances), len(p.working.all)) })
}

// Node implements Source.
func (s Stale) Node(ctx context.Context, req Request, name string) (*catalog.Node, error) {
	return fetchOrLast(ctx, s, req, "node", name, s.Remote.Node, countNonZero)
}

// Virtual implements Source.
func (s Stale) Virtual(ctx context.Context, req Request, name string) (netip.Addr, error) {
	return fetchOrLast(ctx, s, req, "virtual", name, s.Remote.Virtual, countNonZero)
}

// Reverse implements Source.
func (s Stale) Reverse(ctx context.Context, req Request, address netip.Addr) (Owner, error) {
	fetch := func(ctx context.Context, req Request, _ string) (Owner, error) {
		return s.Remote.Reverse(ctx, req, address)
	}
	return fetchOrLast(ctx, s, req, "address", address.String(), fetch, countNonZero)
}

// Query implements Source.
func (s Stale) Query(ctx context.Context, req Request, name string) (*Result, error) {
	return fetchOrLast(ctx, s, req, "query", name, s.Remote.Query, func(r *Result) int {
		if r == nil {
			return 0
		}
		return len(r.Instances)
	})
}

// HasDatacenter implements Source.
func (s Stale) HasDatacenter(ctx context.Context, datacenter string) bool {
	return s.Link.LeaderlessFor() > 0 || s.Remote.HasDatacenter(ctx, datacenter)
}

func countNonZero[T comparable](value T) int {
	var zero T
	if value == zero {
		return 0
	}
	return 1
}

// fetchOrLast returns fetch's answer or, if fetch fails or is slow, the last answer that it gave.
// rows counts the rows in an answer. An empty answer is not kept, so that NXDOMAIN never rests on old data.
func fetchOrLast[T comparable](ctx context.Context, s Stale, req Request, kind, name string, fetch func(context.Context, Request, string) (T, error), rows func(T) int) (T, error) {
	if !req.AllowStale {
		return fetch(ctx, req, name)
	}
	token, _ := s.Token()
	key := staleKey{kind, strings.ToLower(name), req.Datacenter, token}
	last, known := s.last.Get(key)
	renew := func(timeout time.Duration) (T, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		value, err := fetch(ctx, req, name)
		switch {
		case isRefusal(err), err == nil && rows(value) == 0:
			s.last.Remove(key)
		case err == nil && known && last.value == any(value):
			last.confirmed.Store(new(time.Now()))
		case err == nil:
			latest := &lastAnswer{value: value}
			latest.confirmed.Store(new(time.Now()))
			s.last.Put(key, latest, rows(value)+poolOverhead)
		}
		return value, err
	}
	leaderless := s.Link.LeaderlessFor()
	// While this datacenter's servers answer, it is for them to say that another is out of reach.
	relayed := req.Datacenter != "" && leaderless == 0
	if !known || relayed || req.MaxStale > 0 && time.Since(*last.confirmed.Load()) > req.MaxStale {
		if leaderless > maxWait {
			return renew(uncachedTimeout)
		}
		return renew(maxWait)
	}
	if last.renewing.Load() { // another question would only wait as well
		return last.value.(T), nil
	}
	timeout := serverTimeout
	if leaderless > 0 {
		timeout = leaderlessTimeout
	}
	value, err := renew(timeout)
	if err == nil || isRefusal(err) {
		return value, err
	}
	if errors.Is(err, context.DeadlineExceeded) && last.renewing.CompareAndSwap(false, true) {
		go func() { // it ends within maxWait, and when the Server is closed
			defer last.renewing.Store(false)
			_, _ = renew(maxWait)
		}()
	}
	return last.value.(T), nil
}

func isRefusal(err error) bool {
	answer, answered := errors.AsType[*wire.Error](err)
	return answered && answer.Status == http.StatusForbidden
}
