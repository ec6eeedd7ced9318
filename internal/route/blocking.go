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

// run takes a request from its parameters to its reply.
func (r *Request) run() error {
	if r.ContentLength > r.route.MaxBody {
		return r.tooLarge()
	}
	if r.ContentLength < 0 {
		r.Body = cappedBody{http.MaxBytesReader(nil, r.Body, r.route.MaxBody), r.Body}
	}
	if err := r.checkScope(); err != nil {
		return err
	}
	consistency, err := r.consistency()
	if err != nil {
		return err
	}
	if r.route.Watch != nil {
		return r.block(consistency)
	}
	if err := r.admit(consistency); err != nil {
		return err
	}
	a, err := r.evaluate()
	if err != nil {
		return err
	}
	if !r.route.Local && r.Method == http.MethodGet {
		r.Stamp(r.State.Index)
	}
	r.deliver(a)
	return nil
}

// admit takes a snapshot, finds the caller and checks the route's Needs.
func (r *Request) admit(consistency cluster.Consistency) error {
	server := r.router.config.Server
	if !r.route.Local {
		if err := server.Await(r.Context(), consistency); err != nil {
			return err
		}
	}
	// The caller is resolved second, so that its rights are no older than the rows.
	r.State, r.view = server.Store().Snapshot(), view{}
	if r.route.Public != "" {
		return nil
	}
	if err := r.Identify(); err != nil {
		return err
	}
	return r.guard()
}

// Readmit renews the caller and checks the route's Needs again. A handler that
// waits or streams by itself calls it before each delivery.
func (r *Request) Readmit() error { return r.admit(cluster.Stale) }

// Wait returns how long a blocking query may wait, with the jitter that keeps
// clients that started together from returning together.
func (r *Request) Wait() (time.Duration, error) {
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
	wait = min(wait, r.router.config.MaxWait)
	return wait + rand.N(wait/16+1), nil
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
func (r *Request) block(consistency cluster.Consistency) error {
	after, err := r.Index()
	if err != nil {
		return err
	}
	wait, err := r.Wait()
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(wait); ; {
		if err := r.admit(consistency); err != nil {
			return err
		}
		topic := r.route.Watch(r)
		index := r.State.IndexOf(topic)
		a, err := r.answer(index)
		if err != nil {
			return err
		}
		if index = r.visibleIndex(a, index); index > after || !time.Now().Before(deadline) {
			r.Stamp(index)
			r.deliver(a)
			return nil
		}
		topics := []store.Topic{topic}
		if len(a.hidden) > 0 {
			topics = append(topics, rightsTopic) // a mended policy takes effect at once
		}
		if err := r.sleep(deadline, topics); err != nil {
			return err
		}
	}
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
	return index
}

func (r *Request) sleep(deadline time.Time, topics []store.Topic) error {
	defer r.router.waiting.Add(-1)
	if r.router.waiting.Add(1) > maxBlocked {
		return Errorf(http.StatusTooManyRequests, "%d blocking queries are waiting already", maxBlocked)
	}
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
)

// Stamp sets the headers that clients read from every query's reply. The router
// does so itself for routes with Watch, and for GET routes that are not Local.
func (r *Request) Stamp(index uint64) {
	header := r.w.Header()
	header["X-Consul-Index"] = []string{strconv.FormatUint(index, 10)}
	header["X-Consul-Knownleader"] = headerTrue
	header["X-Consul-Lastcontact"] = headerZero
	if r.Query.Has("stale") && r.router.config.Server.Leader() == "" {
		header.Set("X-Consul-Knownleader", "false")
	}
}
