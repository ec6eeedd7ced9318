package intention

import (
	"context"
	"errors"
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
	maxIdle           = 72 * time.Hour // after its last connection, a service's policy is followed no more
	retryPause        = 500 * time.Millisecond
)

// PolicyCache keeps a client agent's copy of the policy of each service that it is asked
// about, by a blocking query with the latest caller's token. While the servers
// are out of reach the last copy stands; once they refuse the query, it goes.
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

// NewPolicyCache returns Copies with none yet.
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
	r.token, r.used = token, time.Now()
	return r, nil
}

func (c *PolicyCache) forget(target string, r *cachedPolicy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held, _ := c.byTarget.Peek(target); held == r {
		c.byTarget.Remove(target)
	}
}

func (c *PolicyCache) follow(ctx context.Context, target string, r *cachedPolicy) {
	defer c.forget(target, r)
	index, err := c.fetch(ctx, target, r, "0")
	if r.err = err; err != nil {
		c.forget(target, r) // first, so that whoever hears of the failure can try afresh
	}
	close(r.fetched)
	for ctx.Err() == nil {
		index, err = c.fetch(ctx, target, r, index)
		if answer, ok := errors.AsType[*wire.Error](err); ok && answer.Status < http.StatusTooManyRequests || errors.Is(err, errIdle) {
			return
		} else if err != nil {
			select {
			case <-time.After(retryPause):
			case <-ctx.Done():
			}
		}
	}
}

var errIdle = errors.New("nobody asks about the service any more")

// fetch waits for a policy newer than index, stores it and returns its index. After an error that is 0.
func (c *PolicyCache) fetch(ctx context.Context, target string, r *cachedPolicy, index string) (string, error) {
	c.mu.Lock()
	token, used := r.token, r.used
	c.mu.Unlock()
	if time.Since(used) > maxIdle {
		return "0", errIdle
	}
	fresh := new(policy)
	header, err := c.link.Call(ctx, link.Call{Method: http.MethodGet, Path: policyPath + target + "?index=" + index, Token: token}, fresh)
	if err != nil {
		return "0", err
	}
	if last := r.policy.Load(); last != nil {
		fresh.keepLostRules(last)
	}
	if last := r.policy.Swap(fresh); last != nil && !reflect.DeepEqual(last, fresh) {
		c.changed.Fire()
	}
	return header.Get(wire.Consul.IndexHeader()), nil
}
