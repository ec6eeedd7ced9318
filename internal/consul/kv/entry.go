package kv

import (
	"cmp"

	"muster/internal/store"
)

// An Entry is a key with its value. It is a row of the table entries.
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
		tx.Touch(topicPrefix + cmp.Or(after, before).Key)
	})
}
