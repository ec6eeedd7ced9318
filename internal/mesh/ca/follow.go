package ca

import (
	"context"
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
	start   func() // closes wanted
	latest  atomic.Pointer[rootsState]
	changed wait.Signal // fires after each attempt
}

// A rootsState is what the servers last said of the roots. It never changes.
type rootsState struct {
	RootList            // empty until they have answered
	at, since time.Time // of the reply, and of the first reply with this active root
	err       error     // of the attempts since
	lostAt    time.Time // of the first of those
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
	}
	for index := "0"; ctx.Err() == nil; {
		var list RootList
		header, err := f.link.Call(ctx, link.Call{Method: http.MethodGet, Path: rootsPath + "?index=" + index}, &list)
		next, now := *f.latest.Load(), time.Now()
		if err != nil {
			index, next.err, next.lostAt = "0", err, wait.Sooner(next.lostAt, now)
		} else {
			if list.ActiveRootID != next.ActiveRootID {
				next.since = now
			}
			index, next = header.Get(wire.Consul.IndexHeader()), rootsState{RootList: list, at: now, since: next.since}
		}
		f.latest.Store(&next)
		f.changed.Fire()
		if err != nil {
			sleepOrWake(ctx, followRetry, nil, nil)
		}
	}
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

// sleepOrWake returns after d, or sooner if ctx ends or a channel, which may be nil, is closed.
func sleepOrWake(ctx context.Context, d time.Duration, one, other <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-one:
	case <-other:
	case <-ctx.Done():
	}
}
