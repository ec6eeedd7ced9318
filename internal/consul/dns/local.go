package dns

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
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
	maxWait      = 2 * time.Second
	noteInterval = time.Second
)

var (
	nodesByAddress    = store.NewIndex(catalog.Nodes, func(n *catalog.Node) []string { return addressKeys(n.Address) })
	servicesByAddress = store.NewIndex(catalog.Services, func(s *catalog.Service) []string { return addressKeys(s.Address) })
)

func addressKeys(text string) []string {
	if address := parseAddress(text); address.IsValid() {
		return []string{address.String()}
	}
	return nil
}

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
	pools *lru.Cache[poolKey, *pooled]
}

type poolKey struct {
	service, accessor string
	mesh              bool
}

// pooled is a service as one authorizer sees it at one index of its topic.
type pooled struct {
	pool   *Pool
	hidden []acl.Need
	by     *acl.Authorizer
	tally  guard.UsageRecorder // that was told what the pool uses
	index  uint64
	noted  atomic.Pointer[note] // the last time that hidden was recorded
}

type note struct {
	name string
	at   time.Time
}

// due reports whether to record what was hidden from a question. A record costs
// several times as much as the answer, so a repeat within noteInterval gets none.
func (p *pooled) due(name string) bool {
	if last := p.noted.Load(); last != nil && strings.EqualFold(last.name, name) && time.Since(last.at) < noteInterval {
		return false
	}
	p.noted.Store(&note{name, time.Now()})
	return true
}

// NewLocal returns a Local.
func NewLocal(config LocalConfig) *Local {
	return &Local{config, lru.New[poolKey, *pooled](maxPooled)}
}

// Vouch implements Source. Without a leader the stale state still serves what it has.
func (l *Local) Vouch() error {
	if l.Server.Leader() == "" {
		return cluster.ErrNoLeader
	}
	return nil
}

// Knows implements Source.
func (*Local) Knows(context.Context, string) bool { return false }

// state returns a snapshot that is fresh enough.
func (l *Local) state(ctx context.Context, ask Ask) (*store.Snapshot, error) {
	if !l.Server.Leading() {
		consistency := cluster.Leased
		if ask.AllowStale && l.Server.LastContact() <= ask.MaxStale {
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

// admit returns the state and then the caller, whose rights are so no older than the rows.
func (l *Local) admit(ctx context.Context, ask Ask) (*store.Snapshot, guard.Caller, error) {
	if ask.Datacenter != "" {
		return nil, guard.Caller{}, errNoName
	}
	state, err := l.state(ctx, ask)
	if err != nil {
		return nil, guard.Caller{}, err
	}
	caller, err := l.Caller(ctx)
	return state, caller, l.noteUnknown(ask, err)
}

// noteUnknown records err if it is about a token, and returns it.
func (l *Local) noteUnknown(ask Ask, err error) error {
	if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
		l.Recorder.Record(unknown.Denial("DNS " + ask.Name))
	}
	return err
}

func (l *Local) noteHidden(ask Ask, caller guard.Caller, hidden ...acl.Need) {
	if len(hidden) > 0 {
		l.Recorder.Record(guard.Denial{Effect: guard.Filtered, Caller: caller, Request: "DNS " + ask.Name, Needs: hidden})
	}
}

// Service implements Source.
func (l *Local) Service(ctx context.Context, ask Ask, name string) (*Pool, error) {
	state, caller, err := l.admit(ctx, ask)
	if err != nil {
		return nil, err
	}
	return l.pool(state, ask, caller, name, ask.Mesh), nil
}

func (l *Local) pool(state *store.Snapshot, ask Ask, caller guard.Caller, service string, mesh bool) *Pool {
	key, index := poolKey{service, caller.Accessor, mesh}, state.IndexOf(catalog.ServiceTopic(service))
	p, ok := l.pools.Get(key)
	if !ok || p.index != index || p.by != caller.Authorizer || p.tally != caller.Usage {
		instances := query.Candidates(state, service, mesh)
		if len(instances) == 0 && !ok { // or made-up names would push real ones out
			return &Pool{}
		}
		visible, hidden := query.Visible(instances, mesh, caller)
		p = &pooled{pool: NewPool(visible), hidden: hidden, by: caller.Authorizer, tally: caller.Usage, index: index}
		l.pools.Put(key, p, poolOverhead+len(instances))
	}
	if p.hidden != nil && p.due(ask.Name) {
		l.noteHidden(ask, caller, p.hidden...)
	}
	return p.pool
}

// Node implements Source.
func (l *Local) Node(ctx context.Context, ask Ask, name string) (*catalog.Node, error) {
	state, caller, err := l.admit(ctx, ask)
	if err != nil {
		return nil, err
	}
	node := catalog.FindNode(state, name)
	if node == nil {
		return nil, nil
	}
	need := acl.NodeRead.OnStored(node.Node)
	if !caller.Authorizer.Allows(need) {
		l.noteHidden(ask, caller, need)
		return nil, nil
	}
	caller.RecordUse(need)
	return node, nil
}

// Reverse implements Source.
func (l *Local) Reverse(ctx context.Context, ask Ask, address netip.Addr) (Owner, error) {
	state, caller, err := l.admit(ctx, ask)
	if err != nil {
		return Owner{}, err
	}
	var hidden []acl.Need
	sees := func(needs ...acl.Need) bool {
		refused := slices.DeleteFunc(slices.Clone(needs), func(need acl.Need) bool { return caller.Authorizer.Allows(need) })
		if len(refused) == 0 {
			caller.RecordUse(needs...)
		} else if hidden == nil {
			hidden = refused
		}
		return len(refused) == 0
	}
	found := owner(state, address, sees)
	if found == (Owner{}) {
		l.noteHidden(ask, caller, hidden...)
	}
	return found, nil
}

// owner returns the first holder of address whose needs pass sees.
func owner(state *store.Snapshot, address netip.Addr, sees func(...acl.Need) bool) Owner {
	for node := range nodesByAddress.Find(state, address.String()) {
		if sees(acl.NodeRead.OnStored(node.Node)) {
			return Owner{Node: node.Node}
		}
	}
	for service := range servicesByAddress.Find(state, address.String()) {
		if sees(catalog.Instance{Node: catalog.GetNode(state, service.Node), Service: service}.ReadNeeds()) {
			return Owner{Service: service.Service}
		}
	}
	return Owner{}
}

// Query implements Source.
func (l *Local) Query(ctx context.Context, ask Ask, name string) (*Result, error) {
	state, caller, err := l.admit(ctx, ask)
	if err != nil {
		return nil, err
	}
	q, err := query.Find(state, name)
	if q == nil || err != nil {
		return nil, err
	}
	if q.Token != "" {
		if caller, err = q.TokenCaller(ctx, l.Resolver); err != nil {
			return nil, l.noteUnknown(ask, err)
		}
	}
	pool := l.pool(state, ask, caller, q.Service.Service, q.Service.Connect)
	return &Result{q.Service.Service, q.Service.Execute(state, pool.instances, l.NodeName, caller.Authorizer), q.DNS, q.Service.Failover.Any(), ""}, nil
}
