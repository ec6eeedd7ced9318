// Package kv is the key/value store, with check-and-set and session locks.
package kv

import (
	"muster/internal/consul/session"
	"muster/internal/store"
)

// An Entry is a key with its value.
type Entry struct {
	LockIndex uint64 `cbor:",omitempty"` // how often the key has been locked
	Key       string
	Flags     uint64 `cbor:",omitempty"`
	Value     []byte
	Session   string `json:",omitempty"` // the session that holds its lock
	store.Stamp
}

var (
	entries          = store.NewTable("kv", func(e *Entry) string { return e.Key })
	entriesBySession = store.NewIndex(entries, func(e *Entry) []string {
		if e.Session == "" {
			return nil
		}
		return []string{e.Session}
	})
)

// topicPrefix, followed by a key, is the topic that every change to that key touches.
const topicPrefix = "kv/"

func init() {
	entries.OnChange("10-topics", func(tx *store.Tx, before, after *Entry) {
		if after == nil {
			after = before
		}
		tx.Touch(topicPrefix + after.Key)
	})
	session.Sessions.OnChange("10-free-locks", func(tx *store.Tx, before, after *session.Session) {
		if after == nil {
			releaseLocks(tx, before)
		}
	})
}
