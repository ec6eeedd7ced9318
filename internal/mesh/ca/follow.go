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
	wanted  chan struct{}
	want    func() // closes wanted
	latest  atomic.Pointer[sighting]
	changed wait.Signal // fires after each attempt
}

// A sighting is what the servers last said of the roots. It never changes.
type sighting struct {
	RootList            // empty until they have answered
	at, since time.Time // of the reply, and of the first reply with this active root
	err       error     // of the attempts since
	lostAt    time.Time // of the first of those
}

// NewFollower returns a Follower that does nothing until Run.
func NewFollower(servers *link.Link) *Follower {
	f := &Follower{link: servers, wanted: make(chan struct{})}
	f.want = sync.OnceFunc(func() { close(f.wanted) })
	f.latest.Store(new(sighting))
	return f
}

// Run follows the roots until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	select {
	case <-f.wanted:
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
			index, next = header.Get(wire.Consul.IndexHeader()), sighting{RootList: list, at: now, since: next.since}
		}
		f.latest.Store(&next)
		f.changed.Fire()
		if err != nil {
			sleep(ctx, followRetry, nil, nil)
		}
	}
}

// get returns the latest roots. If there are none yet, it waits for one attempt.
func (f *Follower) get(ctx context.Context) (*sighting, error) {
	attempted := f.changed.Next()
	f.want()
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

// sleep returns after d, or sooner if ctx ends or a channel, which may be nil, is closed.
func sleep(ctx context.Context, d time.Duration, one, other <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-one:
	case <-other:
	case <-ctx.Done():
	}
}
