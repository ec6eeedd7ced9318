package link

import (
	"context"
	"crypto/sha256"
	"maps"
	"strconv"
	"time"

	"muster/internal/api/guard"
)

// A request that could do with the cached reply waits this long for a fresh one: while the leader answers, and once it is lost.
const (
	freshTimeout      = 2 * time.Second
	leaderlessTimeout = 250 * time.Millisecond
)

// defaultMaxAge bounds the age of a reply that nothing keeps current, while the leader answers and the request states no max-age.
const defaultMaxAge = time.Minute

// A CachedRead is a request with ?cached, on a client agent.
type CachedRead struct {
	// Authorize finds the caller, and returns the request that fetches the reply for its
	// token, without ?index. The caller of a public route is the zero one. It is called again after each wait, since rights and slots change.
	Authorize func() (Forward, guard.Caller, error)
	// CountBlocked is called before each wait, and may refuse it.
	CountBlocked func() (done func(), err error)
	Control      CacheControl
	// Watched says that the route takes ?index, so a blocking query keeps its entry current.
	Watched bool
	// After is the index that the reply must pass, if it can by Deadline. With 0 the read does not block.
	After    uint64
	Deadline time.Time
}

// ReadCached answers from the reply that the servers last gave to the same token.
func (l *Link) ReadCached(ctx context.Context, read CachedRead) (Reply, error) {
	for {
		f, caller, err := read.Authorize()
		if err != nil {
			return Reply{}, err
		}
		key := cacheKey{path: f.Path}
		if caller.Authorizer != nil {
			key.owner = cacheOwner{f.Slot, sha256.Sum256([]byte(f.Token))}
		}
		e, created, err := l.cache.entry(key, caller, cacheSource{l, f, read.Watched})
		if err != nil {
			return Reply{}, err
		}
		changed := e.changed.Next()
		state := e.state.Load()
		switch {
		case state == nil:
		case state.final:
			return state.reply, state.err
		case read.After == 0 || state.passes(read.After) || !time.Now().Before(read.Deadline):
			if created {
				return asMiss(state.reply), nil
			}
			return e.replyFor(ctx, state, read.Control)
		}
		if e.dropped.Load() && e.state.Load() == state {
			continue
		}
		if err := read.await(ctx, changed, state != nil); err != nil {
			return Reply{}, err
		}
		first := e.state.Load()
		if state == nil && first != nil && (read.After == 0 || first.final) {
			if first.err != nil {
				return Reply{}, first.err
			}
			return asMiss(first.reply), nil
		}
	}
}

// await waits for changed or, if there is a reply to fall back on, for the read's deadline.
func (read CachedRead) await(ctx context.Context, changed <-chan struct{}, hasReply bool) error {
	done, err := read.CountBlocked()
	if err != nil {
		return err
	}
	defer done()
	var expired <-chan time.Time
	if hasReply {
		expired = time.After(time.Until(read.Deadline))
	}
	select {
	case <-changed:
	case <-expired:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// replyFor returns the cached reply, or a fresh one if that is too old for the request.
func (e *cacheEntry) replyFor(ctx context.Context, state *entryState, control CacheControl) (Reply, error) {
	age := e.age(state)
	tooOld := age >= control.maxAge
	if !tooOld && !e.needsRefresh(state, control) {
		return asHit(state.reply, age), nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	usable := !tooOld || age < control.staleIfError
	if usable {
		timeout := freshTimeout
		if e.link.LeaderlessFor() > 0 {
			timeout = leaderlessTimeout
		}
		defer time.AfterFunc(timeout, cancel).Stop()
	}
	fresh, err := e.fetch(ctx, 0)
	if err == nil && !e.watched {
		e.link.cache.store(e, fresh)
	}
	switch {
	case usable && (err != nil || fresh.reply.failed()):
		return asHit(state.reply, age), nil
	case err != nil:
		return Reply{}, err
	}
	return asMiss(fresh.reply), nil
}

// needsRefresh reports whether a reply that nothing keeps current is to be fetched again if the servers answer.
// One that depends on a token of its own, as a prepared query's does, may have changed with anybody's rights.
func (e *cacheEntry) needsRefresh(state *entryState, control CacheControl) bool {
	if e.watched {
		return false
	}
	aged := control.maxAge == AnyAge.maxAge && time.Since(state.at) > defaultMaxAge && e.link.LeaderlessFor() == 0
	return aged || state.epoch != e.link.leader.epoch.Load() || state.rightsIndex != e.link.RightsIndex()
}

// age is 0 while a blocking query keeps the reply current.
func (e *cacheEntry) age(state *entryState) time.Duration {
	if !e.watched {
		return time.Since(state.at)
	}
	var failing time.Duration
	if at := e.failedAt.Load(); at != nil {
		failing = time.Since(*at)
	}
	return min(max(failing, e.link.LeaderlessFor()), time.Since(state.at))
}

func asMiss(reply Reply) Reply {
	reply.Header = maps.Clone(reply.Header)
	reply.Header.Del("Date")
	reply.Header.Set("X-Cache", "MISS")
	return reply
}

func asHit(reply Reply, age time.Duration) Reply {
	reply = asMiss(reply)
	reply.Header.Set("X-Cache", "HIT")
	reply.Header.Set("Age", strconv.Itoa(int(age.Seconds())))
	return reply
}
