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
	token  acl.Secret // guarded by Copies.mu, like used
	used   time.Time

	fetched chan struct{} // closed after the first attempt, which leaves a policy or an err
	err     error
	policy  atomic.Pointer[policy]
}

// NewPolicyCache returns an empty cache.
func NewPolicyCache(servers *link.Link) *PolicyCache {
	c := &PolicyCache{link: servers}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.byTarget, _ = simplelru.NewLRU(maxCachedPolicies, func(_ string, r *cachedPolicy) {
		r.cancel()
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
	r, err := c.use(target, token)
	if err != nil {
		return nil, err
	}
	select {
	case <-r.fetched:
		return r.policy.Load(), r.err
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
	r, ok := c.byTarget.Get(target)
	if !ok {
		ctx, cancel := context.WithCancel(c.ctx)
		r = &cachedPolicy{cancel: cancel, fetched: make(chan struct{})}
		c.byTarget.Add(target, r)
		c.group.Go(func() { c.follow(ctx, target, r) })
	}
	r.token = token
	r.used = time.Now()
	return r, nil
}

func (c *PolicyCache) forget(target string, r *cachedPolicy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held, _ := c.byTarget.Peek(target); held == r {
		c.byTarget.Remove(target)
	}
}

// follow keeps r current until it is evicted, nobody asks about target any more, or the servers refuse the query.
func (c *PolicyCache) follow(ctx context.Context, target string, r *cachedPolicy) {
	defer c.forget(target, r)
	fetch := func(ctx context.Context, after uint64) (uint64, error) { return c.fetch(ctx, target, r, after) }

	index, err := fetch(ctx, 0)
	r.err = err
	if err != nil {
		c.forget(target, r) // first, so that a caller who gets the error can try again at once
		close(r.fetched)
		return
	}
	close(r.fetched)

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

// fetch waits for a policy with an index above after, stores it in r and returns its index.
func (c *PolicyCache) fetch(ctx context.Context, target string, r *cachedPolicy, after uint64) (uint64, error) {
	c.mu.Lock()
	token := r.token
	idle := time.Since(r.used)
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
	last := r.policy.Load()
	if last != nil {
		fresh.keepLostRules(last)
	}
	r.policy.Store(fresh)
	if last != nil && !reflect.DeepEqual(last, fresh) {
		c.changed.Fire()
	}
	return wire.Consul.IndexOf(header), nil
}
