package link

import (
	"cmp"
	"context"
	"crypto/sha256"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"muster/internal/api/guard"
	"muster/internal/cluster"
)

// Bounds on a client agent's cache. The token that has most in it loses its least recently used entry.
const (
	maxCachedBytes = 256 << 20
	// MaxCachedIdle is how long an entry is kept unasked, as in Consul.
	MaxCachedIdle  = 72 * time.Hour
	cachedOverhead = 24 << 10 // an entry's headers and bookkeeping, and its blocking query
)

// A cacheOwner is a token. The zero value stands for the reads that need none.
type cacheOwner struct {
	slot   string
	secret [sha256.Size]byte
}

type cacheKey struct {
	owner cacheOwner
	path  string
}

// A cacheShare holds one owner's entries, and is never empty.
type cacheShare struct {
	byPath *simplelru.LRU[string, *cacheEntry]
	bytes  int
}

// replyCache holds a client agent's replies to ?cached reads. The zero value works.
type replyCache struct {
	mu     sync.Mutex
	shares map[cacheOwner]*cacheShare
	bytes  int
	closed bool
	group  sync.WaitGroup
}

// entry returns the entry under key. One that was fetched under other rights is replaced.
func (c *replyCache) entry(key cacheKey, caller guard.Caller, source cacheSource) (e *cacheEntry, created bool, err error) {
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
	caller = guard.Caller{Accessor: caller.Accessor, Authorizer: caller.Authorizer, Index: caller.Index} // the rest would pin the request
	e = &cacheEntry{cacheSource: source, key: key, caller: caller, stop: stop, used: time.Now(), history: history}
	c.share(key.owner).byPath.Add(key.path, e)
	c.weigh(e, 0)
	c.group.Go(func() { c.keepCurrent(ctx, e) })
	return e, true, nil
}

// share returns an owner's share, to which the caller adds an entry if it has none. It needs c.mu.
func (c *replyCache) share(owner cacheOwner) *cacheShare {
	if c.shares == nil {
		c.shares = map[cacheOwner]*cacheShare{}
	}
	if c.shares[owner] == nil {
		byPath, _ := simplelru.NewLRU[string, *cacheEntry](math.MaxInt, nil) // weigh bounds it
		c.shares[owner] = &cacheShare{byPath: byPath}
	}
	return c.shares[owner]
}

// drop takes an entry out of the cache, if it is still there, and ends its query. It needs c.mu.
func (c *replyCache) drop(e *cacheEntry) {
	if e.dropped.Swap(true) {
		return
	}
	share := c.shares[e.key.owner]
	share.byPath.Remove(e.key.path)
	share.bytes -= e.bytes
	c.bytes -= e.bytes
	if share.byPath.Len() == 0 {
		delete(c.shares, e.key.owner)
	}
	e.stop()
	e.changed.Fire()
}

// weigh sets the size of an entry that is in the cache, and makes room for it. It needs c.mu.
func (c *replyCache) weigh(e *cacheEntry, body int) {
	bytes := body + len(e.request.Path) + len(e.request.BodyKey) + len(e.request.Token) + cachedOverhead
	c.bytes += bytes - e.bytes
	c.shares[e.key.owner].bytes += bytes - e.bytes
	e.bytes = bytes
	for c.bytes > maxCachedBytes {
		largest := slices.MaxFunc(slices.Collect(maps.Values(c.shares)), func(a, b *cacheShare) int { return cmp.Compare(a.bytes, b.bytes) })
		_, oldest, _ := largest.byPath.GetOldest()
		c.drop(oldest)
	}
}

// store makes state the entry's, unless it says only that a server is in trouble and there is an earlier one.
func (c *replyCache) store(e *cacheEntry, state *entryState) {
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
		c.weigh(e, cap(state.reply.Body.Bytes))
	}
	e.changed.Fire()
}

func (c *replyCache) dropIfIdle(e *cacheEntry) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	idle := time.Since(e.used) > MaxCachedIdle
	if idle {
		c.drop(e)
	}
	return idle
}

// close drops the entries, and waits for their queries to end.
func (c *replyCache) close() {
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
