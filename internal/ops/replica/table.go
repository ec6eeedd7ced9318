// Package replica copies the primary datacenter's shared rows to the others.
//
// A secondary's leader keeps one blocking query open on the primary's leader. Each answer has the rows that
// changed and the keys of all rows, and is authorised whole, so a missing key can only mean a deletion.
package replica

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"muster/internal/store"
)

// topic is touched by every change to a shared row.
const topic = "replicated"

// LastChange returns the index of the last change to a shared row.
func LastChange(s *store.Snapshot) uint64 { return s.IndexOf(store.Exactly(topic)) }

// A part is one table's part of a feed. Keys are bytes, which JSON leaves as they are.
type part struct {
	Table      string
	Keys, Rows [][]byte
}

// A change stores Row or, if that is nil, deletes Key.
type change struct {
	Table    string
	Key, Row []byte
}

// A difference holds the changes that make the shared rows here equal to the primary's.
type difference struct {
	changes     []change
	overwritten []string // the tables in which the changes replace or delete a row that a user wrote
	clashes     []string // the primary's rows that are left out, because they conflict with a local row
}

type sharedTable struct {
	name    string
	rank    int
	level   store.Level
	export  func(s *store.Snapshot, since uint64) (part, []store.Feature, error)
	compare func(s *store.Snapshot, p part, d *difference) error
	apply   func(tx *store.Tx, c change) error
}

// tables is filled while packages initialise, and is in order of rank.
var tables []*sharedTable

func tableNamed(name string) (*sharedTable, error) {
	if i := slices.IndexFunc(tables, func(t *sharedTable) bool { return t.name == name }); i >= 0 {
		return tables[i], nil
	}
	return nil, fmt.Errorf("the primary shares the table %.64q, which this version lacks: %w", name, store.ErrUnreadable)
}

type stamped[R any] interface {
	*R
	Stamps() *store.Stamp
}

// Share replicates those rows of t for which view returns something: the row itself, or a copy without the fields that
// must stay in the primary. If a copy takes several commands, tables of lower rank come first. Call it only from init.
func Share[R any, P stamped[R]](t *store.Table[R], rank int, view func(*R) *R) {
	ShareBeside[R, P](t, rank, view, Local[R]{})
}

// Local describes what a secondary has of its own in a shared table. Either field may be nil.
type Local[R any] struct {
	// Builtin reports whether every datacenter makes such a row for itself, so that replacing it loses nothing.
	Builtin func(*R) bool
	// Clashes reports whether a row that is not shared has the same value as this row in a unique field other than the key.
	Clashes func(*store.Snapshot, *R) bool
}

// ShareBeside is Share for a table in which a secondary has rows of its own.
func ShareBeside[R any, P stamped[R]](t *store.Table[R], rank int, view func(*R) *R, local Local[R]) {
	t.OnChange("10-replication", func(tx *store.Tx, before, after *R) {
		if before != nil && view(before) != nil || after != nil && view(after) != nil {
			tx.Touch(topic)
		}
	})
	store.ReadBy[R](store.Datacenters)
	s := typedTable[R, P]{t, view, local}
	tables = append(tables, &sharedTable{t.Name(), rank, t.Level(), s.export, s.compare, s.apply})
	slices.SortStableFunc(tables, func(a, b *sharedTable) int { return cmp.Compare(a.rank, b.rank) })
}

// Whole is the view of a table that is shared as it is.
func Whole[R any](row *R) *R { return row }

type typedTable[R any, P stamped[R]] struct {
	*store.Table[R]
	view  func(*R) *R
	local Local[R]
}

// isLocal reports whether the row with that key is one that is not shared.
func (t typedTable[R, P]) isLocal(s *store.Snapshot, key string) bool {
	stored := t.Get(s, key)
	return stored != nil && t.view(stored) == nil
}

// clashes reports whether a local row conflicts with a row of the primary.
func (t typedTable[R, P]) clashes(s *store.Snapshot, row *R) bool {
	return t.isLocal(s, t.KeyOf(row)) || t.local.Clashes != nil && t.local.Clashes(s, row)
}

// export returns all keys, the rows that changed after since, and the features that those rows use.
func (t typedTable[R, P]) export(s *store.Snapshot, since uint64) (p part, features []store.Feature, _ error) {
	p.Table = t.Name()
	for row := range t.Scan(s, "") {
		row = t.view(row)
		if row == nil {
			continue
		}
		p.Keys = append(p.Keys, []byte(t.KeyOf(row)))
		if P(row).Stamps().ModifyIndex > since {
			encoded, err := t.EncodeRow(row)
			if err != nil {
				return p, nil, err
			}
			p.Rows = append(p.Rows, encoded)
			features = append(features, store.FeaturesOf(row)...)
		}
	}
	return p, features, nil
}

// compare adds the table's changes to d.
func (t typedTable[R, P]) compare(s *store.Snapshot, p part, d *difference) error {
	sent := map[string]bool{} // by each key that the primary has
	for _, key := range p.Keys {
		sent[string(key)] = false
	}
	loses := false
	for _, encoded := range p.Rows {
		row, err := t.DecodeRow(encoded)
		if err != nil {
			return fmt.Errorf("a row of %s: %w", t.Name(), err)
		}
		key := t.KeyOf(row)
		sent[key] = true
		if t.clashes(s, row) {
			d.clashes = append(d.clashes, fmt.Sprintf("%s %.200q", t.Name(), key))
			continue
		}
		if stored := t.Get(s, key); stored != nil {
			P(row).Stamps().ModifyIndex = P(stored).Stamps().ModifyIndex
			if reflect.DeepEqual(row, stored) {
				continue
			}
			*P(row).Stamps() = *P(stored).Stamps()
			builtin := t.local.Builtin != nil && t.local.Builtin(stored)
			loses = loses || !builtin && !reflect.DeepEqual(row, stored)
		}
		d.changes = append(d.changes, change{t.Name(), []byte(key), encoded})
	}
	for key, isSent := range sent {
		if !isSent && (t.Get(s, key) == nil || t.isLocal(s, key)) {
			return errMissingRow
		}
	}
	for row := range t.Scan(s, "") {
		if _, kept := sent[t.KeyOf(row)]; !kept && t.view(row) != nil {
			d.changes = append(d.changes, change{t.Name(), []byte(t.KeyOf(row)), nil})
			loses = true
		}
	}
	if loses {
		d.overwritten = append(d.overwritten, t.Name())
	}
	return nil
}

// apply keeps the primary's CreateIndex, which orders rows. ModifyIndex must be this datacenter's, for blocking queries.
func (t typedTable[R, P]) apply(tx *store.Tx, c change) error {
	guarded := tx.Level >= store.Level2 // whether to protect a local row that was made since compare
	if guarded && t.isLocal(tx.Snapshot, string(c.Key)) {
		return nil
	}
	if c.Row == nil {
		t.Delete(tx, string(c.Key))
		return nil
	}
	row, err := t.DecodeRow(c.Row)
	if err != nil {
		return fmt.Errorf("a row of %s: %w", t.Name(), err)
	}
	if guarded && t.clashes(tx.Snapshot, row) {
		return nil
	}
	P(row).Stamps().ModifyIndex = tx.Index
	t.Put(tx, row)
	return nil
}
