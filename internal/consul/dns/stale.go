package dns

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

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
	kind, name string
	req        Request // without Name and Freshness
	token      [sha256.Size]byte
}

type lastAnswer struct {
	value any
	at    time.Time

	mu      sync.Mutex
	pending *attempt // the oldest attempt to renew it that has not ended
}

// An attempt is one question to the servers, which may outlive the query that began it.
type attempt struct {
	began time.Time
	done  chan struct{} // closed when the rest is set
	value any
	err   error
}

// NewStale returns a Stale that remembers nothing yet.
func NewStale(remote Remote) Stale {
	return Stale{remote, lru.New[staleKey, *lastAnswer](maxRemotePooled)}
}

// Service implements Source.
func (s Stale) Service(ctx context.Context, req Request, name string) (*Pool, error) {
	return fetchOrLast(ctx, s, req, "service", name, s.Remote.Service, func(p *Pool) int { return max(len(p.instances), len(p.working.all)) })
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
func fetchOrLast[T any](ctx context.Context, s Stale, req Request, kind, name string, fetch func(context.Context, Request, string) (T, error), rows func(T) int) (T, error) {
	if !req.AllowStale {
		return fetch(ctx, req, name)
	}
	token, _ := s.Token()
	key := staleKey{kind, strings.ToLower(name), req, sha256.Sum256([]byte(token))}
	key.req.Name = ""
	key.req.Freshness = Freshness{}
	renew := func(ctx context.Context) (T, error) {
		value, err := fetch(ctx, req, name)
		if isRefusal(err) || err == nil && rows(value) == 0 {
			s.last.Remove(key)
		} else if err == nil {
			s.last.Put(key, &lastAnswer{value: value, at: time.Now()}, rows(value)+poolOverhead)
		}
		return value, err
	}
	last, known := s.last.Get(key)
	// While this datacenter's servers answer, it is for them to say that another is out of reach.
	relayed := req.Datacenter != "" && s.Link.LeaderlessFor() == 0
	if !known || relayed || req.MaxStale > 0 && time.Since(last.at) > req.MaxStale {
		if s.Link.LeaderlessFor() > maxWait {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, uncachedTimeout)
			defer cancel()
		}
		return renew(ctx)
	}
	timeout := serverTimeout
	if s.Link.LeaderlessFor() > 0 {
		timeout = leaderlessTimeout
	}
	a := last.attempt(timeout, func() (any, error) { return renew(ctx) })
	select {
	case <-a.done:
		if a.err == nil || isRefusal(a.err) {
			return a.value.(T), a.err
		}
	case <-time.After(time.Until(a.began.Add(timeout))):
	}
	return last.value.(T), nil
}

func isRefusal(err error) bool {
	answer, answered := errors.AsType[*wire.Error](err)
	return answered && answer.Status == http.StatusForbidden
}

// attempt starts renew. If an earlier attempt is overdue it returns that one instead, since a new one would only wait as well.
func (l *lastAnswer) attempt(timeout time.Duration, renew func() (any, error)) *attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending != nil && time.Since(l.pending.began) > timeout {
		return l.pending
	}
	a := &attempt{began: time.Now(), done: make(chan struct{})}
	if l.pending == nil {
		l.pending = a
	}
	go func() { // renew ends within maxWait, and when the Server is closed
		a.value, a.err = renew()
		close(a.done)
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.pending == a {
			l.pending = nil
		}
	}()
	return a
}
