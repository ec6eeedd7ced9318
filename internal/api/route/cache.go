package route

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
)

const (
	maxCacheBytes   = 256 << 20
	maxCacheQueries = 1 << 16
	maxVariants     = 8 // differently filtered replies to one query
	// maxCacheIdle is how long a reply is kept unasked. Building it again that seldom costs next to nothing.
	maxCacheIdle = 5 * time.Second
)

// evaluateWatched runs the handler of a route with Watch or, if that is Shared, finds an equal evaluation.
// It returns the index of the topic too, unless the answer has one of its own.
func evaluateWatched(r *Request) (a *answer, index uint64, err error) {
	switch {
	case r.route.Shared:
		return evaluateShared(r)
	case len(r.route.Filters) > 0:
		a, err = evaluateList(r)
	default:
		a, err = evaluate(r)
	}
	if err == nil && a.index == 0 {
		index = topicIndex(r)
	}
	return a, index, err
}

func evaluateShared(r *Request) (a *answer, index uint64, err error) {
	index = topicIndex(r)
	a, hit, err := r.router.cache.get(cacheKey(r.URL), index, r.Caller, func() (*answer, error) { return evaluateList(r) })
	if !r.Query.Has("cached") {
		return a, index, err
	}
	if !hit || a.guarded.HidRows() { // a hit would tell when hidden rows change
		r.w.Header().Set("X-Cache", "MISS")
		return a, index, err
	}
	var age time.Duration // the reply was checked against the state just now
	if server := r.router.config.Server; server.Leader() == "" {
		age = min(server.LastContact(), link.MaxCachedIdle)
	}
	r.w.Header().Set("X-Cache", "HIT")
	r.w.Header().Set("Age", strconv.Itoa(int(age.Seconds())))
	return a, index, nil
}

// cacheKey is the URL without the parameters that cannot change the body.
func cacheKey(u *url.URL) string {
	key := append(append(make([]byte, 0, 128), u.EscapedPath()...), '?')
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		switch name, _, _ := strings.Cut(pair, "="); name {
		case "", "index", "wait", "token", "stale", "max_stale", "consistent", "cached", "dc":
		default:
			key = append(append(key, pair...), '&')
		}
	}
	return string(key)
}

// A cache shares replies between readers. A reply depends on the query, on the
// index of its topic, and on the ACL questions that its handler asked; so it
// serves any caller whose own rules give the same answers to those questions.
type cache struct {
	mu      sync.Mutex
	queries *simplelru.LRU[string, *query]
	bytes   int
	limit   int
	age     int  // in halves of maxCacheIdle
	ageing  bool // a timer is set
}

// A query holds the replies to one URL at one index.
type query struct {
	index uint64
	bytes int // guarded by cache.mu
	asked int // likewise; the cache's age then

	mu       sync.Mutex // held while evaluating, so that a crowd of readers evaluates once
	variants []*variant
}

// A variant is the reply for the callers whose rules answer its questions alike.
type variant struct {
	*answer
	rules *acl.Authorizer     // the latest ones shown to give the same answers
	usage guard.UsageRecorder // the latest that was told what the reply uses
}

func newCache(limit int) *cache {
	c := &cache{limit: limit}
	c.queries, _ = simplelru.NewLRU(maxCacheQueries, func(_ string, q *query) { c.bytes -= q.bytes })
	return c
}

func (c *cache) get(key string, index uint64, caller guard.Caller, evaluate func() (*answer, error)) (a *answer, hit bool, err error) {
	q := c.query(key, index)
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, v := range q.variants {
		if v.rules != caller.Authorizer && !v.guarded.HoldsFor(caller.Authorizer) {
			continue
		}
		v.rules = caller.Authorizer
		if v.usage != caller.Usage {
			v.usage = caller.Usage
			v.guarded.RecordUseBy(caller)
		}
		return v.answer, true, nil
	}
	if a, err = evaluate(); err != nil {
		return nil, false, err
	}
	growth := a.size()
	if len(q.variants) == maxVariants {
		growth -= q.variants[0].size()
		q.variants = slices.Delete(q.variants, 0, 1)
	}
	q.variants = append(q.variants, &variant{a, caller.Authorizer, caller.Usage})
	c.grow(key, q, growth)
	return a, false, nil
}

func (c *cache) query(key string, index uint64) *query {
	c.mu.Lock()
	defer c.mu.Unlock()
	q, ok := c.queries.Get(key)
	if ok {
		q.asked = c.age
	}
	if ok && q.index == index {
		return q
	}
	if !c.ageing {
		c.ageing = true
		time.AfterFunc(maxCacheIdle/2, c.dropIdle)
	}
	fresh := &query{index: index, bytes: len(key), asked: c.age}
	if !ok || q.index < index { // a reader with an older snapshot displaces nothing
		c.queries.Remove(key)
		c.queries.Add(key, fresh)
		c.bytes += fresh.bytes
		c.trim()
	}
	return fresh
}

func (c *cache) grow(key string, q *query, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held, _ := c.queries.Peek(key); held == q {
		q.bytes += bytes
		c.bytes += bytes
		c.trim()
	}
}

func (c *cache) dropIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.age++
	for {
		_, oldest, ok := c.queries.GetOldest()
		if !ok || oldest.asked >= c.age-1 {
			break
		}
		c.queries.RemoveOldest()
	}
	c.ageing = c.queries.Len() > 0
	if c.ageing {
		time.AfterFunc(maxCacheIdle/2, c.dropIdle)
	}
}

func (c *cache) trim() {
	for c.bytes > c.limit {
		c.queries.RemoveOldest()
	}
}
