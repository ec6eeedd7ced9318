package route

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"muster/internal/api/guard"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/store"
)

// maxBlocked is the most queries that may wait at once; more get 429.
const maxBlocked = 200_000

var rightsTopic = store.Exactly(guard.RightsTopic)

// Wait returns how long a blocking query may wait.
func (r *Request) Wait() (time.Duration, error) {
	wait, err := askedWait(r)
	return wait + jitter(wait), err
}

// jitter keeps clients that started together from returning together.
func jitter(wait time.Duration) time.Duration { return rand.N(wait/16 + 1) }

func askedWait(r *Request) (time.Duration, error) {
	wait := r.router.config.DefaultWait
	if text := r.Query.Get("wait"); text != "" {
		asked, err := time.ParseDuration(text)
		if err != nil {
			return 0, wire.BadRequest("Invalid wait time %.64q: give a unit, as in 30s", text)
		}
		if asked > 0 {
			wait = asked
		}
	}
	return min(wait, r.router.config.MaxWait), nil
}

// startBlocking returns the index that a query waits to be passed, and for how long. The first call sets r.deadline.
func startBlocking(r *Request) (after uint64, wait time.Duration, err error) {
	wait, badWait := askedWait(r)
	after, badIndex := r.Index()
	if after > 0 && r.deadline.IsZero() {
		r.deadline = time.Now().Add(wait)
	}
	return after, wait, cmp.Or(badIndex, badWait)
}

// runBlocking answers once the reply's index passes the request's, or the wait is
// over. Every round is authorised afresh, so a revoked token gets nothing more.
func runBlocking(r *Request, consistency cluster.Consistency) error {
	after, wait, err := startBlocking(r)
	if err != nil {
		return err
	}
	deadline := r.deadline.Add(jitter(wait))
	for {
		if err := r.authorize(consistency); err != nil {
			return err
		}
		a, index, err := evaluateWatched(r)
		if err != nil {
			return err
		}
		if err := checkSenderCanRead(r, a); err != nil {
			return err
		}
		index = visibleIndex(r, a, index)
		if index > after || after == 0 || !time.Now().Before(deadline) {
			r.SetQueryHeaders(index)
			responder{r}.deliver(a)
			return nil
		}
		topics := append([]store.Topic{r.route.Watch(r)}, alsoWatched(r)...)
		if a.guarded.HidRows() {
			topics = append(topics, rightsTopic) // a mended policy takes effect at once
		}
		if err := awaitChange(r, deadline, topics); err != nil {
			return err
		}
	}
}

func alsoWatched(r *Request) []store.Topic {
	if r.route.AlsoWatch == nil {
		return nil
	}
	return r.route.AlsoWatch(r)
}

// topicIndex returns the index of the last change to what the route watches.
func topicIndex(r *Request) uint64 {
	index := r.State.IndexOf(r.route.Watch(r))
	for _, topic := range alsoWatched(r) {
		index = max(index, r.State.IndexOf(topic))
	}
	return index
}

// SetIndex replaces the topic's index in the reply, for a handler that can
// tell which changes the caller may know of.
func (r *Request) SetIndex(index uint64) { r.index = index }

// visibleIndex returns the index to show this caller, given that of the route's topics.
func visibleIndex(r *Request, a *answer, index uint64) uint64 {
	switch {
	case a.index != 0:
		index = a.index
	case a.guarded.HidRequestedName():
		index = r.State.Floor()
	}
	if len(r.route.Filters) > 0 { // which rows show also depends on the caller's rights
		index = max(index, r.Caller.Index)
	}
	if r.route.FromZero && index == 1 {
		return 0
	}
	return index
}

// CountBlocked counts the request among the blocking queries until done is called, or refuses it
// if there are too many. The router does so for routes with Watch; a handler that waits by itself calls it.
func (r *Request) CountBlocked() (done func(), err error) {
	blocked := &r.router.blocked
	done = func() { blocked.Add(-1) }
	if blocked.Add(1) > maxBlocked {
		done()
		return nil, wire.Errorf(http.StatusTooManyRequests, "%d blocking queries are waiting already", maxBlocked)
	}
	return done, nil
}

// Blocked returns how many queries are waiting.
func (router *Router) Blocked() int64 { return router.blocked.Load() }

// awaitChange returns nil when one of topics changes, or at the deadline.
func awaitChange(r *Request, deadline time.Time, topics []store.Topic) error {
	done, err := r.CountBlocked()
	if err != nil {
		return err
	}
	defer done()
	ctx, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	// A query that held its snapshot while it waits would keep all the rows that have been replaced since.
	live := r.router.config.Server.Store()
	seen := r.State
	r.State = nil
	err = live.Wait(ctx, seen, topics...)
	r.State = live.Snapshot()
	if errors.Is(err, context.DeadlineExceeded) {
		return r.Context().Err()
	}
	return err
}

var (
	headerTrue = []string{"true"}
	headerZero = []string{"0"}
)

// SetQueryHeaders sets the index and leader headers that clients read from every query's reply.
// The router does so itself for routes with Watch, and for GET routes that run OnLeader.
func (r *Request) SetQueryHeaders(index uint64) {
	header := r.w.Header()
	dialect := r.router.dialect
	r.headerValues[0] = strconv.FormatUint(index, 10)
	header[dialect.IndexHeader] = r.headerValues[:1:1]
	header[dialect.KnownLeaderHeader] = headerTrue
	header[dialect.LastContactHeader] = headerZero
	if server := r.router.config.Server; !r.route.Runs.isLocal() && !server.Elected() {
		header.Set(dialect.KnownLeaderHeader, strconv.FormatBool(server.Leader() != ""))
		header.Set(dialect.LastContactHeader, strconv.FormatInt(server.LastContact().Milliseconds(), 10))
	}
}
