// Package ttl is the leader's table of deadlines for what must be renewed in time: Consul
// sessions, the locks on Nomad variables, and the heartbeats of Nomad nodes.
//
// The table is not replicated, so a renewal costs no Raft write. A new leader starts
// with an empty table, and gives every key a whole TTL when it first sees the key.
package ttl

import (
	"iter"
	"maps"
	"sync"
	"time"
)

// A Lease is how long a key lasts.
type Lease struct {
	// TTL is the time that a key gets if the table has no deadline for it.
	TTL time.Duration
	// Delay is how long after its deadline the key expires.
	Delay time.Duration
}

// A Table holds a deadline for each key. The zero Table is empty, and safe for concurrent use.
type Table[K comparable] struct {
	// KeepUntilDeadline makes Sweep keep a key that is not live until its deadline has passed.
	// It is for keys that get their deadline before the write that makes them live.
	KeepUntilDeadline bool

	mu      sync.Mutex
	entries map[K]*entry
	sweeps  uint64
}

type entry struct {
	deadline time.Time
	expired  bool   // Sweep has returned the key
	liveAt   uint64 // the last sweep that found the key live
}

// Reset forgets every deadline. Call it when a server becomes the leader.
func (t *Table[K]) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.entries = nil
}

// Len returns the number of keys that have a deadline.
func (t *Table[K]) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.entries)
}

// Set gives a key a deadline, even if the key has expired.
func (t *Table[K]) Set(key K, deadline time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.set(key, deadline)
}

// Renew gives a key a deadline, and reports whether it did. It refuses a key that Sweep
// has returned, because the write that ends the key may be under way.
func (t *Table[K]) Renew(key K, deadline time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[key]; e != nil && e.expired {
		return false
	}
	t.set(key, deadline)
	return true
}

func (t *Table[K]) set(key K, deadline time.Time) *entry {
	if t.entries == nil {
		t.entries = map[K]*entry{}
	}
	e := &entry{deadline: deadline}
	t.entries[key] = e
	return e
}

// Overdue reports whether a key's deadline has passed. A key that has none is not overdue.
func (t *Table[K]) Overdue(key K, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entries[key]
	return e != nil && now.After(e.deadline)
}

// Sweep returns up to limit keys that have expired, and returns them again for as long as
// they are live. It gives a deadline to each live key that has none, and forgets the other keys.
//
// live yields each key that the replicated state holds, once. It runs under the table's lock, and
// should take its snapshot then, so that the snapshot holds every key that has been renewed.
func (t *Table[K]) Sweep(now time.Time, limit int, live iter.Seq2[K, Lease]) (expired []K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweeps++
	count := 0
	for key, lease := range live {
		count++
		e := t.entries[key]
		if e == nil {
			e = t.set(key, now.Add(lease.TTL))
		} else if len(expired) < limit && (e.expired || now.After(e.deadline.Add(lease.Delay))) {
			e.expired = true
			expired = append(expired, key)
		}
		e.liveAt = t.sweeps
	}
	if len(t.entries) > count {
		maps.DeleteFunc(t.entries, func(_ K, e *entry) bool {
			return e.liveAt != t.sweeps && (!t.KeepUntilDeadline || now.After(e.deadline))
		})
	}
	return expired
}
