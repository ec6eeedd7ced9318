package dns

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/consul/catalog"
	"muster/internal/consul/query"
	"muster/internal/lib/lru"
	"muster/internal/store"
)

const (
	// maxPooled bounds the instances in cached pools, at about 300 bytes each.
	// Every pool also counts as poolOverhead of them.
	maxPooled    = 1 << 18
	poolOverhead = 4
	// maxWait is how long a query waits for a leader. Clients give up soon after.
	maxWait        = 2 * time.Second
	recordInterval = time.Second
)

// LocalConfig is what a Local works with.
type LocalConfig struct {
	NodeName string
	Server   *cluster.Server
	// Caller returns the holder of the token that DNS queries run as.
	Caller   func(context.Context) (guard.Caller, error)
	Resolver guard.Resolver // for the tokens in prepared queries
	Recorder guard.Recorder
}

// Local is the Source of a server, which reads its own store.
type Local struct {
	LocalConfig
	pools   *lru.Cache[poolKey, *localPool]
	lookups guard.Operation // the node, virtual and reverse look-ups
}

type poolKey struct {
	service, accessor string
	lookup            catalog.Lookup
}

// A localPool is a service as one authorizer sees it at one index of its topic.
type localPool struct {
	pool       *Pool
	hidden     []acl.Need
	authorizer *acl.Authorizer
	usage      guard.UsageRecorder // has recorded the permissions that the pool uses
	index      uint64
	lastRecord atomic.Pointer[hiddenRecord] // the last time that hidden was recorded
}

type hiddenRecord struct {
	name string
	at   time.Time
}

// shouldRecord reports whether to record in the decision log what ACLs hid from a question. A record
// costs several times as much as the answer, so the same name gets none again within recordInterval.
func (p *localPool) shouldRecord(name string) bool {
	if last := p.lastRecord.Load(); last != nil && strings.EqualFold(last.name, name) && time.Since(last.at) < recordInterval {
		return false
	}
	p.lastRecord.Store(&hiddenRecord{name, time.Now()})
	return true
}

// NewLocal returns a Local.
func NewLocal(config LocalConfig) *Local {
	return &Local{
		LocalConfig: config,
		pools:       lru.New[poolKey, *localPool](maxPooled),
		lookups:     guard.Operation{Name: "DNS", API: wire.Consul, Recorder: config.Recorder, Filters: []acl.Permission{acl.NodeRead, acl.ServiceRead}},
	}
}

// CheckAuthoritative implements Source. A server without a leader still serves the rows that it has, but denies no name.
func (l *Local) CheckAuthoritative() error {
	if l.Server.Leader() == "" {
		return cluster.ErrNoLeader
	}
	return nil
}

// HasDatacenter implements Source.
func (*Local) HasDatacenter(context.Context, string) bool { return false }

// state returns a snapshot that is fresh enough.
func (l *Local) state(ctx context.Context, req Request) (*store.Snapshot, error) {
	if !l.Server.Serves(cluster.Leased) {
		consistency := cluster.Leased
		if req.AllowStale && l.Server.LastContact() <= req.MaxStale {
			consistency = cluster.Stale
		}
		ctx, cancel := context.WithTimeout(ctx, maxWait)
		defer cancel()
		if err := l.Server.Await(ctx, consistency); err != nil {
			return nil, err
		}
	}
	return l.Server.Store().Snapshot(), nil
}

// stateAndCaller takes the snapshot before it resolves the caller, so that the caller's rights are no older than the rows.
func (l *Local) stateAndCaller(ctx context.Context, req Request) (*store.Snapshot, guard.Caller, error) {
	if req.Datacenter != "" {
		return nil, guard.Caller{}, errNoName
	}
	state, err := l.state(ctx, req)
	if err != nil {
		return nil, guard.Caller{}, err
	}
	caller, err := l.Caller(ctx)
	return state, caller, l.recordUnknownToken(req, err)
}

// recordUnknownToken puts err in the decision log if it is about a token that does not work. It returns err.
func (l *Local) recordUnknownToken(req Request, err error) error {
	if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
		l.Recorder.Record(unknown.Denial(req.describe()))
	}
	return err
}

// Service implements Source.
func (l *Local) Service(ctx context.Context, req Request, name string) (*Pool, error) {
	state, caller, err := l.stateAndCaller(ctx, req)
	if err != nil {
		return nil, err
	}
	return l.pool(state, req, caller, name, req.Lookup), nil
}

// pool returns the instances of a service that caller may see. This is the hot path, so it filters
// them once for each change of the service or the caller's rules, and not with a Guard for each query.
func (l *Local) pool(state *store.Snapshot, req Request, caller guard.Caller, service string, lookup catalog.Lookup) *Pool {
	key := poolKey{service, caller.Accessor, lookup}
	index := state.IndexOf(catalog.ServiceTopic(service))
	for _, topic := range lookup.GatewayTopics(state, service) {
		index = max(index, state.IndexOf(topic))
	}
	p, ok := l.pools.Get(key)
	if !ok || p.index != index || p.authorizer != caller.Authorizer || p.usage != caller.Usage {
		instances := lookup.Instances(state, service)
		if len(instances) == 0 && !ok { // or made-up names would push real ones out
			return &Pool{}
		}
		visible, hidden := query.Visible(instances, lookup != catalog.ByName, caller)
		p = &localPool{pool: NewPool(visible), hidden: hidden, authorizer: caller.Authorizer, usage: caller.Usage, index: index}
		l.pools.Put(key, p, poolOverhead+len(instances))
	}
	if p.hidden != nil && p.shouldRecord(req.Name) {
		l.Recorder.Record(guard.Denial{Effect: guard.Filtered, Caller: caller, Request: req.describe(), Needs: p.hidden})
	}
	return p.pool
}

// Node implements Source.
func (l *Local) Node(ctx context.Context, req Request, name string) (*catalog.Node, error) {
	state, caller, err := l.stateAndCaller(ctx, req)
	if err != nil {
		return nil, err
	}
	node := catalog.FindNode(state, name)
	if node == nil {
		return nil, nil
	}
	g := guard.New(&l.lookups, guard.Named(req.describe()), caller)
	if !g.FilterRow(acl.NodeRead.OnStored(node.Node)) {
		g.RecordHidden(g.Result())
		return nil, nil
	}
	return node, nil
}

// Virtual implements Source.
func (l *Local) Virtual(ctx context.Context, req Request, name string) (netip.Addr, error) {
	state, caller, err := l.stateAndCaller(ctx, req)
	if err != nil {
		return netip.Addr{}, err
	}
	found := catalog.FindVirtualIP(state, name)
	if found == nil {
		return netip.Addr{}, nil
	}
	g := guard.New(&l.lookups, guard.Named(req.describe()), caller)
	if !g.FilterRow(acl.ServiceRead.OnStored(found.Service)) {
		g.RecordHidden(g.Result())
		return netip.Addr{}, nil
	}
	return netip.ParseAddr(found.Address)
}

// Reverse implements Source.
func (l *Local) Reverse(ctx context.Context, req Request, address netip.Addr) (Owner, error) {
	state, caller, err := l.stateAndCaller(ctx, req)
	if err != nil {
		return Owner{}, err
	}
	g := guard.New(&l.lookups, guard.Named(req.describe()), caller)
	var firstHidden guard.Result // the decision log names only the owner that would have been the answer
	found := findOwner(state, address, func(needs ...acl.Need) bool {
		visible := g.FilterRow(needs...)
		if !visible && !firstHidden.HidRows() {
			firstHidden = *g.Result()
		}
		return visible
	})
	if found == (Owner{}) {
		g.RecordHidden(&firstHidden)
	}
	return found, nil
}

// Query implements Source.
func (l *Local) Query(ctx context.Context, req Request, name string) (*Result, error) {
	state, caller, err := l.stateAndCaller(ctx, req)
	if err != nil {
		return nil, err
	}
	q, err := query.Find(state, name)
	if q == nil || err != nil {
		return nil, err
	}
	if q.Token != "" {
		caller, err = q.TokenCaller(ctx, l.Resolver)
		if err != nil {
			return nil, l.recordUnknownToken(req, err)
		}
	}
	pool := l.pool(state, req, caller, q.Service.Service, q.Service.Lookup())
	return &Result{
		Service:   q.Service.Service,
		Instances: q.Service.Execute(state, pool.instances, l.NodeName, caller.Authorizer),
		DNS:       q.DNS,
		FailsOver: q.Service.Failover.Any(),
	}, nil
}
