package route

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"muster/internal/acl"
)

const (
	maxCacheBytes   = 256 << 20
	maxCacheQueries = 1 << 16
	maxVariants     = 8 // differently filtered replies to one query
	// maxCacheIdle is how long a reply is kept unasked. Building it again that seldom costs next to nothing.
	maxCacheIdle = 5 * time.Second
)

// answer evaluates the request or, for a Shared route, finds an equal evaluation.
// It returns the index of the topic too, unless the answer has one of its own.
func (r *Request) answer() (a *answer, index uint64, err error) {
	if !r.route.Shared {
		if len(r.route.Filters) > 0 {
			a, err = r.evaluateList()
		} else {
			a, err = r.evaluate()
		}
		if err == nil && a.index == 0 {
			index = r.topicIndex()
		}
		return a, index, err
	}
	index = r.topicIndex()
	a, hit, err := r.router.cache.get(r.cacheKey(), index, r.Caller, r.evaluateList)
	if r.Query.Has("cached") && hit && len(a.hidden) == 0 { // or it would tell when hidden rows change
		var age time.Duration // the reply was checked against the state just now
		if server := r.router.config.Server; server.Leader() == "" {
			age = min(server.LastContact(), maxCachedIdle)
		}
		r.w.Header().Set("X-Cache", "HIT")
		r.w.Header().Set("Age", strconv.Itoa(int(age.Seconds())))
	} else if r.Query.Has("cached") {
		r.w.Header().Set("X-Cache", "MISS")
	}
	return a, index, err
}

// cacheKey is the URL without the parameters that cannot change the body.
func (r *Request) cacheKey() string {
	key := append(append(make([]byte, 0, 128), r.URL.EscapedPath()...), '?')
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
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

type variant struct {
	*answer
	fits  *acl.Authorizer // the latest one shown to give the same answers
	noted Tally           // the latest that was told what the reply uses
}

func newCache(limit int) *cache {
	c := &cache{limit: limit}
	c.queries, _ = simplelru.NewLRU(maxCacheQueries, func(_ string, q *query) { c.bytes -= q.bytes })
	return c
}

func (c *cache) get(key string, index uint64, caller Caller, evaluate func() (*answer, error)) (a *answer, hit bool, err error) {
	q, by := c.query(key, index), caller.Authorizer
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, v := range q.variants {
		if v.fits == by || v.agreesWith(by) {
			if v.fits = by; v.noted != caller.Tally {
				v.noted = caller.Tally
				v.noteUse(caller)
			}
			return v.answer, true, nil
		}
	}
	if a, err = evaluate(); err != nil {
		return nil, false, err
	}
	growth := a.size()
	if len(q.variants) == maxVariants {
		growth -= q.variants[0].size()
		q.variants = slices.Delete(q.variants, 0, 1)
	}
	q.variants = append(q.variants, &variant{a, by, caller.Tally})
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
	for _, q, ok := c.queries.GetOldest(); ok && q.asked < c.age-1; _, q, ok = c.queries.GetOldest() {
		c.queries.RemoveOldest()
	}
	if c.ageing = c.queries.Len() > 0; c.ageing {
		time.AfterFunc(maxCacheIdle/2, c.dropIdle)
	}
}

func (c *cache) trim() {
	for c.bytes > c.limit {
		c.queries.RemoveOldest()
	}
}

func (a *answer) agreesWith(by *acl.Authorizer) bool {
	for _, q := range a.trace {
		if by.Decide(q.need).Allowed != q.allowed {
			return false
		}
	}
	return true
}

func (a *answer) noteUse(caller Caller) {
	for _, q := range a.trace {
		if q.used {
			caller.Note(q.need)
		}
	}
}

func (a *answer) size() int {
	const questionSize, overhead = 64, 256
	return cap(a.body) + questionSize*cap(a.trace) + overhead
}
