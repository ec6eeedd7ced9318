// Package store holds the replicated state: copy-on-write tables with one writer, and readers that
// take no lock. It knows nothing of keys, services or jobs. The packages that do declare their
// tables and commands as package variables, so every server built from this module applies every command.
//
// # The path of a write
//
// Commands are the only writers.
//
//  1. A handler on the leader calls [Command.Run]. That encodes the argument as a [Call], and
//     passes the call to a [Log], which in a running agent is a *cluster.Server.
//  2. The Log puts the waiting calls into one Raft log entry with [Snapshot.EncodeEntry], and Raft
//     commits the entry. The comment of package cluster describes this step.
//  3. Every server passes the committed entry to [Store.Apply]. That runs each call's command in a [Tx],
//     on a draft of the state that no reader can see. [Table.Put] and [Table.Delete] update the table's indexes,
//     run its hooks and touch its [Topic]. The changes of a command that returns an error are undone.
//  4. Apply publishes the draft as the next immutable [Snapshot], tells the [Observer], and
//     wakes the callers of [Store.Wait] whose topics were touched.
//  5. The leader's Log returns the command's result to Run. So a read on the leader that starts after Run has returned sees the write.
//
// # Reads
//
// A reader calls [Store.Snapshot] and looks rows up in the result. A blocking query reports
// [Snapshot.IndexOf] its topic, and waits for the next change with [Store.Wait].
//
// # Versions
//
// A [Level] says which commands, tables and fields every server knows. A write that uses a [Feature]
// above the cluster's level is refused before it reaches the log.
package store

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tidwall/btree"
)

// A tree holds the rows of one table or index, as pointers.
type tree = btree.Map[string, any]

// treeDegree gives a node up to 31 rows. A write copies each node on its path, so a larger degree makes more garbage, and a smaller one a deeper tree.
const treeDegree = 16

// A Snapshot is the state at one index. Every reader sees the same rows: to
// change one, store a modified copy.
type Snapshot struct {
	// Index counts the commands that changed something. It starts at 1 and never goes back.
	Index uint64
	// Level is the cluster's feature level. It starts at Level1 and never goes back.
	Level Level

	trees        []*tree
	topicIndexes *btree.Map[string, uint64] // the last index at which each topic was touched, by name
	floor        uint64                     // the index of every topic that has no entry above
}

func emptySnapshot() *Snapshot {
	s := &Snapshot{Index: 1, Level: Level1, floor: 1, topicIndexes: new(btree.Map[string, uint64]), trees: make([]*tree, schema.trees)}
	for i := range s.trees {
		s.trees[i] = btree.NewMap[string, any](treeDegree)
	}
	return s
}

// A Store is one server's copy of the state.
type Store struct {
	published atomic.Pointer[Snapshot]
	watches   watches

	writer sync.Mutex
	draft  *Snapshot    // guarded by writer; shares unchanged nodes with published
	undo   []undoRecord // guarded by writer; an empty log for the next Tx to use again
	// writer guards these too. observed says which trees the observer follows, and is nil while there is no observer.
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

// Wake makes every Wait return, so that each caller checks again whether it should go on waiting here.
func (s *Store) Wake() { s.watches.wakeAll() }

// publish makes a copy of the draft the latest snapshot. dirty says which trees have changed since the previous one.
func (s *Store) publish(dirty []bool) {
	next := *s.draft
	next.topicIndexes = s.draft.topicIndexes.Copy()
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
