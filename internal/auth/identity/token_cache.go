package identity

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/lib/lru"
	"muster/internal/lib/proxyconf"
	"muster/internal/lib/wait"
)

const (
	maxCachedBytes = 32 << 20 // of the rules that a client agent caches
	followRetry    = 250 * time.Millisecond
	// leaderlessGrace is how long a client agent goes on asking about cached tokens after it has lost the leader.
	leaderlessGrace = 2 * time.Second
	// After a change, the maxRefreshed most recently used tokens are fetched again, at most once in refreshInterval.
	maxRefreshed    = 256
	refreshInterval = 10 * time.Second
)

// downAccessor stands for any token while acl.down_policy = "allow" lets it through.
const downAccessor = "acl-down-policy"

// A tokenCache holds what the servers have told a client agent about secrets. One blocking query
// reports every change to any token, so a revoked token stops working at once.
type tokenCache struct {
	downPolicy string
	ttl        time.Duration // how long results are trusted after the servers are lost
	results    *lru.Cache[acl.Secret, cachedResult]
	*serverWatch
}

func newTokenCache(downPolicy string, ttl time.Duration, watch *serverWatch) *tokenCache {
	return &tokenCache{downPolicy: downPolicy, ttl: ttl, results: lru.New[acl.Secret, cachedResult](maxCachedBytes), serverWatch: watch}
}

// A serverWatch is the state of the blocking query for changes to rights. The resolvers of both APIs share one.
type serverWatch struct {
	changes atomic.Uint64
	lostAt  atomic.Pointer[time.Time] // nil while the blocking query works
}

type cachedResult struct {
	lookupResult
	asOf rightsVersion
}

// A rightsVersion tells whether a cached result is current. It changes when the blocking query reports a change,
// and when the reply to a write that this agent forwarded arrives ahead of that query.
type rightsVersion struct{ changes, forwarded uint64 }

// follow keeps the caches of resolvers that share a link and a serverWatch current, until ctx ends.
func follow(ctx context.Context, resolvers ...*Resolver) {
	var changed wait.Signal
	var refreshers sync.WaitGroup
	defer refreshers.Wait()
	for _, r := range resolvers {
		first := changed.Next()
		refreshers.Go(func() { r.refresh(ctx, &changed, first) })
	}
	servers, watch := resolvers[0].link, resolvers[0].cache.serverWatch
	_ = link.Follow(ctx, link.Query[uint64]{ // it ends only with ctx
		Fetch: func(ctx context.Context, after uint64) (uint64, error) {
			path := fmt.Sprintf("%s?wait=1m&index=%d", rightsIndexPath, after)
			header, err := servers.Call(ctx, link.Call{Method: http.MethodGet, Path: path}, nil)
			if err != nil {
				watch.lostAt.CompareAndSwap(nil, new(time.Now()))
				return 0, err
			}
			latest := servers.API.IndexOf(header)
			if latest != after {
				watch.changes.Add(1)
				changed.Fire()
			}
			watch.lostAt.Store(nil)
			return latest, nil
		},
		Retry: wait.NewBackoff(followRetry, followRetry),
	})
}

// refresh renews or drops the cached results that a change has outdated. Otherwise a
// token that was revoked while idle would work again once the servers are lost.
func (r *Resolver) refresh(ctx context.Context, changed *wait.Signal, next <-chan struct{}) {
	for {
		select {
		case <-next:
			next = changed.Next()
		case <-ctx.Done():
			return
		}
		secrets := r.cache.results.Keys()
		fetches := 0
		for i, secret := range secrets {
			known, _ := r.cache.results.Get(secret)
			if known.Unknown != nil || i < len(secrets)-maxRefreshed {
				r.cache.results.Remove(secret)
			} else if known.asOf != r.version() {
				if _, err := r.fetchAndCache(ctx, secret); err != nil {
					break
				}
				fetches++
			}
		}
		if fetches > 0 {
			wait.Sleep(ctx, refreshInterval)
		}
	}
}

func (r *Resolver) version() rightsVersion {
	return rightsVersion{r.cache.changes.Load(), r.link.RightsIndex()}
}

// fetchAndCache asks the servers about a secret, and caches the result unless it is volatile.
func (r *Resolver) fetchAndCache(ctx context.Context, secret acl.Secret) (lookupResult, error) {
	asOf := r.version()
	found, err := r.fetch(ctx, secret)
	if err != nil || found.Rights.Volatile {
		return found, err
	}
	weight := entryBytes + len(secret) + found.Rights.size()
	r.cache.lostAt.Store(nil)
	r.cache.results.Put(acl.Secret(strings.Clone(secret.Reveal())), cachedResult{found, asOf}, weight)
	return found, nil
}

// askServers finds the caller on a client agent: from the cache, from the servers or, without them, by acl.down_policy.
func (r *Resolver) askServers(ctx context.Context, secret acl.Secret) (guard.Caller, error) {
	known, cached := r.cache.results.Get(secret)
	lostAt := r.cache.lostAt.Load()
	down := lostAt != nil && time.Since(*lostAt) >= r.cache.ttl
	// Once the leader has been lost for a moment, asking would only delay the answer that down_policy gives.
	extended := strings.HasSuffix(r.cache.downPolicy, "-cache") && r.link.LeaderlessFor() > leaderlessGrace
	if cached && (known.asOf == r.version() && !down || extended) {
		return r.caller(known.lookupResult)
	}
	err := errors.New("they have not answered for a while")
	if !cached || !down { // otherwise asking would only make every request wait to fail
		var found lookupResult
		if found, err = r.fetchAndCache(ctx, secret); err == nil {
			return r.caller(found)
		}
	}
	_, answered := errors.AsType[*wire.Error](err)
	switch policy := r.cache.downPolicy; {
	case r.api == Nomad && (answered || !cached): // if the servers refused this node, their status would mislead the caller
		return guard.Caller{}, wire.Errorf(http.StatusInternalServerError, "The token could not be checked: %v", err)
	case answered, ctx.Err() != nil:
		return guard.Caller{}, fmt.Errorf("the servers would not look up the token: %w", err)
	case cached && strings.HasSuffix(policy, "-cache"):
		return r.caller(known.lookupResult)
	case policy == "allow":
		return guard.Caller{Accessor: downAccessor, Authorizer: allowAll, Unchecked: true}, nil
	case policy == "deny":
		return guard.Caller{}, serversDownError(err, policy)
	default:
		return guard.Caller{}, serversDownError(err, policy+", "+proxyconf.TokenNotYetSeen)
	}
}

func serversDownError(cause error, policy string) error {
	return wire.Errorf(http.StatusForbidden, "Permission denied: the token could not be checked\n"+
		"because: no leader can be reached (%v), and acl.down_policy is %s\n"+
		"to allow: restore the connection, or use this agent's agent_recovery token", cause, policy)
}

var allowAll = acl.Compile(true)
