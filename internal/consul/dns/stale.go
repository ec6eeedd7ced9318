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

// A query that has an earlier answer waits this long for the servers: while the leader answers, and once it is lost.
const (
	serverPatience = 500 * time.Millisecond
	lostPatience   = 100 * time.Millisecond
	// unknownPatience is for a name with no earlier answer, once the leader has been lost for maxWait.
	unknownPatience = 500 * time.Millisecond
)

// Stale is the Source of a client agent. It asks the servers for each query, and while
// they do not answer it gives their last answer to the same token, within max_stale.
type Stale struct {
	Remote
	last *lru.Cache[staleKey, *lastAnswer]
}

type staleKey struct {
	kind, name string
	ask        Ask // without Name and Freshness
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
func NewStale(remote Remote) Stale { return Stale{remote, lru.New[staleKey, *lastAnswer](maxHeld)} }

// Service implements Source.
func (s Stale) Service(ctx context.Context, ask Ask, name string) (*Pool, error) {
	return recall(ctx, s, ask, "service", name, s.Remote.Service, func(p *Pool) int { return max(len(p.instances), len(p.working.all)) })
}

// Node implements Source.
func (s Stale) Node(ctx context.Context, ask Ask, name string) (*catalog.Node, error) {
	return recall(ctx, s, ask, "node", name, s.Remote.Node, present)
}

// Reverse implements Source.
func (s Stale) Reverse(ctx context.Context, ask Ask, address netip.Addr) (Owner, error) {
	fetch := func(ctx context.Context, ask Ask, _ string) (Owner, error) {
		return s.Remote.Reverse(ctx, ask, address)
	}
	return recall(ctx, s, ask, "address", address.String(), fetch, present)
}

// Query implements Source.
func (s Stale) Query(ctx context.Context, ask Ask, name string) (*Result, error) {
	return recall(ctx, s, ask, "query", name, s.Remote.Query, func(r *Result) int {
		if r == nil {
			return 0
		}
		return len(r.Instances)
	})
}

// Knows implements Source.
func (s Stale) Knows(ctx context.Context, datacenter string) bool {
	return s.Link.LeaderlessFor() > 0 || s.Remote.Knows(ctx, datacenter)
}

func present[T comparable](value T) int {
	var zero T
	if value == zero {
		return 0
	}
	return 1
}

// recall returns what fetch does or, if that fails or is slow, what it last returned.
// rows counts what a value holds. An empty one is not kept, so that no name is denied on old evidence.
func recall[T any](ctx context.Context, s Stale, ask Ask, kind, name string, fetch func(context.Context, Ask, string) (T, error), rows func(T) int) (T, error) {
	if !ask.AllowStale {
		return fetch(ctx, ask, name)
	}
	token, _ := s.Token()
	key := staleKey{kind, strings.ToLower(name), ask, sha256.Sum256([]byte(token))}
	key.ask.Name, key.ask.Freshness = "", Freshness{}
	renew := func(ctx context.Context) (T, error) {
		value, err := fetch(ctx, ask, name)
		if isRefusal(err) || err == nil && rows(value) == 0 {
			s.last.Remove(key)
		} else if err == nil {
			s.last.Put(key, &lastAnswer{value: value, at: time.Now()}, rows(value)+poolOverhead)
		}
		return value, err
	}
	last, known := s.last.Get(key)
	// While this datacenter's servers answer, it is for them to say that another is out of reach.
	relayed := ask.Datacenter != "" && s.Link.LeaderlessFor() == 0
	if !known || relayed || ask.MaxStale > 0 && time.Since(last.at) > ask.MaxStale {
		if s.Link.LeaderlessFor() > maxWait {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, unknownPatience)
			defer cancel()
		}
		return renew(ctx)
	}
	patience := serverPatience
	if s.Link.LeaderlessFor() > 0 {
		patience = lostPatience
	}
	a := last.attempt(patience, func() (any, error) { return renew(ctx) })
	select {
	case <-a.done:
		if a.err == nil || isRefusal(a.err) {
			return a.value.(T), a.err
		}
	case <-time.After(time.Until(a.began.Add(patience))):
	}
	return last.value.(T), nil
}

func isRefusal(err error) bool {
	answer, answered := errors.AsType[*wire.Error](err)
	return answered && answer.Status == http.StatusForbidden
}

// attempt starts renew, unless an earlier attempt is overdue: another would only wait as well.
func (l *lastAnswer) attempt(patience time.Duration, renew func() (any, error)) *attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending != nil && time.Since(l.pending.began) > patience {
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
