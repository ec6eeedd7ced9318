// Package store holds the replicated state: copy-on-write tables with one
// writer and readers that take no lock. It knows no feature.
//
// Features declare their tables and commands as package variables, so every
// server built from this module applies every command. Commands are the only
// writers. After each batch of them the store publishes an immutable [Snapshot]
// and wakes whoever waits on a [Topic] that the batch touched.
package store

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tidwall/btree"
)

// A tree holds the rows of one table or index, as pointers.
type tree = btree.Map[string, any]

// A Snapshot is the state at one index. Every reader sees the same rows: to
// change one, store a modified copy.
type Snapshot struct {
	// Index counts the commands that changed something. It starts at 1 and never goes back.
	Index uint64
	// Level is the cluster's feature level. It starts at Level1 and never goes back.
	Level Level

	trees []*tree
	marks *btree.Map[string, uint64] // the last index at which each topic was touched
	floor uint64                     // stands in for every mark that is absent
}

func emptySnapshot() *Snapshot {
	s := &Snapshot{Index: 1, Level: Level1, floor: 1, marks: new(btree.Map[string, uint64]), trees: make([]*tree, schema.trees)}
	for i := range s.trees {
		s.trees[i] = new(tree)
	}
	return s
}

// A Store is one server's copy of the state.
type Store struct {
	published atomic.Pointer[Snapshot]
	watches   watches

	writer sync.Mutex
	draft  *Snapshot // guarded by writer; shares unchanged nodes with published
	// Guarded by writer too. observed is by tree, and nil while there is no observer.
	observer Observer
	observed []bool
}

// New returns an empty store.
func New() *Store {
	s := new(Store)
	s.Replace(emptySnapshot())
	return s
}

// Snapshot returns the latest published state.
func (s *Store) Snapshot() *Snapshot { return s.published.Load() }

// Replace takes ownership of a decoded snapshot, makes it the whole state and wakes every waiter.
func (s *Store) Replace(state *Snapshot) {
	s.writer.Lock()
	defer s.writer.Unlock()
	s.draft = state
	s.publish(slices.Repeat([]bool{true}, len(state.trees)))
	if s.observer != nil {
		s.observer.Replaced(s.Snapshot())
	}
	s.watches.wakeAll()
}

// Wake ends every Wait, so that the waiters look at their circumstances again.
func (s *Store) Wake() { s.watches.wakeAll() }

// publish shows readers the draft, in which the dirty trees have changed.
func (s *Store) publish(dirty []bool) {
	next := *s.draft
	next.marks = s.draft.marks.Copy()
	next.trees = make([]*tree, len(dirty))
	for i, changed := range dirty {
		if changed {
			next.trees[i] = s.draft.trees[i].Copy()
		} else {
			next.trees[i] = s.Snapshot().trees[i]
		}
	}
	s.published.Store(&next)
}
