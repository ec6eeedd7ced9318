package kv

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"muster/internal/store"
)

// applyOp is the Raft command of the key routes. Its result says whether the op's condition held.
var applyOp = store.NewCommand("kv.op", func(tx *store.Tx, op Op) (bool, error) {
	_, err := op.Apply(tx)
	if errors.Is(err, errUnmet) {
		return false, nil
	}
	return err == nil, err
})

// Apply runs a validated op, and returns the entries that it wrote, fetched or checked.
func (op *Op) Apply(tx *store.Tx) ([]*Entry, error) {
	switch {
	case op.stores():
		return op.put(tx)
	case op.Verb == DeleteTree:
		for _, entry := range slices.Collect(entries.Scan(tx.Snapshot, op.Key)) {
			entries.Delete(tx, entry.Key)
		}
		return nil, nil
	case op.Writes():
		return nil, op.delete(tx)
	}
	return op.Read(tx.Snapshot)
}

const staleIndex = "has another modify index: index is stale"

// put stores op's value. If that would change nothing, the entry keeps its index and no blocking query wakes.
func (op *Op) put(tx *store.Tx) ([]*Entry, error) {
	var stored Entry // the zero entry stands for an absent one, so a CAS with index 0 only creates
	if entry := entries.Get(tx.Snapshot, op.Key); entry != nil {
		stored = *entry
	}
	if op.Verb == CAS && stored.ModifyIndex != op.Index {
		return nil, op.unmet(staleIndex)
	}

	next := stored // readers share the stored row, so change a copy
	next.Key = op.Key
	next.Flags = op.Flags
	next.Value = op.Value
	if err := op.applyLock(tx, &next); err != nil {
		return nil, err
	}

	isNew := stored.ModifyIndex == 0
	if isNew || next.Flags != stored.Flags || next.Session != stored.Session || !bytes.Equal(next.Value, stored.Value) {
		next.Stamp = next.Next(tx)
		entries.Put(tx, &next)
	}
	return []*Entry{&next}, nil
}

// delete removes op's key. It succeeds on a key that does not exist, even with a CAS index.
func (op *Op) delete(tx *store.Tx) error {
	stored := entries.Get(tx.Snapshot, op.Key)
	if op.Verb == DeleteCAS && stored != nil && stored.ModifyIndex != op.Index {
		return op.unmet(staleIndex)
	}
	entries.Delete(tx, op.Key)
	return nil
}

// Read runs an op that does not write, and returns the entries that it fetched or checked.
func (op *Op) Read(s *store.Snapshot) ([]*Entry, error) {
	if op.Verb == GetTree {
		return slices.Collect(entries.Scan(s, op.Key)), nil
	}
	entry := entries.Get(s, op.Key)
	switch {
	case op.Verb == CheckNotExists && entry != nil:
		return nil, op.unmet("exists")
	case op.Verb == CheckNotExists:
		return nil, nil
	case op.Verb == GetOrEmpty && entry == nil:
		entry = &Entry{Key: op.Key}
	case entry == nil:
		return nil, op.unmet("doesn't exist")
	case op.Verb == CheckIndex && entry.ModifyIndex != op.Index:
		return nil, op.unmet("has the modify index %d, not %d", entry.ModifyIndex, op.Index)
	case op.Verb == CheckSession && !strings.EqualFold(entry.Session, op.Session):
		return nil, op.unmet("is not locked by that session")
	}
	return []*Entry{entry}, nil
}
