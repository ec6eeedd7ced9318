// Package kv is the key/value store, with check-and-set and session locks.
package kv

import (
	"slices"
	"time"

	"muster/internal/consul/session"
	"muster/internal/store"
)

// An Entry is a key with its value.
type Entry struct {
	LockIndex uint64 `cbor:",omitempty"` // how often the key has been locked
	Key       string
	Flags     uint64 `cbor:",omitempty"`
	Value     []byte
	Session   string `json:",omitempty"` // the holder of its lock
	store.Stamp
}

var (
	entries = store.NewTable("kv", func(e *Entry) string { return e.Key })
	locked  = store.NewIndex(entries, func(e *Entry) []string {
		if e.Session == "" {
			return nil
		}
		return []string{e.Session}
	})
)

// topics is the start of each key's topic.
const topics = "kv/"

// A delay keeps a key from being locked until its last holder, whose session
// ended, has had time to notice.
type delay struct {
	Key   string
	Until time.Time
}

var (
	delays        = store.NewTable("lock-delays", func(d *delay) string { return d.Key })
	delaysInOrder = store.NewIndex(delays, func(d *delay) []string { return []string{d.Until.UTC().Format(time.DateTime)} })
)

func init() {
	entries.OnChange("10-topics", func(tx *store.Tx, before, after *Entry) {
		if after == nil {
			after = before
		}
		tx.Touch(topics + after.Key)
	})
	session.Sessions.OnChange("10-free-locks", func(tx *store.Tx, before, after *session.Session) {
		if after == nil {
			freeLocks(tx, before)
		}
	})
}

func freeLocks(tx *store.Tx, ended *session.Session) {
	var over []string
	for d := range delaysInOrder.Scan(tx.Snapshot, "") {
		if d.Until.After(tx.Now) {
			break
		}
		over = append(over, d.Key)
	}
	for _, key := range over {
		delays.Delete(tx, key)
	}
	for _, held := range slices.Collect(locked.Find(tx.Snapshot, ended.ID)) {
		if ended.Behavior == session.Delete {
			entries.Delete(tx, held.Key)
		} else {
			freed := *held
			freed.Session, freed.Stamp = "", held.Next(tx)
			entries.Put(tx, &freed)
		}
		if ended.LockDelay > 0 {
			delays.Put(tx, &delay{held.Key, tx.Now.Add(min(ended.LockDelay, session.MaxLockDelay))})
		}
	}
}
