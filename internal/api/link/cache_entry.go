package link

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"muster/internal/api/guard"
	"muster/internal/lib/wait"
)

const (
	cachedRetry = time.Second           // after a failure, with jitter
	cachedGap   = 20 * time.Millisecond // between an entry's queries
)

// A cacheSource is the request behind an entry.
type cacheSource struct {
	link    *Link
	request Forward
	watched bool
}

// fetch asks for a reply whose index is above after.
func (s cacheSource) fetch(ctx context.Context, after uint64) (state *entryState, err error) {
	if after > 0 {
		s.request.Path += "&index=" + strconv.FormatUint(after, 10)
	}
	state = &entryState{epoch: s.link.leader.epoch.Load(), rightsIndex: s.link.RightsIndex()}
	if state.reply, err = s.link.Fetch(ctx, s.request); err != nil {
		return nil, err
	}
	state.at = time.Now()
	state.index = s.link.API.IndexOf(state.reply.Header)
	absent := state.reply.Status == http.StatusNotFound && state.index > 0
	state.final = state.reply.Status != http.StatusOK && !absent
	return state, nil
}

// A cacheEntry is the reply to one URL for one token.
type cacheEntry struct {
	cacheSource
	key    cacheKey
	caller guard.Caller // whose rights the reply was fetched under
	stop   context.CancelFunc

	state    atomic.Pointer[entryState] // nil until the first attempt ends
	failedAt atomic.Pointer[time.Time]  // nil while the blocking query works
	dropped  atomic.Bool
	changed  wait.Signal // of state or dropped

	// replyCache.mu guards these.
	bytes   int
	used    time.Time
	history indexHistory // goes on from that of the entry that it has replaced
}

// An entryState is the outcome of one attempt. It never changes.
type entryState struct {
	reply       Reply
	err         error
	final       bool // it is an error or a refusal, and the entry has been dropped
	at          time.Time
	epoch       *epoch
	rightsIndex uint64 // Link.RightsIndex before the attempt
	index       uint64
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
func (s *entryState) passes(after uint64) bool {
	return s.index > after || s.index < after && after <= s.fellFrom
}

// serves reports whether the entry's reply was fetched under the rights that its token has now.
func (e *cacheEntry) serves(caller guard.Caller) bool {
	return caller.Unchecked || e.caller.Authorizer == caller.Authorizer || e.caller.Accessor == caller.Accessor && e.caller.Index == caller.Index
}

var errServerFailed = errors.New("the server could not answer")

// keepCurrent fills an entry and, if its route is watched, follows it until the entry is dropped, which ends ctx.
func (c *replyCache) keepCurrent(ctx context.Context, e *cacheEntry) {
	state, err := e.fetch(ctx, 0)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		state = &entryState{err: err, final: true}
	}
	c.store(e, state)
	if !e.watched {
		return
	}
	refresh := func(ctx context.Context, after uint64) (uint64, error) {
		if c.dropIfIdle(e) {
			return 0, ctx.Err()
		}
		round, cancel := e.link.withinEpoch(ctx)
		defer cancel()
		if state.epoch != e.link.leader.epoch.Load() {
			after = 0
		}
		fresh, err := e.fetch(round, after)
		switch {
		case errors.Is(err, context.Canceled): // the epoch has ended
			return 0, nil
		case err != nil || fresh.reply.failed():
			e.failedAt.CompareAndSwap(nil, new(time.Now()))
			return 0, cmp.Or(err, errServerFailed)
		}
		e.failedAt.Store(nil)
		c.store(e, fresh)
		state = fresh
		return fresh.index, nil
	}
	retry := wait.NewBackoff(cachedRetry, cachedRetry).WithJitter()
	_ = Follow(ctx, Query[uint64]{Fetch: refresh, From: state.index, Retry: retry, Gap: cachedGap}) // it ends only with ctx
}
