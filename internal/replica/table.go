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

type shared struct {
	name    string
	rank    int
	level   store.Level
	export  func(s *store.Snapshot, since uint64) (part, []store.Feature, error)
	compare func(s *store.Snapshot, p part) ([]change, error)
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
	t.OnChange("10-replication", func(tx *store.Tx, before, after *R) {
		if before != nil && view(before) != nil || after != nil && view(after) != nil {
			tx.Touch(topic)
		}
	})
	store.ReadBy[R](store.Datacenters)
	s := sharing[R, P]{t, view}
	tables = append(tables, &shared{t.Name(), rank, t.Level(), s.export, s.compare, s.apply})
	slices.SortStableFunc(tables, func(a, b *shared) int { return cmp.Compare(a.rank, b.rank) })
}

// Whole is the view of a table that is shared as it is.
func Whole[R any](row *R) *R { return row }

type sharing[R any, P stamped[R]] struct {
	*store.Table[R]
	view func(*R) *R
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

func (t sharing[R, P]) compare(s *store.Snapshot, p part) (changes []change, err error) {
	sent := map[string]bool{} // by each key that the primary has
	for _, key := range p.Keys {
		sent[string(key)] = false
	}
	for _, encoded := range p.Rows {
		row, err := t.DecodeRow(encoded)
		if err != nil {
			return nil, fmt.Errorf("a row of %s: %w", t.Name(), err)
		}
		key := t.KeyOf(row)
		sent[key] = true
		if held := t.Get(s, key); held != nil {
			if P(row).Stamps().ModifyIndex = P(held).Stamps().ModifyIndex; reflect.DeepEqual(row, held) {
				continue
			}
		}
		changes = append(changes, change{t.Name(), []byte(key), encoded})
	}
	for key, isSent := range sent {
		if !isSent && t.Get(s, key) == nil {
			return nil, errGap
		}
	}
	for row := range t.Scan(s, "") {
		if _, kept := sent[t.KeyOf(row)]; !kept && t.view(row) != nil {
			changes = append(changes, change{t.Name(), []byte(t.KeyOf(row)), nil})
		}
	}
	return changes, nil
}

// apply keeps the primary's CreateIndex, which orders rows. ModifyIndex must be ours, for blocking queries.
func (t sharing[R, P]) apply(tx *store.Tx, c change) error {
	if c.Row == nil {
		t.Delete(tx, string(c.Key))
		return nil
	}
	row, err := t.DecodeRow(c.Row)
	if err != nil {
		return fmt.Errorf("a row of %s: %w", t.Name(), err)
	}
	P(row).Stamps().ModifyIndex = tx.Index
	t.Put(tx, row)
	return nil
}
