// Package replica copies the primary datacenter's shared rows to the others.
//
// A secondary's leader keeps one blocking query on the primary's. Each answer has the rows that
// changed and the keys of all, and is authorised whole, so a missing key can only mean a deletion.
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

// Mark returns the index of the last change to a shared row.
func Mark(s *store.Snapshot) uint64 { return s.IndexOf(store.Exactly(topic)) }

// A part is one table's share of a feed. Keys are bytes, which JSON leaves as they are.
type part struct {
	Table      string
	Keys, Rows [][]byte
}

// A change stores Row or, if that is nil, deletes Key.
type change struct {
	Table    string
	Key, Row []byte
}

// A difference is what makes the shared rows here equal to the primary's.
type difference struct {
	changes []change
	loses   []string // the tables in which those replace or delete a row that somebody wrote
	clashes []string // the primary's rows that are left out, because a local row is in their way
}

type shared struct {
	name    string
	rank    int
	level   store.Level
	export  func(s *store.Snapshot, since uint64) (part, []store.Feature, error)
	compare func(s *store.Snapshot, p part, d *difference) error
	apply   func(tx *store.Tx, c change) error
}

// tables is filled while packages initialise, and is in order of rank.
var tables []*shared

func tableNamed(name string) (*shared, error) {
	if i := slices.IndexFunc(tables, func(t *shared) bool { return t.name == name }); i >= 0 {
		return tables[i], nil
	}
	return nil, fmt.Errorf("the primary shares the table %.64q, which this version lacks: %w", name, store.ErrUnreadable)
}

type stamped[R any] interface {
	*R
	Stamps() *store.Stamp
}

// Share replicates those rows of t for which view returns something: the row itself, or a copy without what
// must stay. If a copy takes several commands, tables of lower rank come first. Call it only from init.
func Share[R any, P stamped[R]](t *store.Table[R], rank int, view func(*R) *R) {
	ShareBeside[R, P](t, rank, view, Local[R]{})
}

// Local describes what a secondary has of its own in a shared table. Either field may be nil.
type Local[R any] struct {
	// Builtin reports whether every datacenter makes such a row for itself, so that replacing it loses nothing.
	Builtin func(*R) bool
	// Clashes reports whether a row that is not shared has something of this one that must be unique, besides its key.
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
	s := sharing[R, P]{t, view, local}
	tables = append(tables, &shared{t.Name(), rank, t.Level(), s.export, s.compare, s.apply})
	slices.SortStableFunc(tables, func(a, b *shared) int { return cmp.Compare(a.rank, b.rank) })
}

// Whole is the view of a table that is shared as it is.
func Whole[R any](row *R) *R { return row }

type sharing[R any, P stamped[R]] struct {
	*store.Table[R]
	view  func(*R) *R
	local Local[R]
}

// isLocal reports whether the row with that key is one that is not shared.
func (t sharing[R, P]) isLocal(s *store.Snapshot, key string) bool {
	held := t.Get(s, key)
	return held != nil && t.view(held) == nil
}

// clashes reports whether a local row is in the way of one of the primary's.
func (t sharing[R, P]) clashes(s *store.Snapshot, row *R) bool {
	return t.isLocal(s, t.KeyOf(row)) || t.local.Clashes != nil && t.local.Clashes(s, row)
}

// export returns all keys, the rows that changed after since, and the features that those rows use.
func (t sharing[R, P]) export(s *store.Snapshot, since uint64) (p part, features []store.Feature, _ error) {
	p.Table = t.Name()
	for row := range t.Scan(s, "") {
		if row = t.view(row); row == nil {
			continue
		}
		if p.Keys = append(p.Keys, []byte(t.KeyOf(row))); P(row).Stamps().ModifyIndex > since {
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

// compare adds the table's share to d.
func (t sharing[R, P]) compare(s *store.Snapshot, p part, d *difference) error {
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
		if held := t.Get(s, key); held != nil {
			if P(row).Stamps().ModifyIndex = P(held).Stamps().ModifyIndex; reflect.DeepEqual(row, held) {
				continue
			}
			*P(row).Stamps() = *P(held).Stamps()
			builtin := t.local.Builtin != nil && t.local.Builtin(held)
			loses = loses || !builtin && !reflect.DeepEqual(row, held)
		}
		d.changes = append(d.changes, change{t.Name(), []byte(key), encoded})
	}
	for key, isSent := range sent {
		if !isSent && (t.Get(s, key) == nil || t.isLocal(s, key)) {
			return errGap
		}
	}
	for row := range t.Scan(s, "") {
		if _, kept := sent[t.KeyOf(row)]; !kept && t.view(row) != nil {
			d.changes = append(d.changes, change{t.Name(), []byte(t.KeyOf(row)), nil})
			loses = true
		}
	}
	if loses {
		d.loses = append(d.loses, t.Name())
	}
	return nil
}

// apply keeps the primary's CreateIndex, which orders rows. ModifyIndex must be ours, for blocking queries.
func (t sharing[R, P]) apply(tx *store.Tx, c change) error {
	guarded := tx.Level >= store.Level2 // against a local row that was made since compare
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
