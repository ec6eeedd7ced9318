package entry

import (
	"cmp"
	"reflect"

	"muster/internal/api/wire"
	"muster/internal/store"
)

// maxEntries bounds the entries of all kinds together.
const maxEntries = 1 << 16

// save writes e over the entry of its name, unless that would change nothing.
func save(tx *store.Tx, e *Entry) error {
	old := e.Kind.Get(tx.Snapshot, e.Name)
	if old == nil && entries.Len(tx.Snapshot) >= maxEntries {
		return wire.Conflict("There are %d config entries already, which is the limit", maxEntries)
	}
	e.Stamp = cmp.Or(old, new(Entry)).Stamp
	if !reflect.DeepEqual(e, old) {
		e.Stamp = e.Next(tx)
		entries.Put(tx, e)
	}
	return nil
}

// writeArgs are the arguments of a put or a delete.
type writeArgs struct {
	Entry *Entry
	// CAS, unless nil, is the ModifyIndex that the stored entry must have. 0 requires that there is no such entry.
	CAS *uint64
}

func (w writeArgs) casHolds(s *store.Snapshot) bool {
	return w.CAS == nil || *w.CAS == cmp.Or(w.Entry.Kind.Get(s, w.Entry.Name), new(Entry)).ModifyIndex
}

var put = store.NewCommand("config.put", func(tx *store.Tx, w writeArgs) (bool, error) {
	if !w.casHolds(tx.Snapshot) {
		return false, nil
	}
	if err := checkConflicts(tx.Snapshot, w.Entry, false); err != nil {
		return false, err
	}
	return true, replace(tx, w.Entry)
})

func replace(tx *store.Tx, e *Entry) error {
	if beforePut := kinds[e.Kind].beforePut; beforePut != nil {
		beforePut(tx.Snapshot, e)
	}
	return save(tx, e)
}

var remove = store.NewCommand("config.delete", func(tx *store.Tx, w writeArgs) (bool, error) {
	if !w.casHolds(tx.Snapshot) {
		return false, nil
	}
	if err := checkConflicts(tx.Snapshot, w.Entry, true); err != nil {
		return false, err
	}
	entries.Delete(tx, store.Key(string(w.Entry.Kind), w.Entry.Name))
	return true, nil
})
