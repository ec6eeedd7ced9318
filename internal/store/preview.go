package store

import (
	"time"

	"github.com/tidwall/btree"
)

// Preview returns the state that a change would make of s, with its hooks. Nothing is logged or published.
func (s *Snapshot) Preview(now time.Time, change func(*Tx) error) (*Snapshot, error) {
	next := *s
	next.topicIndexes = copyShared(s.topicIndexes)
	next.trees = make([]*tree, len(s.trees))
	for i, rows := range s.trees {
		next.trees[i] = copyShared(rows)
	}
	tx := &Tx{Snapshot: &next, Now: now, Previewing: true, dirty: make([]bool, len(s.trees))}
	_, err := tx.run(func(tx *Tx) (any, error) { return nil, change(tx) })
	return &next, err
}

// copyShared copies a tree that others may be reading. Copy writes to its receiver, so it is given one of its own.
func copyShared[V any](rows *btree.Map[string, V]) *btree.Map[string, V] {
	own := *rows
	return own.Copy()
}
