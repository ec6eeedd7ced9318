package route

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"math"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"muster/internal/cluster"
)

// Bounds on a client agent's cache. The token that has most in it loses its least recently used entry.
const (
	maxCachedBytes = 256 << 20
	maxCachedIdle  = 72 * time.Hour // as in Consul
	cachedOverhead = 24 << 10       // an entry's headers and bookkeeping, and its blocking query

	cachedRetry = time.Second           // after a failure, give or take a half
	cachedGap   = 20 * time.Millisecond // between an entry's queries, so that a busy topic costs a bounded amount
)

// A cachedOwner is a token. The zero value stands for the reads that need none.
type cachedOwner struct {
	slot   string
	secret [sha256.Size]byte
}

type cachedKey struct {
	owner cachedOwner
	path  string
}

// A cachedShare holds one owner's entries, and is never empty.
type cachedShare struct {
	byPath *simplelru.LRU[string, *cachedEntry]
	bytes  int
}

// cachedEntries are a client agent's replies to ?cached reads. The zero value works.
type cachedEntries struct {
	mu     sync.Mutex
	shares map[cachedOwner]*cachedShare
	bytes  int
	closed bool
	group  sync.WaitGroup
}

// A cachedEntry is the reply to one URL for one token.
type cachedEntry struct {
	cachedSource
	key    cachedKey
	caller Caller // whose rights the reply was fetched under
	stop   context.CancelFunc

	state    atomic.Pointer[cachedState] // nil until the first attempt ends
	failedAt atomic.Pointer[time.Time]   // nil while the blocking query works
	dropped  atomic.Bool
	changed  cluster.Signal // of state or dropped

	// cachedEntries.mu guards these.
	bytes   int
	used    time.Time
	history indexHistory // goes on from that of the entry that it has replaced
}

// A cachedState is the outcome of one attempt. It never changes.
type cachedState struct {
	reply  wholeReply
	err    error
	final  bool // it is an error or a refusal, and the entry has been dropped
	at     time.Time
	epoch  *epoch
	rights uint64 // Link.Rights before the attempt
	index  uint64
	// fellFrom is the highest index that the entry had before its index last went back.
	fellFrom uint64
}

type indexHistory struct{ last, fellFrom uint64 }

func (h *indexHistory) note(index uint64) {
	if index < h.last {
		h.fellFrom = max(h.fellFrom, h.last)
	}
	h.last = index
}

// passes reports whether a blocking query that has seen the index after is to get this reply.
func (s *cachedState) passes(after uint64) bool {
	return s.index > after || s.index < after && after <= s.fellFrom
}

// entry returns the entry under key. One that was fetched under other rights is replaced.
func (c *cachedEntries) entry(key cachedKey, caller Caller, source cachedSource) (e *cachedEntry, created bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, false, cluster.ErrStopped
	}
	e, found := c.share(key.owner).byPath.Get(key.path)
	if found && e.serves(caller) {
		e.used = time.Now()
		return e, false, nil
	}
	var history indexHistory
	if found {
		history = e.history
		c.drop(e)
	}
	ctx, stop := context.WithCancel(context.Background())
	caller = Caller{Accessor: caller.Accessor, Authorizer: caller.Authorizer, Index: caller.Index} // the rest would pin the request
	e = &cachedEntry{cachedSource: source, key: key, caller: caller, stop: stop, used: time.Now(), history: history}
	c.share(key.owner).byPath.Add(key.path, e)
	c.weigh(e, 0)
	c.group.Go(func() { c.keep(ctx, e) })
	return e, true, nil
}

// serves reports whether the entry's reply was fetched under the rights that its token has now.
func (e *cachedEntry) serves(caller Caller) bool {
	return caller.Unchecked || e.caller.Authorizer == caller.Authorizer || e.caller.Accessor == caller.Accessor && e.caller.Index == caller.Index
}

// share returns an owner's share, to which the caller adds an entry if it has none. It needs c.mu.
func (c *cachedEntries) share(owner cachedOwner) *cachedShare {
	if c.shares == nil {
		c.shares = map[cachedOwner]*cachedShare{}
	}
	if c.shares[owner] == nil {
		byPath, _ := simplelru.NewLRU[string, *cachedEntry](math.MaxInt, nil) // weigh bounds it
		c.shares[owner] = &cachedShare{byPath: byPath}
	}
	return c.shares[owner]
}

// drop takes an entry out of the cache, if it is still there, and ends its query. It needs c.mu.
func (c *cachedEntries) drop(e *cachedEntry) {
	if e.dropped.Swap(true) {
		return
	}
	share := c.shares[e.key.owner]
	share.byPath.Remove(e.path)
	share.bytes -= e.bytes
	c.bytes -= e.bytes
	if share.byPath.Len() == 0 {
		delete(c.shares, e.key.owner)
	}
	e.stop()
	e.changed.Fire()
}

// weigh sets the size of an entry that is in the cache, and makes room for it. It needs c.mu.
func (c *cachedEntries) weigh(e *cachedEntry, body int) {
	bytes := body + len(e.path) + len(e.heldKey) + len(e.secret) + cachedOverhead
	c.bytes += bytes - e.bytes
	c.shares[e.key.owner].bytes += bytes - e.bytes
	e.bytes = bytes
	for c.bytes > maxCachedBytes {
		largest := slices.MaxFunc(slices.Collect(maps.Values(c.shares)), func(a, b *cachedShare) int { return cmp.Compare(a.bytes, b.bytes) })
		_, oldest, _ := largest.byPath.GetOldest()
		c.drop(oldest)
	}
}

// store makes state the entry's, unless it says only that a server is in trouble and there is an earlier one.
func (c *cachedEntries) store(e *cachedEntry, state *cachedState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.state.Load() != nil && state.reply.failed() {
		return
	}
	e.history.note(state.index)
	state.fellFrom = e.history.fellFrom
	e.state.Store(state)
	if state.final {
		c.drop(e)
	} else if !e.dropped.Load() {
		c.weigh(e, cap(state.reply.body()))
	}
	e.changed.Fire()
}

// keep fills an entry and, if its route has a Watch, keeps it current until it is dropped.
func (c *cachedEntries) keep(ctx context.Context, e *cachedEntry) {
	state, err := e.fetch(ctx, 0)
	if ctx.Err() != nil {
		return
	} else if err != nil {
		state = &cachedState{err: err, final: true}
	}
	c.store(e, state)
	for after := state.index; e.follows && ctx.Err() == nil && !c.dropIfIdle(e); pause(ctx, cachedGap) {
		round, cancel := e.link.withinEpoch(ctx)
		if state.epoch != e.link.contact.epoch.Load() {
			after = 0
		}
		fresh, err := e.fetch(round, after)
		cancel()
		if after = 0; errors.Is(err, context.Canceled) {
			continue
		} else if err != nil || fresh.reply.failed() {
			e.failedAt.CompareAndSwap(nil, new(time.Now()))
			pause(ctx, cachedRetry/2+mathrand.N(cachedRetry))
			continue
		}
		e.failedAt.Store(nil)
		c.store(e, fresh)
		state, after = fresh, fresh.index
	}
}

func (c *cachedEntries) dropIfIdle(e *cachedEntry) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	idle := time.Since(e.used) > maxCachedIdle
	if idle {
		c.drop(e)
	}
	return idle
}

// close drops the entries, and waits for their queries to end.
func (c *cachedEntries) close() {
	c.mu.Lock()
	c.closed = true
	for _, share := range c.shares {
		for _, e := range share.byPath.Values() {
			c.drop(e)
		}
	}
	c.mu.Unlock()
	c.group.Wait()
}
