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
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/lib/lru"
	"muster/internal/lib/proxyconf"
	"muster/internal/lib/wait"
)

const (
	rightsPath      = "/v1/muster/node/rights"
	rightsIndexPath = "/v1/muster/node/rights-index"
	maxCachedBytes  = 32 << 20 // of rules that a client agent remembers
	followRetry     = 250 * time.Millisecond
	leaderlessGrace = 2 * time.Second
	// After a change, the maxRefreshed most recently used findings are fetched again, at most once in refreshEvery.
	maxRefreshed    = 256
	refreshInterval = 10 * time.Second
)

// downAccessor stands for any token while acl.down_policy = "allow" lets it through.
const downAccessor = "acl-down-policy"

// A lookupResult is what the leader says of a secret.
type lookupResult struct {
	Rights  Rights
	Unknown *guard.UnknownTokenError `json:",omitempty"`
}

// NodeRoutes returns the routes by which other agents resolve tokens. They work in either dialect.
func (s *Service) NodeRoutes() []route.Route {
	return []route.Route{{
		Pattern: "GET " + rightsPath, Doc: "Read the rules of the request's token", For: route.Nodes,
		Handle: func(r *route.Request) (any, error) {
			if !s.config.Enabled {
				return nil, aclapi.ErrDisabled
			}
			resolver := s.Resolver
			if r.API() == wire.Nomad || r.Query.Get("api") == string(Nomad) {
				resolver = s.Nomad
			}
			rights, err := resolver.find(r.State, r.Secret(), time.Now())
			found := lookupResult{Rights: rights}
			if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
				found, err = resolver.askPrimary(r.Context(), r.State, r.Secret(), unknown)
			}
			if err != nil {
				return nil, err
			}
			return s.compiler.readableAt(r.SenderLevel(), found)
		},
	}, {
		Pattern: "GET " + rightsIndexPath, Doc: "Wait for a change to any token, role or policy", For: route.Nodes,
		Watch: watchRights, Handle: func(*route.Request) (any, error) { return nil, nil },
	}}
}

func (r *Resolver) fetch(ctx context.Context, secret acl.Secret) (found lookupResult, err error) {
	_, err = r.link.Call(ctx, link.Call{Method: http.MethodGet, Path: rightsPath + "?api=" + string(r.api), Token: secret}, &found)
	return found, err
}

func (r *Resolver) caller(found lookupResult) (guard.Caller, error) {
	rights := found.Rights
	if found.Unknown != nil {
		return guard.Caller{}, new(*found.Unknown) // callers add to it
	} else if expired(rights.Expires, time.Now()) {
		return guard.Caller{}, expiredError(rights.Accessor, rights.Expires)
	}
	authorizer, err := r.authorizer(rights)
	return guard.Caller{Accessor: rights.Accessor, Anonymous: isAnonymous(rights.Accessor), Authorizer: authorizer, Index: rights.Index}, err
}

// tokenCache is a client agent's memory of findings. One blocking query tells it of
// every change to any of them, so a revoked token stops working at once.
type tokenCache struct {
	downPolicy string
	ttl        time.Duration // how long findings are trusted after the servers are lost
	results    *lru.Cache[acl.Secret, cachedResult]
	*serverWatch
}

// serverWatch is the state of that query, which serves the resolvers of both APIs.
type serverWatch struct {
	changes atomic.Uint64
	lostAt  atomic.Pointer[time.Time] // nil while the blocking query works
}

type cachedResult struct {
	lookupResult
	asOf rightsVersion
}

// A rightsVersion moves when the blocking query returns, and when a reply to a write
// that this agent passed on gets ahead of it.
type rightsVersion struct{ changes, forwarded uint64 }

// follow keeps the findings of resolvers that share a link and a contact current, until ctx ends.
func follow(ctx context.Context, resolvers ...*Resolver) {
	var changed wait.Signal
	var refreshers sync.WaitGroup
	defer refreshers.Wait()
	for _, r := range resolvers {
		first := changed.Next()
		refreshers.Go(func() { r.refresh(ctx, &changed, first) })
	}
	r := resolvers[0]
	for index := "0"; ctx.Err() == nil; {
		header, err := r.link.Call(ctx, link.Call{Method: http.MethodGet, Path: rightsIndexPath + "?wait=1m&index=" + index}, nil)
		if err != nil {
			r.cache.lostAt.CompareAndSwap(nil, new(time.Now()))
			index = "0"
			select {
			case <-time.After(followRetry):
			case <-ctx.Done():
			}
			continue
		}
		if latest := header.Get(r.link.API.IndexHeader()); latest != index {
			index = latest
			r.cache.changes.Add(1)
			changed.Fire()
		}
		r.cache.lostAt.Store(nil)
	}
}

// refresh renews or drops the findings that a change has outdated. Otherwise a
// token that was revoked while idle would work again once the servers are lost.
func (r *Resolver) refresh(ctx context.Context, changed *wait.Signal, next <-chan struct{}) {
	for {
		select {
		case <-next:
			next = changed.Next()
		case <-ctx.Done():
			return
		}
		secrets, fetches := r.cache.results.Keys(), 0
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
			select {
			case <-time.After(refreshInterval):
			case <-ctx.Done():
			}
		}
	}
}

func (r *Resolver) version() rightsVersion {
	return rightsVersion{r.cache.changes.Load(), r.link.RightsIndex()}
}

// fetchAndCache fetches a finding and remembers it.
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
	case r.api == Nomad && (answered || !cached): // the status of a refused node would mislead the caller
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
