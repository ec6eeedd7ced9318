package variable

import (
	"cmp"
	"crypto/subtle"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/store"
)

const (
	minTTL    = 10 * time.Second
	maxTTL    = 24 * time.Hour // it bounds the delay too
	maxLockID = 128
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

// A lockRequest names a variable and the ID of its lock, to renew or release the lock.
type lockRequest struct {
	Ref
	ID acl.Secret
}

func (c lockRequest) find(s *store.Snapshot) (*Variable, error) {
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
	v.Lock = nil
	v.Stamp = v.Next(tx)
	Table.Put(tx, &v)
	return &v
}

var release = store.NewCommand("variable-lock-release", func(tx *store.Tx, c lockRequest) (*Variable, error) {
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
