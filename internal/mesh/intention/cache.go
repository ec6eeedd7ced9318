package intention

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
)

const (
	maxCachedPolicies = 4096           // services whose policies a client agent follows
	maxIdle           = 72 * time.Hour // how long a service's policy is followed after its last connection
	retryPause        = 500 * time.Millisecond
)

// A PolicyCache keeps a client agent's copy of the policy of each service that it is asked
// about, by a blocking query with the latest caller's token. While the servers are out of
// reach, the last copy stays in use. Once they refuse the query, the copy is dropped.
type PolicyCache struct {
	link  *link.Link
	ctx   context.Context
	stop  context.CancelFunc
	group sync.WaitGroup

	mu       sync.Mutex
	byTarget *simplelru.LRU[string, *cachedPolicy]
	changed  wait.Signal // a copy has been replaced or dropped
}

type cachedPolicy struct {
	cancel context.CancelFunc
	token  acl.Secret // guarded by PolicyCache.mu, like used
	used   time.Time

	fetched chan struct{} // closed after the first attempt, which leaves a policy or an err
	err     error
	policy  atomic.Pointer[policy]
}

// NewPolicyCache returns an empty cache.
func NewPolicyCache(servers *link.Link) *PolicyCache {
	c := &PolicyCache{link: servers}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.byTarget, _ = simplelru.NewLRU(maxCachedPolicies, func(_ string, cached *cachedPolicy) {
		cached.cancel()
		c.changed.Fire()
	})
	return c
}

// Close ends the queries.
func (c *PolicyCache) Close() error {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.group.Wait()
	return nil
}

// get returns target's policy for a caller who may read it.
func (c *PolicyCache) get(ctx context.Context, target string, token acl.Secret) (*policy, error) {
	cached, err := c.use(target, token)
	if err != nil {
		return nil, err
	}
	select {
	case <-cached.fetched:
		return cached.policy.Load(), cached.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *PolicyCache) use(target string, token acl.Secret) (*cachedPolicy, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, cluster.ErrStopped
	}
	cached, ok := c.byTarget.Get(target)
	if !ok {
		ctx, cancel := context.WithCancel(c.ctx)
		cached = &cachedPolicy{cancel: cancel, fetched: make(chan struct{})}
		c.byTarget.Add(target, cached)
		c.group.Go(func() { c.follow(ctx, target, cached) })
	}
	cached.token = token
	cached.used = time.Now()
	return cached, nil
}

func (c *PolicyCache) forget(target string, cached *cachedPolicy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held, _ := c.byTarget.Peek(target); held == cached {
		c.byTarget.Remove(target)
	}
}

// follow keeps cached current until it is evicted, nobody asks about target any more, or the servers refuse the query.
func (c *PolicyCache) follow(ctx context.Context, target string, cached *cachedPolicy) {
	defer c.forget(target, cached)
	fetch := func(ctx context.Context, after uint64) (uint64, error) { return c.fetch(ctx, target, cached, after) }

	index, err := fetch(ctx, 0)
	cached.err = err
	if err != nil {
		c.forget(target, cached) // first, so that a caller who gets the error can try again at once
		close(cached.fetched)
		return
	}
	close(cached.fetched)

	// The next caller starts a new query, and gets any error from that.
	_ = link.Follow(ctx, link.Query[uint64]{Fetch: fetch, From: index, Failed: permanent, Retry: wait.NewBackoff(retryPause, retryPause)})
}

// permanent returns err if asking again would not help, and otherwise nil.
func permanent(err error) error {
	answer, answered := errors.AsType[*wire.Error](err)
	if answered && answer.Status < http.StatusTooManyRequests || errors.Is(err, errIdle) {
		return err
	}
	return nil
}

var errIdle = errors.New("nobody asks about the service any more")

// fetch waits for a policy with an index above after, stores it in cached and returns its index.
func (c *PolicyCache) fetch(ctx context.Context, target string, cached *cachedPolicy, after uint64) (uint64, error) {
	c.mu.Lock()
	token := cached.token
	idle := time.Since(cached.used)
	c.mu.Unlock()
	if idle > maxIdle {
		return 0, errIdle
	}

	fresh := new(policy)
	call := link.Call{Method: http.MethodGet, Path: fmt.Sprintf("%s%s?index=%d", policyPath, target, after), Token: token}
	header, err := c.link.Call(ctx, call, fresh)
	if err != nil {
		return 0, err
	}
	last := cached.policy.Load()
	if last != nil {
		fresh.keepLostRules(last)
	}
	cached.policy.Store(fresh)
	if last != nil && !reflect.DeepEqual(last, fresh) {
		c.changed.Fire()
	}
	return wire.Consul.IndexOf(header), nil
}
