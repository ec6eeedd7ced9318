package identity

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
	"weak"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/cluster"
	"muster/internal/lib/lru"
	"muster/internal/store"
)

// maxResolutions is how many recently used tokens a server's Resolver caches.
const maxResolutions = 1 << 16

// RecoveryAccessor stands for the agent_recovery token, which has no row.
const RecoveryAccessor = "agent-recovery"

var rightsTopic = store.Exactly(guard.RightsTopic)

// A Resolver finds callers: a server's in its own state, a client agent's by asking the servers. It implements guard.Resolver.
type Resolver struct {
	api           API
	enabled       bool
	find          func(*store.Snapshot, acl.Secret, time.Time) (Rights, error)
	server        *cluster.Server
	link          *link.Link
	datacenter    string
	primary       func() (*link.Link, error) // set on a secondary's servers
	cache         *tokenCache                // set on a client agent
	slots         *Slots                     // nil on the Nomad API
	compiler      *Compiler
	recovery      *acl.Authorizer
	usageRecorder func(accessor string) guard.UsageRecorder
	resolutions   *lru.Cache[acl.Secret, resolution]
}

// A resolution is a server's cached look-up of a secret. It is valid for as long as the rights topic stays at the index asOf.
type resolution struct {
	asOf     uint64
	accessor string
	index    uint64
	expires  time.Time
	// The pointer is weak, so that the compiler's limit alone bounds the memory in authorizers.
	authorizer weak.Pointer[acl.Authorizer]
}

func newResolver(config Config, server *cluster.Server, slots *Slots) (*Resolver, error) {
	rules := fmt.Sprintf("agent %s { policy = \"write\" }\nnode_prefix \"\" { policy = \"read\" }", acl.Quote(config.NodeName))
	recovery, err := acl.Parse(acl.Source{Kind: "token slot", Name: string(RecoverySlot)}, acl.Consul, rules)
	if err != nil {
		return nil, fmt.Errorf("rules of the %s token: %w", RecoverySlot, err)
	}
	var cache *tokenCache
	if server == nil {
		cache = newTokenCache(config.DownPolicy, config.TokenTTL, new(serverWatch))
	}
	return &Resolver{
		api: Consul, datacenter: config.Datacenter, primary: config.Primary, link: config.Link, cache: cache,
		find:    config.consulRights,
		enabled: config.Enabled, server: server, slots: slots, usageRecorder: config.UsageRecorder,
		compiler: NewCompiler(config.AllowByDefault), recovery: acl.Compile(false, recovery),
		resolutions: lru.New[acl.Secret, resolution](maxResolutions),
	}, nil
}

// forNomad returns the Nomad API's resolver. It can share the compiler, whose
// default never applies to Nomad's resources.
func (r *Resolver) forNomad(config *Config) *Resolver {
	nomad := &Resolver{
		api: Nomad, datacenter: r.datacenter, primary: r.primary, enabled: r.enabled, find: config.nomadRights,
		server: r.server, link: r.link, compiler: r.compiler, usageRecorder: r.usageRecorder,
		resolutions: lru.New[acl.Secret, resolution](maxResolutions),
	}
	if r.cache != nil {
		nomad.cache = newTokenCache("extend-cache", config.TokenTTL, r.cache.serverWatch)
	}
	return nomad
}

// Resolve implements guard.Resolver.
func (r *Resolver) Resolve(ctx context.Context, secret acl.Secret) (guard.Caller, error) {
	if r.api == Nomad {
		return r.resolveAndRecord(ctx, cmp.Or(secret, anonymousSecret))
	}
	if secret == "" {
		return r.ResolveSlot(ctx, DefaultSlot)
	}
	return r.resolveAndRecord(ctx, secret)
}

// ResolveSlot returns the caller for the token in slot or, if that slot is empty,
// for the default token, or else for the anonymous token.
func (r *Resolver) ResolveSlot(ctx context.Context, slot Slot) (guard.Caller, error) {
	secret, slot := r.slots.Effective(slot)
	if secret == "" {
		return r.resolveAndRecord(ctx, anonymousSecret)
	}
	caller, err := r.resolveAndRecord(ctx, secret)
	if err != nil {
		if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
			unknown.Slot = string(slot)
		}
		return guard.Caller{}, err
	}
	if r.enabled {
		caller.Slot = string(slot)
	}
	return caller, nil
}

// resolveAndRecord is identify for a secret that is being used, and so it records the use.
func (r *Resolver) resolveAndRecord(ctx context.Context, secret acl.Secret) (guard.Caller, error) {
	caller, err := r.identify(ctx, secret)
	if r.usageRecorder != nil && caller.Accessor != "" && !caller.Recovery && !strings.HasPrefix(caller.Accessor, workloadAccessor) {
		caller.Usage = r.usageRecorder(caller.Accessor)
	}
	return caller, err
}

// identify finds the caller that a secret stands for.
func (r *Resolver) identify(ctx context.Context, secret acl.Secret) (guard.Caller, error) {
	if !r.enabled {
		return guard.AllowAll{}.Resolve(ctx, secret)
	}
	if r.api == Consul && subtle.ConstantTimeCompare([]byte(secret), []byte(r.slots.Get(RecoverySlot))) == 1 {
		return guard.Caller{Accessor: RecoveryAccessor, Recovery: true, Authorizer: r.recovery}, nil
	}
	if r.cache != nil {
		return r.askServers(ctx, secret)
	}
	var caller guard.Caller
	var asOf uint64
	err := r.server.Await(ctx, cluster.Stale)
	if err == nil {
		state := r.server.Store().Snapshot()
		asOf = state.IndexOf(rightsTopic)
		caller, err = r.lookUp(state, asOf, secret)
	}
	// A follower runs a little behind. It asks the leader about a token that may
	// be new, and after a change that it has heard of but not applied.
	if !r.server.Elected() && r.server.Leader() != "" && (err != nil || asOf < r.link.RightsIndex()) {
		found, fetchErr := r.fetch(ctx, secret)
		if fetchErr == nil {
			return r.caller(found)
		}
		if asOf == 0 {
			return guard.Caller{}, fetchErr
		}
	}
	if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok && r.primary != nil {
		found, err := r.askPrimary(ctx, r.server.Store().Snapshot(), secret, unknown)
		if err != nil {
			return guard.Caller{}, err
		}
		return r.caller(found)
	}
	return caller, err
}

// lookUp finds the caller in a server's own state, whose rights topic is at the index asOf.
func (r *Resolver) lookUp(state *store.Snapshot, asOf uint64, secret acl.Secret) (guard.Caller, error) {
	known, _ := r.resolutions.Get(secret)
	authorizer := known.authorizer.Value()
	if authorizer == nil || known.asOf != asOf || !known.expires.IsZero() && expired(known.expires, time.Now()) {
		rights, err := r.find(state, secret, time.Now())
		if err != nil {
			return guard.Caller{}, err
		}
		if authorizer, err = r.authorizer(rights); err != nil {
			return guard.Caller{}, err
		}
		known = resolution{asOf, rights.Accessor, rights.Index, rights.Expires, weak.Make(authorizer)}
		if !rights.Volatile {
			r.resolutions.Put(acl.Secret(strings.Clone(secret.Reveal())), known, 1) // a copy, or the key would keep the request in memory
		}
	}
	return guard.Caller{Accessor: known.accessor, Anonymous: isAnonymous(known.accessor), Authorizer: authorizer, Index: known.index}, nil
}

func isAnonymous(accessor string) bool {
	return accessor == AnonymousAccessor || accessor == nomadAnonymous
}

// authorizer compiles rights. Whoever may write ACLs could create a Nomad management token, so on the Nomad API it counts as one.
func (r *Resolver) authorizer(rights Rights) (*acl.Authorizer, error) {
	authorizer, err := r.compiler.limitedAuthorizer(rights)
	if err == nil && r.api == Nomad && authorizer.Allows(acl.ACLWrite.Need()) {
		return acl.Unrestricted, nil
	}
	return authorizer, err
}

// fetch asks the leader about a secret.
func (r *Resolver) fetch(ctx context.Context, secret acl.Secret) (found lookupResult, err error) {
	_, err = r.link.Call(ctx, link.Call{Method: http.MethodGet, Path: rightsPath + "?api=" + string(r.api), Token: secret}, &found)
	return found, err
}

func (r *Resolver) caller(found lookupResult) (guard.Caller, error) {
	rights := found.Rights
	if found.Unknown != nil {
		return guard.Caller{}, new(*found.Unknown) // a copy, since ResolveSlot adds to it
	}
	if expired(rights.Expires, time.Now()) {
		return guard.Caller{}, expiredError(rights.Accessor, rights.Expires)
	}
	authorizer, err := r.authorizer(rights)
	return guard.Caller{Accessor: rights.Accessor, Anonymous: isAnonymous(rights.Accessor), Authorizer: authorizer, Index: rights.Index}, err
}
