package local

import (
	"context"
	"math/rand/v2"
	"time"

	"muster/internal/acl"
	"muster/internal/lib/wait"
)

const (
	// fullSyncInterval, plus up to a quarter of jitter, is the time between full
	// passes. Only a full pass retries refused entries, undoes what others did to entries
	// that have not changed here, and removes from the catalog the entries on this node that the agent never had.
	fullSyncInterval = time.Minute
	// After a pass that failed, the pause before the next grows from firstRetry to lastRetry.
	firstRetry     = 50 * time.Millisecond
	lastRetry      = 2 * time.Second
	syncWait       = 2 * time.Second // how long a request waits for its change to reach the catalog
	parallelWrites = 32
)

// syncProgress is how far the sync has come. Each change raises wanted, and a pass that succeeds raises done to what wanted was at its start.
type syncProgress struct {
	wanted, done uint64
	full         bool    // the next pass is to be a full one
	changes      changes // what the next pass covers, unless it is a full one
	failure      error   // of the last pass
	passEnded    wait.Signal
	compared     bool // a pass has read the catalog
}

// syncState is what became of the last attempt to put an entry in the catalog.
type syncState struct {
	settled bool  // the catalog has taken or rejected the entry as it now stands
	failure error // why it is not there
	edited  bool  // the service was registered since it last reached the catalog, so its own tags win
}

func (s *syncState) rejected() bool { return s.settled && s.failure != nil }

// Resync asks for a full pass, as after a restore or a change of token.
func (r *Registry) Resync() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress.full = true
	r.requestSync()
}

func (r *Registry) requestSync() {
	r.progress.wanted++
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// awaitSync returns when a pass has covered that change, or the catalog is out of reach or slow.
func (r *Registry) awaitSync(ctx context.Context, change uint64) {
	ctx, cancel := context.WithTimeout(ctx, syncWait)
	defer cancel()
	for ctx.Err() == nil {
		r.mu.Lock()
		over := r.progress.done >= change || r.progress.failure != nil
		passEnded := r.progress.passEnded.Next()
		r.mu.Unlock()
		if over {
			return
		}
		select {
		case <-passEnded:
		case <-ctx.Done():
		}
	}
}

// token returns the secret that an entry is synced with. An empty one means the default slot.
func (r *Registry) token(own acl.Secret, fromFile bool) acl.Secret {
	if own == "" && fromFile {
		return r.config.FileToken()
	}
	return own
}

// keepInSync is the anti-entropy loop. It runs a pass after each change, after a failed pass, and every fullSyncInterval.
func (r *Registry) keepInSync() {
	periodic := time.NewTicker(fullSyncInterval + rand.N(fullSyncInterval/4))
	defer periodic.Stop()
	var retry <-chan time.Time
	retries := wait.NewBackoff(firstRetry, lastRetry)
	for {
		select {
		case <-periodic.C:
			r.Resync()
			continue
		case <-retry:
		case <-r.wake:
		case <-r.running.Done():
			return
		}
		p := &syncPass{Registry: r}
		err := p.run(r.running)
		if r.running.Err() != nil {
			return
		}
		r.mu.Lock()
		r.progress.failure = err
		if err != nil {
			pause := retries.Next()
			if pause < lastRetry && 2*pause >= lastRetry { // warn once, and not during the moment that joining takes
				r.config.Logger.Warn("cannot sync with the catalog, and will keep trying", "error", err)
			}
			retry = time.After(pause)
			r.progress.full = true
		} else {
			retry = nil
			retries.Reset()
			r.progress.done = p.covers
		}
		r.progress.passEnded.Fire()
		r.mu.Unlock()
	}
}
