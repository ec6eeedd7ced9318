package kv

import (
	"slices"
	"strings"
	"time"

	"muster/internal/api/wire"
	"muster/internal/consul/session"
	"muster/internal/store"
)

// A lockDelay keeps a key from being locked until its last holder, whose session
// ended, has had time to notice.
type lockDelay struct {
	Key   string
	Until time.Time
}

var (
	lockDelays      = store.NewTable("lock-delays", func(d *lockDelay) string { return d.Key })
	lockDelaysByEnd = store.NewIndex(lockDelays, func(d *lockDelay) []string { return []string{d.Until.UTC().Format(time.DateTime)} })
)

func init() {
	session.Sessions.OnChange("10-free-locks", func(tx *store.Tx, before, after *session.Session) {
		if after == nil {
			releaseLocks(tx, before)
		}
	})
}

func deleteEndedLockDelays(tx *store.Tx) {
	var ended []string
	for d := range lockDelaysByEnd.Scan(tx.Snapshot, "") {
		if d.Until.After(tx.Now) {
			break
		}
		ended = append(ended, d.Key)
	}
	for _, key := range ended {
		lockDelays.Delete(tx, key)
	}
}

// releaseLocks releases or deletes the keys that an ended session held, as its Behavior says, and starts their lock delays.
func releaseLocks(tx *store.Tx, ended *session.Session) {
	deleteEndedLockDelays(tx) // only this function adds delays, so no timer is needed to bound them
	for _, held := range slices.Collect(entriesBySession.Find(tx.Snapshot, ended.ID)) {
		if ended.Behavior == session.Delete {
			entries.Delete(tx, held.Key)
		} else {
			released := *held
			released.Session = ""
			released.Stamp = held.Next(tx)
			entries.Put(tx, &released)
		}
		if ended.LockDelay > 0 {
			lockDelays.Put(tx, &lockDelay{held.Key, tx.Now.Add(min(ended.LockDelay, session.MaxLockDelay))})
		}
	}
}

// applyLock acquires or releases the lock of an entry that is about to be stored, if op's verb is one for that.
func (op *Op) applyLock(tx *store.Tx, entry *Entry) error {
	if op.Verb != Lock && op.Verb != Unlock {
		return nil
	}
	id := strings.ToLower(op.Session)
	switch {
	case id == "":
		return wire.BadRequest("missing session")
	case op.Verb == Unlock && entry.Session != id:
		return op.unmet("is not locked by that session")
	case op.Verb == Unlock:
		entry.Session = ""
	case session.Get(tx.Snapshot, id) == nil:
		return wire.BadRequest("invalid session %.64q", op.Session)
	case entry.Session == "":
		if d := lockDelays.Get(tx.Snapshot, op.Key); d != nil && d.Until.After(tx.Now) {
			return op.unmet("is in its lock delay")
		}
		entry.Session = id
		entry.LockIndex++
	case entry.Session != id:
		return op.unmet("is locked by another session")
	}
	return nil
}
