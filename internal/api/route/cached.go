package route

import (
	"context"
	"crypto/sha256"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/cluster"
)

// A Caching is how a client agent answers a route's ?cached reads. The kinds are Consul's.
type Caching uint8

// The kinds of caching.
const (
	// CacheSimple serves the last reply for as long as the request's Cache-Control allows.
	CacheSimple Caching = iota + 1
	// CacheRefreshed serves the last reply, and Cache-Control has no effect. The route must have a Watch.
	CacheRefreshed
	// CacheAlways is CacheRefreshed with or without ?cached.
	CacheAlways
)

// A request that could do with the cached reply waits this long for a fresh one: while the leader answers, and once it is lost.
const (
	freshPatience = 2 * time.Second
	lostPatience  = 250 * time.Millisecond
)

// defaultMaxAge bounds the age of a reply that nothing keeps current, while the leader answers and the request states no max-age.
const defaultMaxAge = time.Minute

// cachedParameters are all that the cached routes read. A request with any other, such as a counter that defeats caches, is passed on.
var cachedParameters = []string{
	"cached", "stale", "index", "wait", "token", "dc", "ns", "partition", "pretty",
	"by", "connect", "filter", "limit", "merge-central-config", "name", "near", "node-meta", "passing", "pem", "tag",
}

func (r *Request) hasOnlyCachedParameters() bool {
	for name := range r.Query {
		if !slices.Contains(cachedParameters, name) {
			return false
		}
	}
	return true
}

// wantsCached reports whether the request may be answered from what the agent last knew.
func (r *Request) wantsCached() bool {
	switch {
	case r.route.Cache == 0 || r.Query.Has("consistent") || r.Query.Has("max_stale"):
		return false
	case r.route.Cache == CacheAlways:
		return r.origin == nil || r.Query.Has("cached")
	}
	return r.Query.Has("cached")
}

// cacheControl is a request's Cache-Control header.
type cacheControl struct{ maxAge, staleIfError time.Duration }

func parseCacheControl(header http.Header) (cacheControl, error) {
	control := cacheControl{maxAge: math.MaxInt64}
	for directive := range strings.SplitSeq(strings.Join(header.Values("Cache-Control"), ","), ",") {
		name, value, _ := strings.Cut(strings.ToLower(strings.TrimSpace(directive)), "=")
		if name == "must-revalidate" || name == "no-cache" {
			control.maxAge = 0
		}
		if name != "max-age" && name != "stale-if-error" {
			continue
		}
		seconds, err := strconv.ParseUint(strings.Trim(value, `"`), 10, 32)
		if err != nil {
			return control, BadRequest("Invalid Cache-Control header: %s needs a whole number of seconds, not %.64q", name, value)
		}
		if limit := time.Duration(seconds) * time.Second; name == "max-age" {
			control.maxAge = min(control.maxAge, limit)
		} else {
			control.staleIfError = limit
		}
	}
	return control, nil
}

// serveCached answers on a client agent, from the reply that the servers last gave to the same token.
func (r *Request) serveCached(h hop) error {
	control, err := parseCacheControl(r.Header)
	if err != nil {
		return err
	}
	if r.route.Cache != CacheSimple && control != (cacheControl{maxAge: math.MaxInt64}) {
		r.Warn("Cache-Control has no effect: the agent keeps this reply current, and Age says how long it has been unable to")
		control = cacheControl{maxAge: math.MaxInt64}
	}
	var after uint64
	if r.route.Watch != nil {
		if after, _, err = r.blocking(); err != nil {
			return err
		}
	}
	for {
		e, created, err := r.cachedEntry(h)
		if err != nil {
			return err
		}
		changed := e.changed.Next()
		state := e.state.Load()
		switch {
		case state == nil:
		case state.err != nil:
			return state.err
		case state.final:
			return r.relayWhole(state.reply)
		case after == 0 || state.passes(after) || !time.Now().Before(r.deadline):
			return r.deliverCached(e, state, control, !created)
		}
		if e.dropped.Load() && e.state.Load() == state {
			continue
		}
		if err := r.awaitCached(changed, state != nil); err != nil {
			return err
		}
		if first := e.state.Load(); state == nil && first != nil && (after == 0 || first.final) {
			if first.err != nil {
				return first.err
			}
			return r.relayCached(first.reply, "MISS", 0)
		}
		h = r.homeHop(h.target) // the default slot may have changed
	}
}

// cachedEntry authorises the caller, and returns the entry for its token and its present rights.
func (r *Request) cachedEntry(h hop) (e *cachedEntry, created bool, err error) {
	source := cachedSource{link: h.link, gate: r.router.gate, heldKey: r.heldKey(), follows: r.route.Watch != nil}
	source.path = r.onward("index", "wait", "cached", "stale") + "&stale"
	key := cachedKey{path: source.path}
	if !r.route.unguarded() {
		if err := r.Identify(); err != nil {
			return nil, false, err
		}
		source.secret, source.slot = h.secret, h.slot
		key.owner = cachedOwner{h.slot, sha256.Sum256([]byte(h.secret))}
	}
	return h.link.cached.entry(key, r.Caller, source)
}

// awaitCached waits for changed or, if the request is a blocking query, for its deadline.
func (r *Request) awaitCached(changed <-chan struct{}, blocking bool) error {
	if err := r.router.park(); err != nil {
		return err
	}
	defer r.router.unpark()
	var expired <-chan time.Time
	if blocking {
		expired = time.After(time.Until(r.deadline))
	}
	select {
	case <-changed:
	case <-expired:
	case <-r.Context().Done():
	}
	return r.Context().Err()
}

// deliverCached sends the cached reply, or a fresh one if that is too old for the request.
func (r *Request) deliverCached(e *cachedEntry, state *cachedState, control cacheControl, hit bool) error {
	if !hit {
		return r.relayCached(state.reply, "MISS", 0)
	}
	age := e.age(state)
	tooOld := age >= control.maxAge
	if !tooOld && !e.doubts(state, control) {
		return r.relayCached(state.reply, "HIT", age)
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	usable := !tooOld || age < control.staleIfError
	if usable {
		patience := freshPatience
		if e.link.Lost() > 0 {
			patience = lostPatience
		}
		defer time.AfterFunc(patience, cancel).Stop()
	}
	fresh, err := e.fetch(ctx, 0)
	if err == nil && !e.follows {
		e.link.cached.store(e, fresh)
	}
	switch {
	case usable && (err != nil || fresh.reply.failed()):
		return r.relayCached(state.reply, "HIT", age)
	case err != nil:
		return err
	}
	return r.relayCached(fresh.reply, "MISS", 0)
}

// doubts reports whether a reply that nothing keeps current is to be fetched again if the servers answer.
// One that depends on a token of its own, as a prepared query's does, may have changed with anybody's rights.
func (e *cachedEntry) doubts(state *cachedState, control cacheControl) bool {
	if e.follows {
		return false
	}
	aged := control.maxAge == math.MaxInt64 && time.Since(state.at) > defaultMaxAge && e.link.Lost() == 0
	return aged || state.epoch != e.link.contact.epoch.Load() || state.rights != e.link.Rights()
}

func (r *Request) relayCached(reply wholeReply, outcome string, age time.Duration) error {
	reply.header = maps.Clone(reply.header)
	reply.header.Del("Date")
	reply.header.Set("X-Cache", outcome)
	if outcome == "HIT" {
		reply.header.Set("Age", strconv.Itoa(int(age.Seconds())))
	}
	return r.relayWhole(reply)
}

// age is 0 while a blocking query keeps the reply current.
func (e *cachedEntry) age(state *cachedState) time.Duration {
	if !e.follows {
		return time.Since(state.at)
	}
	var failing time.Duration
	if at := e.failedAt.Load(); at != nil {
		failing = time.Since(*at)
	}
	return min(max(failing, e.link.Lost()), time.Since(state.at))
}

// A cachedSource is the request behind an entry.
type cachedSource struct {
	secret        acl.Secret
	slot          string
	link          *Link
	gate          *gate
	path, heldKey string
	follows       bool // the route has a Watch
}

// fetch asks any server for a reply whose index is above after.
func (s cachedSource) fetch(ctx context.Context, after uint64) (*cachedState, error) {
	path := s.path
	if after > 0 {
		path += "&index=" + strconv.FormatUint(after, 10)
	}
	request, err := s.link.request(ctx, http.MethodGet, path, nil, s.secret, s.slot)
	if err != nil {
		return nil, err
	}
	state := &cachedState{epoch: s.link.contact.epoch.Load(), rights: s.link.Rights()}
	if state.reply, err = s.link.fetchShared(request, cluster.Target{Any: true}, s.heldKey, s.gate); err != nil {
		return nil, err
	}
	state.at = time.Now()
	state.index, _ = strconv.ParseUint(state.reply.header.Get(Consul.IndexHeader()), 10, 64)
	absent := state.reply.status == http.StatusNotFound && state.index > 0
	state.final = state.reply.status != http.StatusOK && !absent
	return state, nil
}
