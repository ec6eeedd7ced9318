package variable

import (
	"cmp"
	"context"
	"crypto/subtle"
	"maps"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/store"
)

const (
	minTTL, maxTTL = 10 * time.Second, 24 * time.Hour // maxTTL bounds the delay too
	maxLockID      = 128
	grace          = 2 // as in Nomad, a lock can be renewed for twice its TTL
	sweepEvery     = 250 * time.Millisecond
	maxPerSweep    = 1024
)

// A Lock keeps a variable for whoever knows its ID.
type Lock struct {
	ID         acl.Secret
	TTL, Delay time.Duration
	Index      uint64 // of the write that acquired it, which no other lock shares
}

var locked = store.NewIndex(Table, func(v *Variable) []string {
	if v.Lock == nil {
		return nil
	}
	return []string{""}
})

func newLock(asked *api.VariableLock) (*Lock, error) {
	asked = cmp.Or(asked, new(api.VariableLock))
	ttl, badTTL := time.ParseDuration(cmp.Or(asked.TTL, "0"))
	delay, badDelay := time.ParseDuration(cmp.Or(asked.LockDelay, "0"))
	l := &Lock{ID: acl.Secret(cmp.Or(asked.ID, uuid.NewString())), TTL: cmp.Or(ttl, api.DefaultLockTTL), Delay: cmp.Or(delay, api.DefaultLockDelay)}
	switch {
	case badTTL != nil || l.TTL < minTTL || l.TTL > maxTTL:
		return nil, wire.BadRequest("TTL must be between 10 seconds and 24 hours, as in 15s, not %.64q", asked.TTL)
	case badDelay != nil || l.Delay < 0 || l.Delay > maxTTL:
		return nil, wire.BadRequest("LockDelay must be between 0 and 24 hours, as in 15s, not %.64q", asked.LockDelay)
	case len(l.ID) > maxLockID:
		return nil, wire.BadRequest("a lock's ID may be at most %d bytes long", maxLockID)
	}
	return l, nil
}

func (l *Lock) heldBy(id acl.Secret) bool {
	return l != nil && subtle.ConstantTimeCompare([]byte(l.ID), []byte(id)) == 1
}

// A claim is what a lock's holder shows.
type claim struct {
	Ref
	ID acl.Secret
}

func (c claim) find(s *store.Snapshot) (*Variable, error) {
	switch v := Table.Get(s, c.key()); {
	case v == nil:
		return nil, errNotFound
	case !v.Lock.heldBy(c.ID):
		return nil, errNotHeld
	default:
		return v, nil
	}
}

var errNotHeld = &conflict{reason: "no lock with that ID is held on the variable"}

func unlock(tx *store.Tx, v Variable) *Variable {
	v.Lock, v.Stamp = nil, v.Next(tx)
	Table.Put(tx, &v)
	return &v
}

var release = store.NewCommand("variable-lock-release", func(tx *store.Tx, c claim) (*Variable, error) {
	v, err := c.find(tx.Snapshot)
	if err != nil {
		return nil, err
	}
	return unlock(tx, *v), nil
})

// A lease names one acquisition of a lock.
type lease struct {
	Ref
	Index uint64
}

func (l lease) find(s *store.Snapshot) *Variable {
	if v := Table.Get(s, l.key()); v != nil && v.Lock != nil && v.Lock.Index == l.Index {
		return v
	}
	return nil
}

var expire = store.NewCommand("variable-lock-expire", func(tx *store.Tx, overdue []lease) (struct{}, error) {
	for _, l := range overdue {
		if v := l.find(tx.Snapshot); v != nil {
			unlock(tx, *v)
		}
	}
	return struct{}{}, nil
})

// leases are the leader's memory of when each lock runs out. They are not
// replicated: a new leader gives every lock its whole time again.
type leases struct {
	mu        sync.Mutex
	deadlines map[lease]time.Time
}

func (ls *leases) reset() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.deadlines = map[lease]time.Time{}
}

// renew reports false if it comes too late.
func (ls *leases) renew(v *Variable, now time.Time) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := lease{v.Ref, v.Lock.Index}
	if deadline, known := ls.deadlines[l]; known && now.After(deadline) {
		return false
	}
	ls.deadlines[l] = now.Add(grace * v.Lock.TTL)
	return true
}

// overdue returns locks that have run out, and whose delay is over too.
func (ls *leases) overdue(from *store.Store, now time.Time) (overdue []lease) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	s := from.Snapshot() // under the lock, so that it holds every lock that was renewed
	maps.DeleteFunc(ls.deadlines, func(l lease, _ time.Time) bool { return l.find(s) == nil })
	for v := range locked.Scan(s, "") {
		l := lease{v.Ref, v.Lock.Index}
		if deadline, known := ls.deadlines[l]; !known {
			ls.deadlines[l] = now.Add(grace * v.Lock.TTL)
		} else if now.After(deadline.Add(v.Lock.Delay)) && len(overdue) < maxPerSweep {
			overdue = append(overdue, l)
		}
	}
	return overdue
}

func (svc *Service) sweep(ctx context.Context) error {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		if overdue := svc.leases.overdue(svc.ring.Server.Store(), svc.ring.Server.Clock().Now()); overdue != nil {
			if _, err := expire.Run(ctx, svc.ring.Server, overdue); err != nil {
				return err
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}
