package route

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"muster/internal/cluster"
	"muster/internal/store"
)

// maxBlocked is the most queries that may wait at once; more get 429.
const maxBlocked = 200_000

// Wait returns how long a blocking query may wait.
func (r *Request) Wait() (time.Duration, error) {
	wait, err := r.askedWait()
	return wait + jitter(wait), err
}

// jitter keeps clients that started together from returning together.
func jitter(wait time.Duration) time.Duration { return rand.N(wait/16 + 1) }

func (r *Request) askedWait() (time.Duration, error) {
	wait := r.router.config.DefaultWait
	if text := r.Query.Get("wait"); text != "" {
		asked, err := time.ParseDuration(text)
		if err != nil {
			return 0, BadRequest("Invalid wait time %.64q: give a unit, as in 30s", text)
		}
		if asked > 0 {
			wait = asked
		}
	}
	return min(wait, r.router.config.MaxWait), nil
}

// Index returns the ?index that a blocking query waits to be passed, or 0.
func (r *Request) Index() (uint64, error) {
	if r.Query.Get("index") == "" {
		return 0, nil
	}
	return r.Uint("index")
}

// block answers once the reply's index passes the request's, or the wait is
// over. Every round is admitted afresh, so a revoked token gets nothing more.
func (r *Request) block(consistency cluster.Consistency, after uint64, deadline time.Time) error {
	for {
		if err := r.admit(consistency); err != nil {
			return err
		}
		a, index, err := r.answer()
		if err != nil {
			return err
		}
		if err := r.checkOwnRead(a); err != nil {
			return err
		}
		if index = r.visibleIndex(a, index); index > after || after == 0 || !time.Now().Before(deadline) {
			r.Stamp(index)
			r.deliver(a)
			return nil
		}
		topics := append([]store.Topic{r.route.Watch(r)}, r.alsoWatched()...)
		if len(a.hidden) > 0 {
			topics = append(topics, rightsTopic) // a mended policy takes effect at once
		}
		if err := r.sleep(deadline, topics); err != nil {
			return err
		}
	}
}

func (r *Request) alsoWatched() []store.Topic {
	if r.route.AlsoWatch == nil {
		return nil
	}
	return r.route.AlsoWatch(r)
}

// topicIndex returns the index of the last change to what the route watches.
func (r *Request) topicIndex() uint64 {
	index := r.State.IndexOf(r.route.Watch(r))
	for _, topic := range r.alsoWatched() {
		index = max(index, r.State.IndexOf(topic))
	}
	return index
}

func (r *Request) visibleIndex(a *answer, index uint64) uint64 {
	switch {
	case a.index != 0:
		index = a.index
	case a.unnamed && !a.seen:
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

// park counts a query that waits, until unpark.
func (router *Router) park() error {
	if router.waiting.Add(1) > maxBlocked {
		router.unpark()
		return Errorf(http.StatusTooManyRequests, "%d blocking queries are waiting already", maxBlocked)
	}
	return nil
}

// Park counts the request among the blocking queries until unpark, for a handler that waits by itself.
func (r *Request) Park() (unpark func(), err error) { return r.router.unpark, r.router.park() }

// Blocked returns how many queries are waiting.
func (router *Router) Blocked() int64 { return router.waiting.Load() }

func (router *Router) unpark() { router.waiting.Add(-1) }

func (r *Request) sleep(deadline time.Time, topics []store.Topic) error {
	if err := r.router.park(); err != nil {
		return err
	}
	defer r.router.unpark()
	ctx, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	err := r.router.config.Server.Store().Wait(ctx, r.State, topics...)
	if errors.Is(err, context.DeadlineExceeded) {
		return r.Context().Err()
	}
	return err
}

var (
	headerTrue = []string{"true"}
	headerZero = []string{"0"}
	headerJSON = []string{jsonType}
)

// Stamp sets the headers that clients read from every query's reply. The router
// does so itself for routes with Watch, and for GET routes that are not Local.
func (r *Request) Stamp(index uint64) {
	header, names := r.w.Header(), r.dialect()
	r.values[0] = strconv.FormatUint(index, 10)
	header[names.index] = r.values[:1:1]
	header[names.knownLeader] = headerTrue
	header[names.lastContact] = headerZero
	if server := r.router.config.Server; !r.route.Local && !server.Elected() {
		header.Set(names.knownLeader, strconv.FormatBool(server.Leader() != ""))
		header.Set(names.lastContact, strconv.FormatInt(server.LastContact().Milliseconds(), 10))
	}
}
