package ca

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/lib/wait"
)

const followRetry = time.Second

// A Follower keeps an agent's copy of the roots current, with one blocking query that starts when it is first needed.
type Follower struct {
	link    *link.Link
	started chan struct{}
	start   func() // closes started
	latest  atomic.Pointer[rootsState]
	changed wait.Signal // fires after each attempt
}

// A rootsState is the outcome of the latest queries for the roots. It never changes.
type rootsState struct {
	RootList           // empty until the servers have answered
	at       time.Time // of the last reply
	since    time.Time // of the first reply with this active root
	err      error     // of the last attempt, if it failed
	lostAt   time.Time // of the first failed attempt since the last reply
}

// NewFollower returns a Follower that does nothing until Run.
func NewFollower(servers *link.Link) *Follower {
	f := &Follower{link: servers, started: make(chan struct{})}
	f.start = sync.OnceFunc(func() { close(f.started) })
	f.latest.Store(new(rootsState))
	return f
}

// Run follows the roots until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	select {
	case <-f.started:
	case <-ctx.Done():
		return
	}
	_ = link.Follow(ctx, link.Query[uint64]{Fetch: f.fetch, Retry: wait.NewBackoff(followRetry, followRetry)}) // it ends only with ctx
}

// fetch queries the roots once, and publishes the outcome even if that is an error.
func (f *Follower) fetch(ctx context.Context, after uint64) (uint64, error) {
	var list RootList
	header, err := f.link.Call(ctx, link.Call{Method: http.MethodGet, Path: fmt.Sprintf("%s?index=%d", rootsPath, after)}, &list)
	now := time.Now()
	next := *f.latest.Load()
	if err != nil {
		next.err = err
		next.lostAt = wait.Sooner(next.lostAt, now)
	} else {
		if list.ActiveRootID != next.ActiveRootID {
			next.since = now
		}
		next = rootsState{RootList: list, at: now, since: next.since}
	}
	f.latest.Store(&next)
	f.changed.Fire()
	return wire.Consul.IndexOf(header), err
}

// get returns the latest roots. If there are none yet, it waits for one attempt.
func (f *Follower) get(ctx context.Context) (*rootsState, error) {
	attempted := f.changed.Next()
	f.start()
	if f.latest.Load().TrustDomain == "" {
		select {
		case <-attempted:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	seen := f.latest.Load()
	if seen.TrustDomain == "" {
		return nil, seen.err
	}
	return seen, nil
}

// sleepOrWake returns after d, or sooner if ctx ends or either channel is closed. The channels may be nil.
func sleepOrWake(ctx context.Context, d time.Duration, one, other <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-one:
	case <-other:
	case <-ctx.Done():
	}
}
