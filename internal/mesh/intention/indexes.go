package intention

import (
	"bytes"
	"encoding/json"

	"muster/internal/mesh/entry"
	"muster/internal/store"
)

// sourceIndexes holds the ModifyIndex of each of a destination's intentions. They are kept beside the
// entry, since client agents and other datacenters read entries, and those at level 1 could not read a new field.
type sourceIndexes struct {
	Destination string
	BySource    map[string]uint64
}

var indexes = store.NewTable("intention-indexes", func(row *sourceIndexes) string { return row.Destination }).Since(store.Level2)

// modifyIndex returns the index of an intention's last change. Until its entry first changes at level 2, that is the entry's.
func modifyIndex(s *store.Snapshot, e *entry.Entry, source string) uint64 {
	if row := indexes.Get(s, e.Name); row != nil {
		return row.BySource[source]
	}
	return e.ModifyIndex
}

func init() { entry.OnIntentionsChange(store.Level2, "30-intention-indexes", updateIndexes) }

func updateIndexes(tx *store.Tx, before, after *entry.Entry) {
	if after == nil {
		indexes.Delete(tx, before.Name)
		return
	}
	old := map[string]entry.Source{}
	for _, source := range before.Sources() {
		old[source.Name] = source
	}
	row := sourceIndexes{after.Name, map[string]uint64{}}
	for _, source := range after.Sources() {
		row.BySource[source.Name] = tx.Index
		if was, existed := old[source.Name]; existed && isSame(was, source) {
			row.BySource[source.Name] = modifyIndex(tx.Snapshot, before, source.Name)
		}
	}
	indexes.Put(tx, &row)
}

func isSame(a, b entry.Source) bool { return bytes.Equal(contentOf(a), contentOf(b)) }

// contentOf returns what users write of an intention, in a form that is the same after a restore and in every datacenter.
func contentOf(s entry.Source) json.RawMessage {
	s.LegacyCreateTime = nil
	s.LegacyUpdateTime = nil
	encoded, _ := json.Marshal(s) // it is what the routes send
	return encoded
}
